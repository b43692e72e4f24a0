"""Decides which layers and tensors become int8, by the error that each would have."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.graph import Node, Tensor
from layergen.graph.core import evaluate
from layergen.ops import Expr
from layergen.quantization.calibration import Calibration, Statistics, values_in
from layergen.quantization.scales import Grid, Rounded, grids_for, rounded
from layergen.quantization.survey import Key, Place
from layergen.quantization.tabulation import COSTLY, activated, grid_before

SLIGHT = 0.002  # of the model's weights
FINE = 0.015  # an error that is not worth a scale for each channel
TABLE_ERROR = 0.03  # the most that a layer may have with a table for its activation
QUIET = 0.02  # of the mean square of all channels


class Scheme(NamedTuple):
    """The layers in int8, the survey's candidates that may be `stored` as bytes, and `sums` that index a table."""

    layers: dict[Key, Rounded]
    stored: dict[Place, Grid]
    sums: dict[Key, Grid]


class LayerReport(NamedTuple):
    """`error` is what int8 does to the layer's result, or would do, by root mean square and relative to that result."""

    name: str
    weights: int
    error: float
    width: str
    note: str


class _Trial(NamedTuple):
    integer: Rounded
    error: float


def choose(calibration: Calibration, tolerance: float) -> tuple[Scheme, list[LayerReport]]:
    statistics, survey, sample = calibration
    tensors = [t for layer in survey.layers for t in (*layer.inputs, *layer.outputs) if t.data is None]
    values = values_in(survey.graph, list(dict.fromkeys(tensors)), sample)
    all_weights = sum(layer.inputs[1].size for layer in survey.layers)
    scheme, reports = Scheme({}, {}, {}), {}
    grids: dict[Tensor, Grid] = {}

    def tried(seen: Statistics, layers: list[Node], image: Tensor) -> tuple[Grid, dict[Node, _Trial], float]:
        """The plainest grid that is fine for these layers, or for storing `image`, and the worst error with it."""
        moments = {layer: statistics[survey.layers[layer]] for layer in layers}
        for grid in grids_for(seen, list(moments.items())):
            trials = {layer: _tried(layer, rounded(layer, grid, moments[layer]), values) for layer in layers}
            errors = [trial.error for trial in trials.values()]
            worst = max(errors or [_relative_error(grid.nearest(values[image]), values[image])])
            if worst <= min(FINE, tolerance):
                break
        return grid, trials, worst

    for place, group in survey.candidates().items():
        if not np.isfinite(statistics[place][:2]).all():
            continue
        grid, trials, worst = tried(statistics[place], group.layers, group.tensors[0])
        if worst <= tolerance and (trials or group.tensors[0].shape[2:] != (1, 1)):
            scheme.stored[place] = grid
            grids.update(dict.fromkeys(group.tensors, grid))
        elif group.links:  # the group stays in float32, so its layers need not share a scale
            for layer in group.layers:
                trials |= tried(statistics[survey.layers[layer]], [layer], layer.inputs[0])[1]
        for layer, (integer, error) in trials.items():
            weights = layer.inputs[1].size
            slight = weights < SLIGHT * all_weights and _is_one_row(layer, sample)
            note = "too small to gain" if slight else "" if error <= tolerance else "too sensitive"
            reports[layer] = LayerReport(layer.label, weights, error, "16bit" if note else "int8", note)
            if not note:
                scheme.layers[survey.layers[layer]] = integer
    for layer, key in survey.layers.items():
        table = key in scheme.layers and _tabulated(layer, scheme.layers[key], grids.get(layer.outputs[0]), values)
        if table and table[1] <= min(TABLE_ERROR, tolerance):
            scheme.sums[key], reports[layer] = table[0], reports[layer]._replace(error=table[1])
    layers = [node for node in survey.graph.nodes if isinstance(node.op, ops.Conv)]
    return scheme, [reports.get(layer) or _left_alone(layer) for layer in layers]


def _is_one_row(layer: Node, sample: Mapping[str, np.ndarray]) -> bool:
    """Whether it gives one pixel for each image."""
    batch, _, *pixels = layer.outputs[0].shape
    return batch * prod(pixels) <= max(prod(array.shape[:1]) for array in sample.values())


def _result(layer: Node, integer: Rounded, values: Mapping[Tensor, np.ndarray], epilogue: Expr) -> np.ndarray:
    assert isinstance(layer.op, ops.Conv)
    op, bias = integer.operands(layer)
    extras = [values.get(tensor, tensor.data) for tensor in layer.inputs[layer.op.first_extra :]]
    operands = [integer.image.codes(values[layer.inputs[0]]), integer.codes, bias, integer.scale, *extras]
    return evaluate(replace(op, epilogue=epilogue), operands, np.float32)[0]


def _tried(layer: Node, integer: Rounded, values: Mapping[Tensor, np.ndarray]) -> _Trial:
    assert isinstance(layer.op, ops.Conv)
    result = _result(layer, integer, values, layer.op.epilogue)
    return _Trial(integer, _relative_error(result, values[layer.outputs[0]]))


def _tabulated(
    layer: Node, integer: Rounded, result: Grid | None, values: Mapping[Tensor, np.ndarray]
) -> tuple[Grid, float] | None:
    """The grid of its sums, if its activation can be a table, and the layer's error with that."""
    assert isinstance(layer.op, ops.Conv)
    if layer.op.epilogue not in COSTLY or not result or len(result.scale) > 1:
        return None
    sums = _result(layer, integer, values, ops.X)
    grid = grid_before(layer.op.epilogue, sums, result)
    return grid and (grid, _relative_error(activated(layer.op.epilogue, grid.nearest(sums)), values[layer.outputs[0]]))


def _relative_error(actual: np.ndarray, exact: np.ndarray) -> float:
    """Each channel counts alike, since later layers may magnify a quiet one; but a nearly dead one counts less."""
    with np.errstate(all="ignore"):
        errors, sizes = (np.square(each, dtype=np.float64).mean((0, 2, 3)) for each in (actual - exact, exact))
        return float(np.sqrt(np.mean(errors / (sizes + QUIET * sizes.mean())))) if errors.any() else 0.0


def _left_alone(layer: Node) -> LayerReport:
    width, note = ("int8", "already quantised") if isinstance(layer.op, ops.IntegerConv) else ("16bit", "out of range")
    return LayerReport(layer.label, layer.inputs[1].size, float("nan"), width, note)
