"""Decides which layers and tensors become int8, by the error that each would have."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.graph import Node, Tensor
from layergen.graph.core import evaluate
from layergen.quantization.calibration import Calibration, values_in
from layergen.quantization.scales import Grid, Rounded, grids_for, rounded
from layergen.quantization.survey import Key

SLIGHT = 0.002  # of the model's weights
FINE = 0.015  # an error that is not worth a scale for each channel
QUIET = 0.02  # of the mean square of all channels


class Scheme(NamedTuple):
    """The layers in int8, and those of their results that are stored as bytes though no layer multiplies them."""

    layers: dict[Key, Rounded]
    results: dict[Key, Grid]


class LayerReport(NamedTuple):
    """`error` is what int8 does to the layer's result, or would do, by root mean square and relative to that result."""

    name: str
    weights: int
    error: float
    width: str
    note: str


def choose(calibration: Calibration, tolerance: float) -> tuple[Scheme, list[LayerReport]]:
    statistics, survey, sample = calibration
    tensors = [t for layer in survey.layers for t in (*layer.inputs, *layer.outputs) if t.data is None]
    values = values_in(survey.graph, list(dict.fromkeys(tensors)), sample)
    all_weights = sum(layer.inputs[1].size for layer in survey.layers)
    scheme, reports = Scheme({}, {}), {}
    for (owner, side), group in survey.candidates().items():
        seen = statistics[owner, side]
        if not np.isfinite([seen.low, seen.high]).all():
            continue
        for grid in grids_for(seen, [(layer, statistics[survey.layers[layer]]) for layer in group.layers]):
            integers = [rounded(layer, grid, statistics[survey.layers[layer]]) for layer in group.layers]
            errors = [_error(layer, integer, values) for layer, integer in zip(group.layers, integers)]
            worst = max(errors) if errors else _storing_error(values[group.tensors[0]], grid)
            if worst <= min(FINE, tolerance):
                break
        if side == "output" and worst <= tolerance and group.tensors[0].shape[2:] != (1, 1):
            scheme.results[owner] = grid
        for layer, integer, error in zip(group.layers, integers, errors):
            weights = layer.inputs[1].size
            slight = weights < SLIGHT * all_weights and _is_one_row(layer, sample)
            note = "too small to gain" if slight else "" if error <= tolerance else "too sensitive"
            reports[layer] = LayerReport(layer.label, weights, error, "16bit" if note else "int8", note)
            if not note:
                scheme.layers[survey.layers[layer]] = integer
    layers = [node for node in survey.graph.nodes if isinstance(node.op, ops.Conv)]
    return scheme, [reports.get(layer) or _left_alone(layer) for layer in layers]


def _is_one_row(layer: Node, sample: Mapping[str, np.ndarray]) -> bool:
    """Whether it gives one pixel for each image."""
    batch, _, *pixels = layer.outputs[0].shape
    return batch * prod(pixels) <= max(prod(array.shape[:1]) for array in sample.values())


def _error(layer: Node, integer: Rounded, values: Mapping[Tensor, np.ndarray]) -> float:
    assert isinstance(layer.op, ops.Conv)
    op, bias = integer.operands(layer)
    extras = [values.get(tensor, tensor.data) for tensor in layer.inputs[layer.op.first_extra :]]
    operands = [integer.image.codes(values[layer.inputs[0]]), integer.codes, bias, integer.scale, *extras]
    (result,) = evaluate(replace(op, epilogue=layer.op.epilogue), operands, np.float32)
    return _relative_error(result, values[layer.outputs[0]])


def _storing_error(image: np.ndarray, grid: Grid) -> float:
    return _relative_error((grid.codes(image) - grid.zero_point) * grid.scale[:, None, None], image)


def _relative_error(actual: np.ndarray, exact: np.ndarray) -> float:
    """Each channel counts alike, since later layers may magnify a quiet one; but a nearly dead one counts less."""
    with np.errstate(all="ignore"):
        errors, sizes = (np.square(each, dtype=np.float64).mean((0, 2, 3)) for each in (actual - exact, exact))
        return float(np.sqrt(np.mean(errors / (sizes + QUIET * sizes.mean())))) if errors.any() else 0.0


def _left_alone(layer: Node) -> LayerReport:
    width, note = ("int8", "already quantised") if isinstance(layer.op, ops.IntegerConv) else ("16bit", "out of range")
    return LayerReport(layer.label, layer.inputs[1].size, float("nan"), width, note)
