"""Reading and writing .npy and .npz files."""

import zipfile
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from layergen.common import arguments
from layergen.common.limits import MAX_ELEMENTS
from layergen.errors import SpecError


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz by name, or that of an .npy under the name "". The content decides, not the suffix."""
    with path.open("rb") as file:
        plain = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    if not plain and not zipfile.is_zipfile(path):
        raise SpecError(f"{path} is not a NumPy file; expected an .npy or an .npz")
    try:
        arrays = {"": np.lib.format.open_memmap(path, mode="r")} if plain else _read_archive(path)
    except Exception as error:  # NumPy's header parser and zipfile let many kinds through
        raise SpecError(f"{path} is not a whole NumPy file of numbers: {error}") from None
    return {name: arguments.real_array(f"{name} in {path}" if name else str(path), a) for name, a in arrays.items()}


def read_inputs(paths: Sequence[Path], names: Sequence[str], flag: str = "--input") -> dict[str, np.ndarray]:
    """An array for each of the `names`: from a file each, or from one .npz that has those names."""
    files = [read_arrays(path) for path in paths]
    if len(files) == 1 and files[0].keys() >= set(names):
        return {name: files[0][name] for name in names}
    wanted = ", ".join(map(repr, names))
    for path, arrays in zip(paths, files):
        if len(arrays) != 1:
            raise SpecError(f"{path} holds {', '.join(map(repr, arrays)) or 'nothing'}; expected {wanted}")
    if len(files) != len(names):
        raise SpecError(f"{flag} gave {len(files)} arrays; expected one for each of {wanted}")
    return {name: array for name, arrays in zip(names, files) for array in arrays.values()}


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    if not is_archive(path):
        (array,) = arrays.values()
        with path.open("wb") as file:
            np.save(file, array)
        return
    # np.savez takes names as keywords, so it cannot save an array called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _read_archive(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                first_version = np.lib.format.read_magic(stream) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
                shape, _, dtype = read(stream)
            if prod(shape) > MAX_ELEMENTS or prod(shape) * dtype.itemsize > member.file_size:
                raise ValueError(f"{member.filename} declares the shape {shape} in {member.file_size} bytes")
    with np.load(path) as arrays:
        return dict(arrays)
