"""A TOML file of named layers."""

import tomllib
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from layergen.common import arguments
from layergen.common.limits import MAX_TOML_BYTES, MAX_TOML_LAYERS
from layergen.common.options import Options
from layergen.driver.request import Request
from layergen.errors import ModelError, SpecError
from layergen.formats.files import read_text
from layergen.formats.layer_text import parse_layer

OPEN = "_"  # TOML has no None
REQUIRED_KEYS = ("layer", "shape")
OPTION_KEYS = tuple(option.name for option in fields(Options) if option.compare)
KEYS = (*REQUIRED_KEYS, "typical", *OPTION_KEYS, "weight", "bias")


def read_layers(path: str | PathLike[str], **options: Any) -> dict[str, Request]:
    """Each table's layer, by the table's name, in the file's order. A table's own options prevail."""
    path = Path(path)
    text = read_text(path, MAX_TOML_BYTES)
    try:
        tables = tomllib.loads(text)
    except ValueError as error:
        raise ModelError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise ModelError(f"{path} is nested too deeply for a file of layers") from None
    if not 1 <= len(tables) <= MAX_TOML_LAYERS:
        raise ModelError(f"{path} has {len(tables)} layers; expected 1 to {MAX_TOML_LAYERS} tables, such as [stem]")

    requests = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ModelError(f"{path}: {name!r} is not a table; expected each layer's keys under a line like [stem]")
        try:
            requests[name] = _request(table, path.parent, options)
        except SpecError as error:
            raise ModelError(f"{path}, table {name!r}: {error}") from None
    return requests


def _request(table: dict[str, Any], folder: Path, options: dict[str, Any]) -> Request:
    for key in table:
        arguments.choice("a key", key, KEYS)
    for key in REQUIRED_KEYS:
        if key not in table:
            raise SpecError(f"{key} is missing; expected both {' and '.join(REQUIRED_KEYS)}")
    shape = table["shape"]
    request = Request.of(
        parse_layer(table["layer"]),
        [None if size == OPEN else size for size in shape] if isinstance(shape, list) else shape,
        typical=table.get("typical"),
        weight=_array("weight", table.get("weight"), folder),
        bias=_array("bias", table.get("bias"), folder),
        **options | {key: table[key] for key in OPTION_KEYS if key in table},
    )
    request.graph()  # a shape that does not fit is refused here, where its table can be named
    return request


def _array(key: str, name: Any, folder: Path) -> np.ndarray | None:
    """Mapped, not read, so that a wrong shape is refused before any memory is spent on it."""
    if name is None:
        return None
    if not isinstance(name, str):
        raise arguments.refusal(key, name, "the path of a .npy file, in quotes")
    try:
        return np.lib.format.open_memmap(folder / name, mode="r")
    except OSError as error:
        raise SpecError(f"cannot read {key} from {folder / name}: {error.strerror}") from None
    except Exception as error:  # NumPy's header parser lets several kinds through
        raise SpecError(f"{key} is {name!r}, which is not a whole .npy file of numbers: {error}") from None
