"""LSTM, GRU and RNN."""

from collections.abc import Iterator, Sequence

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.ncnn.kind import Kind, Step, Stored, batched, stored_weights
from layergen.formats.ncnn.param import Layer
from layergen.graph import Tensor, composites
from layergen.ops import cells
from layergen.ops.cells import Cell, Weights

_REVERSE, _BOTH = 1, 2
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(step: Step) -> Sequence[Tensor]:
    """Further inputs and outputs are the first and the last states, with a row for each direction."""
    builder, layer, x = step.builder, step.layer, step.ranked(2)
    directions, widths = _directions(layer), (layer.integer(0), _width(layer))
    for state, width in zip(step.inputs[1:], widths):
        if state.size != state.shape[0] * directions * width:
            raise SpecError(f"a state's shape is {state.shape}; expected (batch, {directions}, {width})")
    given = [
        step.reshape(batched(builder, state, x.shape[0]), (directions, width))
        for state, width in zip(step.inputs[1:], widths)
    ]
    given = [builder.pad(state, [(0, 0), (0, 0), (0, widths[1] - state.shape[2])]) for state in given]
    results = []
    for index in range(directions):
        cell = _cell(layer, *(array.reshape(directions, -1)[index] for array in step.arrays))
        first = [builder.slice(state, {1: slice(index, index + 1)}) for state in given]
        outputs, last = composites.recurrent(
            builder, x, cell, first, backwards=layer.integer(2) == _REVERSE or index == 1
        )
        results.append(
            [builder.slice(y, {-1: slice(width)}) for y, width in zip([outputs, *last], (widths[0], *widths))]
        )
    y, *states = (builder.concat(parts, -1) for parts in zip(*results))
    return [y, *(step.reshape(state, (directions, width)) for state, width in zip(states, widths))][
        : len(layer.outputs)
    ]


def _cell(layer: Layer, weight: np.ndarray, bias: np.ndarray, hidden: np.ndarray, *projection: np.ndarray) -> Cell:
    width = _width(layer)
    rows = _GATES[layer.kind] * width
    late = np.pad(bias[rows:], (2 * rows - bias.size, 0))  # a GRU's fourth bias belongs to its state's last product
    weights = Weights(weight.reshape(rows, -1), hidden.reshape(rows, -1), bias[:rows], late)
    if layer.kind == "LSTM":
        return cells.lstm(weights, projection=projection[0].reshape(-1, width) if projection else None)
    return cells.gru(weights) if layer.kind == "GRU" else cells.rnn(weights)


def _directions(layer: Layer) -> int:
    return 2 if layer.integer(2) == _BOTH else 1


def _width(layer: Layer) -> int:
    """Of a gate. An LSTM may project it to a narrower output."""
    outputs = layer.integer(0, least=1)
    return layer.integer(3, outputs, least=outputs) if layer.kind == "LSTM" else outputs


def _stored(layer: Layer) -> list[Stored]:
    outputs, size, width = layer.integer(0), layer.integer(1, least=1), _width(layer)
    gate = _directions(layer) * width
    rows = _GATES[layer.kind] * gate
    if size % rows:
        raise ModelError(f"id 1 (the number of weights) is {size}; expected a multiple of {rows}")
    bias = Stored(rows + gate * (layer.kind == "GRU"), flagged=True)
    projection = [stored_weights(gate * outputs, width)] if width != outputs else []
    return [stored_weights(size, size // rows), bias, stored_weights(rows * outputs, outputs), *projection]


def _check(layer: Layer) -> Iterator[str]:
    most = 3 if layer.kind == "LSTM" else 2
    if not {len(layer.inputs), len(layer.outputs)} <= {1, most}:
        yield f"it has {len(layer.inputs)} inputs and {len(layer.outputs)} outputs; expected 1 or {most} of each"


KINDS = dict.fromkeys(
    _GATES,
    Kind(
        recurrent, range(1, 4), range(1, 4), _stored, choices={2: range(3)}, refused={8: "quantisation"}, check=_check
    ),
)
