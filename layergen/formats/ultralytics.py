"""What Ultralytics says of a model that it exports: in an ONNX file's metadata, or in metadata.yaml."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from layergen.common.limits import MAX_IMAGE_SIDE, MAX_METADATA_BYTES
from layergen.common.text import shortened
from layergen.errors import ModelError
from layergen.formats.files import read_text

T = TypeVar("T")
MALFORMED = ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError, OverflowError


@dataclass(frozen=True)
class Export:
    task: str  # detect, segment, pose, obb or classify
    head: str  # the class of its last module, which older exports do not give
    names: tuple[str, ...]
    size: tuple[int | None, int | None]
    stride: int
    channels: int
    end_to_end: bool  # it picks its best boxes itself


def is_export(metadata: Mapping[str, Any]) -> bool:
    return "names" in metadata and not metadata.keys().isdisjoint(("task", "imgsz", "stride"))


def read_yaml(path: Path) -> dict[str, Any]:
    """Empty if there is no such file, or it is another program's."""
    text = read_text(path, MAX_METADATA_BYTES, errors="replace") if path.is_file() else ""
    if "names" not in text:
        return {}
    import yaml  # type: ignore[import-untyped]

    try:
        metadata = yaml.load(text, yaml.BaseLoader)  # which builds only text, lists and dicts
    except (yaml.YAMLError, *MALFORMED) as error:
        raise ModelError(f"{path} is not YAML: {shortened(' '.join(str(error).split()), 200)}") from None
    return metadata if isinstance(metadata, dict) and is_export(metadata) else {}


def describe(model: str, metadata: Mapping[str, Any]) -> Export:
    def field(key: str, read: Callable[[Any], T], default: T, expected: str) -> T:
        try:
            return read(metadata[key]) if key in metadata else default
        except MALFORMED:
            raise ModelError(f"{key} in the metadata of {model} is damaged; expected {expected}") from None

    return Export(
        field("task", _text, "detect", "a word"),
        field("head", _text, "", "a word"),
        field("names", _names, (), "a name for each class, numbered from 0"),
        field("imgsz", _sides, (None, None), "a height and a width"),
        field("stride", _size, 32, "a positive number"),
        field("channels", _size, 3, "a positive number"),
        field("end2end", _text, "", "True or False").lower() == "true",
    )


def _parsed(value: Any) -> Any:
    """ONNX holds lists and dicts as Python's text for them."""
    if isinstance(value, str) and len(value) > MAX_METADATA_BYTES:
        raise ValueError
    return ast.literal_eval(value) if isinstance(value, str) else value


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise TypeError
    return str(value).encode(errors="backslashreplace").decode()  # a lone surrogate could not be printed


def _names(value: Any) -> tuple[str, ...]:
    names = _parsed(value)
    if not names or not isinstance(names, dict | list | tuple):
        raise TypeError
    numbered = {int(key): name for key, name in names.items()} if isinstance(names, dict) else names
    return tuple(_text(numbered[number]) for number in range(len(names)))


def _sides(value: Any) -> tuple[Any, Any]:
    sides = _parsed(value)
    height, width = map(_size, sides if isinstance(sides, list | tuple) else (sides, sides))
    return height, width


def _size(value: Any) -> int:
    if not 1 <= int(value) <= MAX_IMAGE_SIDE:
        raise ValueError
    return int(value)
