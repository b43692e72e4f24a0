"""The names of a detector's classes."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from layergen.errors import ModelError, SpecError

MAX_NAMES_BYTES = 2**24

Names = Iterable[str] | str | PathLike[str] | None


def class_labels(names: Names, classes: int) -> tuple[str, ...]:
    """From a list, or a .names file with one on each line. Without either, classes are known by their numbers."""
    if isinstance(names, str | PathLike):
        labels = _read(Path(names))
        if len(labels) != classes:
            raise ModelError(f"{names} has {len(labels)} names, but the model has {classes} classes")
        return labels
    if names is not None and (not isinstance(names, Iterable) or isinstance(names, dict | set)):
        raise SpecError(f"names is a {type(names).__name__}; expected a list or a path")
    labels = tuple(map(str, range(classes) if names is None else names))
    if len(labels) != classes:
        raise SpecError(f"names has {len(labels)} items; expected one for each of the model's {classes} classes")
    return labels


def _read(path: Path) -> tuple[str, ...]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_NAMES_BYTES + 1)
        if len(data) > MAX_NAMES_BYTES:
            raise ModelError(f"{path} is longer than {MAX_NAMES_BYTES} bytes, which no list of names is")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not Unicode text (see byte {error.start}); save it as UTF-8") from error
    return tuple(filter(None, map(str.strip, text.splitlines())))
