"""The .bin file: arrays back to back in layer order, with nothing but the .param to say where each ends."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from layergen.errors import ModelError
from layergen.formats.ncnn.kind import Stored

# Both are keyed by the layer's line.
Layout = Mapping[int, Sequence[Stored]]
Arrays = dict[int, list[np.ndarray]]

_FLOAT32, _TAGGED_FLOAT32, _FLOAT16, _BFLOAT16, _INT8 = 0, 0x0002C056, 0x01306B47, 0x01348B83, 0x000D4B38
_WIDTHS = {_FLOAT32: 4, _TAGGED_FLOAT32: 4, _FLOAT16: 2, _BFLOAT16: 2, _INT8: 1}
_TABLE_SIZE = 256  # any other flag: this many floats, then a byte for each value


def read_arrays(path: Path, layout: Layout, wanted: Collection[int], *, whole: bool) -> Arrays:
    """The arrays of the `wanted` layers. `whole` says that `layout` accounts for the entire file."""
    with path.open("rb") as file:
        places = _locate(file, path, layout, whole)
        return {line: [_decode(file, *place) for place in places[line]] for line in wanted}


def random_arrays(line: int, stored: Sequence[Stored]) -> list[np.ndarray]:
    """Seeded by the line, so that a layer's values do not depend on which outputs are asked for."""
    rng = np.random.default_rng(line)
    arrays = [rng.random(array.size, np.float32) for array in stored]
    for values, (_, (low, high), *_) in zip(arrays, stored):
        values *= high - low
        values += low
    return arrays


def _locate(file: BinaryIO, path: Path, layout: Layout, whole: bool) -> dict[int, list[tuple[int, int, int]]]:
    """Each array's offset, flag and size, once the file is known to have the right length."""
    length = path.stat().st_size
    places: dict[int, list[tuple[int, int, int]]] = {line: [] for line in layout}
    offset, last_flag, guessed = 0, _FLOAT32, False
    for line, arrays in layout.items():
        for size, _, flagged, codes in arrays:
            if flagged:
                if offset + 4 <= length:
                    file.seek(offset)
                    last_flag = int.from_bytes(file.read(4), "little")
                else:
                    guessed = True
                offset += 4
            flag = last_flag if flagged else _FLOAT32
            if flag == _INT8 and not codes and offset <= length:
                raise ModelError(
                    f"{path} holds int8 weights for the layer on line {line}, which has no scales for them"
                )
            places[line].append((offset, flag, size))
            payload = size * _WIDTHS[flag] if flag in _WIDTHS else 4 * _TABLE_SIZE + size
            offset += payload + -payload % 4
    if offset > length or (whole and offset < length):
        needs = f"{offset} bytes" if whole else f"at least {offset} bytes"
        caveat = ", if the missing arrays are encoded like the last one present" if guessed and length >= 4 else ""
        raise ModelError(f"{path} has {length} bytes, but its .param needs {needs}{caveat}")
    return places


def _decode(file: BinaryIO, offset: int, flag: int, size: int) -> np.ndarray:
    file.seek(offset)
    if flag == _FLOAT16:
        return np.fromfile(file, "<f2", size).astype(np.float32)
    if flag == _BFLOAT16:
        return (np.fromfile(file, "<u2", size).astype(np.uint32) << 16).view(np.float32)
    if flag in _WIDTHS:
        return np.fromfile(file, np.int8 if flag == _INT8 else "<f4", size)
    table = np.fromfile(file, "<f4", _TABLE_SIZE)
    return table[np.fromfile(file, np.uint8, size)]
