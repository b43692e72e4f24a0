"""Tensors stored in an ONNX file, or in files beside it."""

import os
from collections import Counter
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from layergen.common.limits import MAX_ELEMENTS, MAX_RANK
from layergen.errors import ModelError
from layergen.formats.onnx.messages import proto
from layergen.formats.onnx.network import Unreadable

# For each of ONNX's plain number types: how NumPy holds it, and the field that lists it where there is no raw data.
NUMBER_TYPES = {
    "float": ("float32", "float_data"),
    "double": ("float64", "double_data"),
    "float16": ("float16", "int32_data"),
    "int64": ("int64", "int64_data"),
    **{name: (name, "int32_data") for name in ("bool", "int8", "int16", "int32", "uint8", "uint16")},
    **{name: (name, "uint64_data") for name in ("uint32", "uint64")},
}


def type_name(code: int) -> str:
    types = proto.TensorProto.DataType
    return types.Name(code).lower() if code in types.values() else f"type {code}"


@dataclass
class Storage:
    """Reads the tensors of the model at `model`. `override` replaces its external data file."""

    model: Path | None  # None for one in memory
    override: Path | None
    locations: set[str] = field(default_factory=set)
    _parts: dict[tuple[Path, int, int], bytes] = field(default_factory=dict)
    _bytes_read: Counter[Path] = field(default_factory=Counter)

    def read(self, tensor: proto.TensorProto) -> np.ndarray | Unreadable:
        kind, shape = type_name(tensor.data_type), tuple(tensor.dims)
        if kind not in NUMBER_TYPES:
            return Unreadable(f"a tensor of {kind}")
        try:
            if len(shape) > MAX_RANK or min(shape, default=0) < 0 or prod(shape) > MAX_ELEMENTS:
                raise ValueError(f"expected at most {MAX_RANK} axes and {MAX_ELEMENTS} elements")
            return self._values(tensor, kind, prod(shape)).reshape(shape)
        except ValueError as error:
            raise ModelError(f"tensor {tensor.name!r} of shape {shape}: {error}") from None

    def _values(self, tensor: proto.TensorProto, kind: str, count: int) -> np.ndarray:
        dtype = np.dtype(NUMBER_TYPES[kind][0])
        if tensor.data_location == proto.TensorProto.EXTERNAL:
            return self._external({entry.key: entry.value for entry in tensor.external_data}, dtype, count)
        if tensor.HasField("raw_data"):
            raw = tensor.raw_data  # every access makes a copy
            _require_length(len(raw), count * dtype.itemsize, "bytes")
            return np.frombuffer(raw, dtype)
        listed = np.array(getattr(tensor, NUMBER_TYPES[kind][1]))
        _require_length(len(listed), count, "values")
        return listed.astype(np.uint16).view(dtype) if kind == "float16" else listed.astype(dtype)

    def _external(self, entries: dict[str, str], dtype: np.dtype, count: int) -> np.ndarray:
        size = count * dtype.itemsize
        _require_length(int(entries.get("length", size)), size, "bytes")
        path, offset = self._locate(entries.get("location", "")), int(entries.get("offset", 0))
        available = path.stat().st_size
        if not 0 <= offset <= available - size:
            raise ValueError(f"{path} has {available} bytes; expected {size} from offset {offset}")
        if (path, offset, size) not in self._parts:
            self._bytes_read[path] += size
            if self._bytes_read[path] > available:  # or a small file could fill the memory
                raise ValueError(f"its data overlaps that of other tensors in {path}")
            with path.open("rb") as file:
                file.seek(offset)
                self._parts[path, offset, size] = file.read(size)
        return np.frombuffer(self._parts[path, offset, size], dtype)

    def _locate(self, location: str) -> Path:
        self.locations.add(location)
        path = self.override or self._beside_model(location)
        if not path.is_file():
            raise ValueError(f"its data should be in {path}, which is missing or not a plain file")
        return path

    def _beside_model(self, location: str) -> Path:
        if not self.model:
            raise ValueError("its data is in another file; load the model by its path, or name that file as weights")
        if not isinstance(location, str):
            raise ValueError("its external data cannot be found")
        relative = Path(location.replace("\\", "/"))
        path = Path(os.path.realpath(self.model.parent / relative))
        # Download caches keep the model and its data as links into one other folder.
        folders = self.model.parent.resolve(), self.model.resolve().parent
        if relative.is_absolute() or ".." in relative.parts or not any(map(path.is_relative_to, folders)):
            raise ValueError(f"its data at {location!r} lies outside the model's folder")
        return path


def _require_length(found: int, expected: int, unit: str) -> None:
    if found != expected:
        raise ValueError(f"it holds {found} {unit}; expected {expected}")
