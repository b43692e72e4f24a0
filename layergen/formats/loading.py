"""`load`: picks the importer for a file."""

import os
from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from layergen.common import arguments
from layergen.errors import ModelError
from layergen.graph.model import Model

FORMATS = {".cfg": "darknet", ".param": "ncnn", ".onnx": "onnx"}


def load(path: Any, weights: str | PathLike[str] | None = None, outputs: Sequence[str] | None = None) -> Model:
    """Reads a Darknet .cfg, an ncnn .param or an .onnx file. Weights beside it, with its stem, need not be named.

    An ncnn model may also be its folder, and an ONNX model may be bytes, a binary file object or a `ModelProto`.
    """
    if isinstance(path, str | PathLike):
        path = _param_in(Path(path)) if os.path.isdir(path) else Path(path)
        if path.suffix.lower() not in FORMATS:
            raise ModelError(f"{path} is not a model file; expected one ending in {', '.join(FORMATS)}")
        read = import_module(f"layergen.formats.{FORMATS[path.suffix.lower()]}").read
    elif isinstance(path, bytes | bytearray | memoryview) or hasattr(path, "read") or hasattr(path, "opset_import"):
        read = import_module("layergen.formats.onnx").read_from_memory
    else:
        raise arguments.refusal("path", path, "a path, or an ONNX model as bytes, a file object or a ModelProto")
    try:
        return read(path, None if weights is None else Path(weights), outputs)
    except OSError as error:
        name = error.filename or (path if isinstance(path, Path) else "the model")
        raise ModelError(f"cannot read {name}: {error.strerror or error}") from error


def _param_in(folder: Path) -> Path:
    found = [path for path in folder.glob("*.param") if not path.name.startswith("._")]  # macOS leaves those
    if len(found) != 1:
        raise ModelError(f"{folder} is a folder with {len(found)} .param files; expected one, or a model's file")
    return found[0]
