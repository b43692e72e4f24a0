"""LSTM, GRU and RNN."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, Floats, converts
from layergen.graph import Tensor, composites
from layergen.ops import Expr, X, call, cells, formulas
from layergen.ops.cells import Cell, Weights

Direction = Literal["forward", "reverse", "bidirectional"]
Names = tuple[str, ...]

# The defaults of alpha and beta, as far as a function takes them, and its formula.
ACTIVATIONS: dict[str, tuple[Floats, Callable[..., Expr]]] = {
    "relu": ((), lambda: call("relu", X)),
    "tanh": ((), lambda: cells.TANH),
    "sigmoid": ((), lambda: cells.SIGMOID),
    "softsign": ((), lambda: X / (call("abs", X) + 1)),
    "softplus": ((), lambda: call("softplus", X)),
    "leakyrelu": ((0.01,), lambda alpha: call("leaky_relu", X, alpha)),
    "thresholdedrelu": ((1.0,), lambda alpha: call("if_greater", X, alpha, X, 0)),
    "elu": ((1.0,), formulas.elu),
    "hardsigmoid": ((0.2, 0.5), formulas.hard_sigmoid),
    "affine": ((1.0, 0.0), lambda alpha, beta: X * alpha + beta),
    "scaledtanh": ((1.0, 1.0), lambda alpha, beta: alpha * call("tanh", X * beta)),
}
# The usual functions, and where the file has each of the cell's gates.
KINDS = {
    "LSTM": (("sigmoid", "tanh", "tanh"), (0, 2, 1, 3)),
    "GRU": (("sigmoid", "tanh"), (1, 0, 2)),
    "RNN": (("tanh",), (0,)),
}


@converts("LSTM", outputs=3)
@converts("GRU", "RNN", outputs=2)
def recurrent(
    scope: Scope,
    x: Tensor,
    w: np.ndarray,
    r: np.ndarray,
    b: np.ndarray | None = None,
    sequence_lens: Value | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: np.ndarray | None = None,
    /,
    *,
    hidden_size: int | None = None,
    direction: Direction = "forward",
    layout: Flag = 0,
    activations: Names = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    input_forget: Flag = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    kind, directions = scope.node.operator, 1 + (direction == "bidirectional")
    usual, order = KINDS[kind]
    width = r.shape[-1] if hidden_size is None else hidden_size
    if len(x.shape) != 3:
        raise SpecError(f"its input's shape is {x.shape}; expected 3 axes")
    x = x if layout else composites.swapped(scope, x, 0, 1)
    (batch, length, inputs), rows = x.shape, len(order) * width
    state = (batch, directions, width) if layout else (directions, batch, width)
    _check_shapes(
        scope, W=(w, (directions, rows, inputs)), R=(r, (directions, rows, width)), B=(b, (directions, 2 * rows))
    )
    _check_shapes(scope, initial_h=(initial_h, state), initial_c=(initial_c, state), P=(p, (directions, 3 * width)))
    _check_shapes(scope, sequence_lens=(sequence_lens, (batch,)))
    if activations and len(activations) < directions * len(usual):
        raise ModelError(f"it has {len(activations)} activations; expected {directions * len(usual)}")
    functions = _functions(activations or usual * directions, activation_alpha, activation_beta)
    whole = sequence_lens is None or (isinstance(sequence_lens, np.ndarray) and set(sequence_lens.tolist()) == {length})
    lengths = None if whole or sequence_lens is None else scope.tensor(sequence_lens)

    def cell(index: int) -> Cell:
        biases = np.zeros((2, rows)) if b is None else b[index].reshape(2, rows)
        weights, own = Weights(w[index], r[index], *biases).reordered(order), [next(functions) for _ in usual]
        if clip is not None:  # as in ONNX Runtime, an LSTM's memory is not clipped
            own[:2] = [function.substitute([call("clamp", X, -clip, clip)]) for function in own[:2]]
        if kind == "LSTM":
            peepholes = None if p is None else p[index].reshape(3, width)[list(order[:3])]
            return cells.lstm(weights, *own, coupled=bool(input_forget), peepholes=peepholes)
        return (
            cells.gru(weights, *own, reset_first=not linear_before_reset) if kind == "GRU" else cells.rnn(weights, *own)
        )

    results = []
    for index in range(directions):
        first = [each and scope.slice(each, {layout: slice(index, index + 1)}) for each in (initial_h, initial_c)]
        backwards = direction == "reverse" or index == 1
        outputs, last = composites.recurrent(scope, x, cell(index), first, backwards=backwards, lengths=lengths)
        results.append([outputs, *last[: 1 + (kind == "LSTM")]])
    y, *states = (_stacked(scope, parts) for parts in zip(*results))
    if layout:
        return y, *states
    return scope.transpose(y, (1, 2, 0, 3)), *(composites.swapped(scope, each, 0, 1) for each in states)


def _stacked(scope: Scope, directions: Sequence[Tensor]) -> Tensor:
    """Side by side, along a new axis before the last."""
    joined = scope.concat(directions, -1)
    return scope.reshape(joined, (*joined.shape[:-1], len(directions), directions[0].shape[-1]))


def _check_shapes(scope: Scope, **inputs: tuple[Value | None, tuple[int, ...]]) -> None:
    for name, (value, expected) in inputs.items():
        if value is not None and not scope.agree(value.shape, expected, name):
            raise SpecError(f"{name} has shape {value.shape}; expected {expected}")


def _functions(names: Names, alphas: Floats, betas: Floats) -> Iterator[Expr]:
    """Each takes the next alpha and beta, if it has a use for them."""
    constants = iter(alphas), iter(betas)
    for name in names:
        if str(name).lower() not in ACTIVATIONS:
            raise ModelError(f"the activation {name!r} is not supported")
        defaults, formula = ACTIVATIONS[name.lower()]
        yield formula(*(next(given, default) for given, default in zip(constants, defaults)))
