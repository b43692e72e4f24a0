"""LSTM, GRU and RNN, of any number of layers."""

from collections.abc import Sequence

import numpy as np

from layergen.formats.onnx.scope import Value
from layergen.formats.pytorch.operators.arithmetic import dropout
from layergen.formats.pytorch.scope import AtenScope, constant, converts
from layergen.graph import Tensor, composites
from layergen.ops import X, call, cells
from layergen.ops.cells import Cell, Weights


@converts("lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input")
def recurrent(
    scope: AtenScope,
    x: Value,
    first: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layers: int,
    probability: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    y = scope.tensor(dropout(scope, x, probability, train))
    y = y if batch_first else composites.swapped(scope, y, 0, 1)
    states = list(map(scope.tensor, first if isinstance(first, Sequence) else [first]))
    widths = [state.shape[2] for state in states]
    states = [scope.pad(state, [(0, 0), (0, 0), (0, widths[-1] - state.shape[2])]) for state in states]
    directions, arrays = 1 + bidirectional, [constant("a weight", parameter) for parameter in parameters]
    each = len(arrays) // (layers * directions)
    finals: list[list[Tensor]] = []
    for _ in range(layers):
        outputs = []
        for direction in range(directions):
            index = len(finals)
            cell = _cell(scope.operator, has_biases, *arrays[index * each : (index + 1) * each])
            own = [scope.slice(state, {0: slice(index, index + 1)}) for state in states]
            output, last = composites.recurrent(scope, y, cell, own, backwards=direction == 1)
            outputs.append(scope.slice(output, {2: slice(widths[0])}))
            finals.append([scope.slice(state, {1: slice(width)}) for state, width in zip(last, widths)])
        y = scope.concat(outputs, 2)
    joined = [scope.reshape(scope.concat(parts, 0), (len(parts), *parts[0].shape)) for parts in zip(*finals)]
    return [y if batch_first else composites.swapped(scope, y, 0, 1), *joined]


def _cell(operator: str, has_biases: bool, weight: np.ndarray, hidden: np.ndarray, *rest: np.ndarray) -> Cell:
    input_bias, hidden_bias, *projection = rest if has_biases else (*np.zeros((2, len(weight))), *rest)
    weights = Weights(weight, hidden, input_bias, hidden_bias)
    if operator.startswith("lstm"):
        return cells.lstm(weights.reordered([0, 1, 3, 2]), projection=projection[0] if projection else None)
    if operator.startswith("gru"):
        return cells.gru(weights)
    return cells.rnn(weights, call("relu" if "relu" in operator else "tanh", X))
