"""An export's example: a program that checks the C against results recorded from NumPy, and times it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from layergen.codegen.environment import render
from layergen.exporting.manifest import Content
from layergen.exporting.unit import Unit
from layergen.ops import FLT_MAX, Shape
from layergen.request import Request
from layergen.runtime.check import MODEL_TOLERANCE
from layergen.specs import BoundLayer, Conv2d, Linear, Pooling, bind

# The example makes its own inputs, by a hash that `noise` in templates/export/support.c.j2 spells in C.
SCRAMBLERS = (0x9E3779B1, 0x85EBCA6B)
WEIGHT_SEEDS = {"weight": 101, "bias": 102}


def example_files(name: str, units: Sequence[Unit], exported: Iterable[str]) -> dict[str, Content]:
    files: dict[str, Content] = {}
    allowances = {}
    for unit in units:
        request = _with_weights(unit.request)
        inputs = [noise(shape, seed) for seed, shape in enumerate(request.shapes.values())]
        results = request.evaluate(inputs)
        with np.errstate(over="ignore"):
            recorded = [array.astype("<i4" if array.dtype == np.int32 else "<f4") for array in results]
        files[f"{unit.name}.expected"] = b"".join(array.tobytes() for array in recorded)
        allowances[unit.name] = [_allowed_error(request, inputs, array) for array in results]
    values = {
        "name": name,
        "units": units,
        "allowances": allowances,
        "scramblers": SCRAMBLERS,
        "seeds": WEIGHT_SEEDS,
        "sources": [path for path in exported if path.endswith(".c")],
        "headers": [path for path in exported if path.endswith(".h")],
    }
    texts = {path: render(f"export/{path}.j2", **values) for path in ("main.c", "Makefile", "CMakeLists.txt")}
    return {path: text.encode() for path, text in texts.items()} | files


def noise(shape: Shape, seed: int) -> np.ndarray:
    """Values from 0 to 1, the same as the example's."""
    bits = np.arange(prod(shape), dtype=np.uint32) + np.uint32(seed << 24 & 0xFFFFFFFF)
    for scrambler in SCRAMBLERS:
        bits *= np.uint32(scrambler)
        bits ^= bits >> 15
    return ((bits >> 8).astype(np.float32) / 2**24).reshape(shape)


def _with_weights(request: Request) -> Request:
    """A layer that has none gets the ones that the example makes up."""
    if request.source.has_weights or request.layer is None:
        return request
    arrays = {name: noise(shape, WEIGHT_SEEDS[name]) - 0.5 for name, shape in request.layer.parameter_shapes().items()}
    return replace(request, source=bind(request.layer, **arrays))


def _allowed_error(request: Request, inputs: list[np.ndarray], result: np.ndarray) -> float:
    """A share of the largest value: in a layer, of the largest before the activation, which may squash it."""
    source, layer = request.source, request.layer
    if isinstance(layer, Pooling) and layer.exact:
        return 0.0
    values = [result]
    if isinstance(source, BoundLayer) and isinstance(layer, Conv2d | Linear) and layer.activation:
        values += replace(request, source=bind(replace(layer, activation=None), **source.arrays)).evaluate(inputs)
    magnitudes = [np.abs(array) for array in values]
    return MODEL_TOLERANCE * max(float(array.max(initial=0, where=array <= FLT_MAX)) for array in magnitudes)
