"""From SOURCE and its options to what is to be compiled."""

import os
import re
import shlex
import sys
import tomllib
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from layergen.cli import arrays
from layergen.cli.parser import compile_options
from layergen.common import arguments
from layergen.common.limits import MAX_TOML_BYTES
from layergen.common.options import Options
from layergen.common.signature import Port
from layergen.driver.layer_file import read_layers
from layergen.driver.request import Request, as_source
from layergen.errors import ModelError, SpecError
from layergen.formats.files import read_text
from layergen.formats.layer_text import parse_layer
from layergen.formats.loading import FORMATS, load
from layergen.graph import Source
from layergen.graph.model import Model

SOURCE_OPTIONS = {
    "model": ("weights", "tensor", "calibrate"),
    "layer": ("weights", "bias"),
    "file of layers": ("layer",),
}


def kind(source: str) -> str:
    """One of the keys of `SOURCE_OPTIONS`."""
    suffix = Path(source).suffix.lower()
    if suffix in FORMATS or os.path.isdir(source):
        return "model"
    if suffix == ".toml":
        return "file of layers"
    if "(" not in source or os.path.exists(source):
        raise ModelError(
            f"SOURCE is {source!r}; expected a file ending in {', '.join(FORMATS)} or .toml, "
            "or a layer such as 'Conv2d(3, 8, 3)'"
        )
    return "layer"


def is_layer_file(source: str) -> bool:
    return kind(source) == "file of layers"


def requests(options: Namespace) -> dict[str, Request]:
    """By name: a model's file name, a layer's text, or each table's name."""
    return {name: request for name, (request, _) in requests_with_inputs(options).items()}


def requests_with_inputs(options: Namespace) -> dict[str, tuple[Request, list[np.ndarray]]]:
    """Each request comes with the arrays of --input, if there are any."""
    _refuse_misplaced(options)
    if is_layer_file(options.source):
        tables = _tables(options)
        if getattr(options, "input", None) or options.shape or options.typical:
            only(tables)
        return {name: _shaped(table, options) for name, table in tables.items()}
    if kind(options.source) == "model":
        name = Path(options.source).name
        source: Source = calibrated(_model(options), options)
    else:
        layer = parse_layer(options.source)
        name, source = repr(layer), as_source(layer, **_layer_arrays(options.weights, options.bias))
    shapes, typical, inputs = _shapes_and_inputs(source, options)
    if not shapes and None in source.declared_shapes().values():
        raise SpecError("--shape is missing; expected the input's shape, batch first, such as --shape 1,3,224,224")
    return {name: (Request.of(source, shapes, typical=typical, **compile_options(options)), inputs)}


def calibrated(model: Model, options: Namespace) -> Model:
    """Quantised, if --calibrate says so. Its table goes to standard error, to leave C and JSON as they are."""
    if not options.calibrate:
        return model
    from layergen.quantization import quantize

    columns = arrays.read_inputs([options.calibrate], model.inputs, "--calibrate").values()
    if len({column.shape[:1] for column in columns}) > 1 or not all(column.ndim for column in columns):
        raise SpecError(f"{options.calibrate} does not list samples; expected as many for each input, along axis 0")
    quantized = quantize(model, list(zip(*columns)), layout=getattr(options, "layout", Options.layout))
    print(quantized.summary(), file=sys.stderr)
    return quantized


def only(named: dict[str, Any]) -> Any:
    """The one value, for what cannot take a whole file of layers."""
    if len(named) > 1:
        raise SpecError(f"the file has several layers; choose one with --layer: {', '.join(map(repr, named))}")
    return next(iter(named.values()))


def c_name(text: str) -> str:
    """The nearest thing to it that can start the names of C functions."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:64]
    return name if name[:1].isalpha() else f"net_{name}".rstrip("_")


def files_read(options: Namespace) -> list[Path]:
    """The files that SOURCE and its options name. Read SOURCE first, so that it is known to be sound."""
    paths = [
        Path(options.source),
        options.weights,
        options.bias,
        options.calibrate,
        *(getattr(options, "input", None) or ()),
    ]
    if is_layer_file(options.source):
        tables = tomllib.loads(read_text(paths[0], MAX_TOML_BYTES)).values()
        paths += [paths[0].parent / table[key] for table in tables for key in ("weight", "bias") if key in table]
    return [path for path in paths if path]


def _refuse_misplaced(options: Namespace) -> None:
    given = kind(options.source)
    for option in sorted({option for names in SOURCE_OPTIONS.values() for option in names}):
        if getattr(options, option) and option not in SOURCE_OPTIONS[given]:
            takers = " or ".join(f"a {other}" for other, names in SOURCE_OPTIONS.items() if option in names)
            raise SpecError(f"--{option} was given with a {given}; it is for {takers}")


def _tables(options: Namespace) -> dict[str, Request]:
    tables = read_layers(options.source, **compile_options(options))
    names = [arguments.choice("--layer", options.layer, tables)] if options.layer else tables
    return {name: tables[name] for name in names}


def _shaped(table: Request, options: Namespace) -> tuple[Request, list[np.ndarray]]:
    shapes, typical, inputs = _shapes_and_inputs(table.source, options)
    if shapes or typical:
        table = Request.of(table.source, shapes or table.declared_shapes, typical=typical, **vars(table.options))
    return table, inputs


def _shapes_and_inputs(source: Source, options: Namespace) -> tuple[dict[str, Any], dict[str, Any], list[np.ndarray]]:
    """--shape and --typical by name, and --input, whose shapes stand in for either."""
    names = list(source.declared_shapes())
    shapes, typical = (_named_shapes(flag, getattr(options, flag) or [], names) for flag in ("shape", "typical"))
    inputs = arrays.read_inputs(options.input, names) if getattr(options, "input", None) else {}
    for name, array in inputs.items():
        if not Port(name, shapes.setdefault(name, array.shape)).takes(array.shape):
            arguments.require_shape(f"the input {name!r}", array.shape, shapes[name])
        if None in shapes[name]:
            typical.setdefault(name, array.shape)
    return shapes, typical, list(inputs.values())


def _named_shapes(flag: str, given: list[tuple[str, Any]], names: Collection[str]) -> dict[str, Any]:
    """Shapes without a name go to the inputs in order."""
    unnamed = [shape for name, shape in given if not name]
    shapes = {arguments.choice(f"the name in --{flag}", name, names): shape for name, shape in given if name}
    rest = [name for name in names if name not in shapes]
    if unnamed and len(unnamed) != len(rest):
        raise SpecError(f"--{flag} gave {len(given)} shapes; expected one for each of {', '.join(map(repr, names))}")
    return shapes | dict(zip(rest, unnamed))


def _layer_arrays(weights: Path | None, bias: Path | None) -> dict[str, np.ndarray]:
    found = {}
    if weights:
        held = arrays.read_arrays(weights)
        found = {"weight": next(iter(held.values()))} if len(held) == 1 and "bias" not in held else held
        if "weight" not in found or not found.keys() <= {"weight", "bias"}:
            raise SpecError(f"{weights} holds {list(found)}; expected 'weight', and perhaps 'bias'")
    return found | (arrays.read_inputs([bias], ["bias"]) if bias else {})


def _model(options: Namespace) -> Model:
    try:
        return load(options.source, options.weights, options.tensor)
    except ModelError as error:
        flags = shlex.join(f"--tensor={name}" for name in error.usable_outputs)
        raise ModelError(f"{error}, which here is {flags}") if flags else error from None
