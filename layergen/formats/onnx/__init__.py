"""ONNX files."""

import mmap
from collections.abc import Sequence
from functools import partial
from io import TextIOBase
from pathlib import Path
from typing import Any

from layergen.common.limits import MAX_ONNX_BYTES
from layergen.errors import ModelError
from layergen.formats.onnx.model import OnnxModel
from layergen.formats.onnx.parsing import parse
from layergen.formats.onnx.storage import Storage
from layergen.formats.refusal import load_or_advise


def read(path: Path, weights: Path | None, outputs: Sequence[str] | None) -> OnnxModel:
    """`weights`, if given, stands in for the file of external data that the model names."""
    _require_size(path, path.stat().st_size)
    # Mapping the file saves a copy of the weights. The map is not closed, since an error may still hold views of it.
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    network = parse(memoryview(mapped), path.name, Storage(path, weights))
    return load_or_advise(partial(OnnxModel, path, network), outputs)


def read_from_memory(source: Any, weights: Path | None, outputs: Sequence[str] | None) -> OnnxModel:
    """From bytes, a binary file object or a `ModelProto`. External data is sought beside a file that has a path."""
    name = getattr(source, "name", None)
    path = Path(name) if isinstance(name, str) and Path(name).is_file() else None
    shown = path or Path("model")
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    elif isinstance(source, TextIOBase):
        raise ModelError(f"{shown} is open as text; open it with mode 'rb'")
    elif hasattr(source, "read"):
        source = source.read()
    content = memoryview(source)
    _require_size(shown, content.nbytes)
    network = parse(content, shown.name, Storage(path, weights))
    return load_or_advise(partial(OnnxModel, shown, network), outputs)


def _require_size(path: Path, size: int) -> None:
    if not 0 < size <= MAX_ONNX_BYTES:
        raise ModelError(f"{path} has {size} bytes; expected an ONNX file of at most {MAX_ONNX_BYTES}")
