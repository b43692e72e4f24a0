"""ONNX files."""

from collections.abc import Sequence
from pathlib import Path

from layergen.formats.onnx.model import OnnxModel
from layergen.formats.onnx.parsing import parse
from layergen.formats.onnx.storage import Storage

__all__ = ["OnnxModel", "read"]


def read(path: Path, weights: Path | None, outputs: Sequence[str] | None) -> OnnxModel:
    """`weights`, if given, stands in for the file of external data that the model names."""
    return OnnxModel(path.stem, parse(path.read_bytes(), path.name, Storage(path, weights)), outputs)
