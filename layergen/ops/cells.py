"""The usual recurrent cells. Each importer puts its gates in the order that is given here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from layergen.ops.expr import Expr, X, arg, call
from layergen.ops.recurrent import Stage

SIGMOID, TANH = call("sigmoid", X), call("tanh", X)


@dataclass(frozen=True)
class Weights:
    """Those of one direction: (gates * H, inputs) and (gates * H, H), with a bias for each."""

    input: np.ndarray
    hidden: np.ndarray
    input_bias: np.ndarray
    hidden_bias: np.ndarray

    def reordered(self, gates: Sequence[int]) -> "Weights":
        """With the old gate `gates[i]` in place i."""
        arrays = self.input, self.hidden, self.input_bias, self.hidden_bias
        rows = np.arange(len(self.input)).reshape(len(gates), -1)[list(gates)].ravel()
        return Weights(*(array[rows] for array in arrays))

    @property
    def matrix(self) -> np.ndarray:
        """As `Recurrent` takes it."""
        return np.vstack([self.hidden_bias, self.hidden.T])


@dataclass(frozen=True)
class Cell:
    """State 0 is its output. The vectors of a step are `weight` times the input, plus `bias`."""

    stages: tuple[Stage, ...]
    width: int
    weight: np.ndarray
    bias: np.ndarray
    matrices: Sequence[np.ndarray] = field(default_factory=list)

    @property
    def states(self) -> int:
        return len(self.stages[0].updates)

    def pausing(self) -> "Cell":
        """Takes one more vector at each step, and keeps its states where that is 0."""
        place = self.states + len(self.weight) // self.width

        def paused(stage: Stage) -> Stage:
            moved = [arg(index + (index >= place)) for index in range(place + stage.gates)]
            updates = [update.substitute(moved) for update in stage.updates]
            kept = [call("if_greater", arg(place), 0, update, arg(index)) for index, update in enumerate(updates)]
            return replace(stage, updates=tuple(kept))

        return replace(self, stages=tuple(map(paused, self.stages)))


def rnn(weights: Weights, activation: Expr = TANH) -> Cell:
    _, given, gate = map(arg, range(3))
    stage = Stage((activation.substitute([given + gate]),), 1)
    return Cell((stage,), len(weights.input), weights.input, weights.input_bias, [weights.matrix])


def gru(weights: Weights, gating: Expr = SIGMOID, activation: Expr = TANH, *, reset_first: bool = False) -> Cell:
    """The gates are reset, update and new. With `reset_first` the state is reset before its product, and not after."""
    width, matrix = len(weights.input) // 3, weights.matrix
    if reset_first:
        hidden, reset_hidden, kept, reset, update, new, first, second = map(arg, range(8))
        gates = hidden, gating.substitute([reset + first]) * hidden, gating.substitute([update + second])
        mixed = (1 - kept) * activation.substitute([new + first]) + kept * hidden
        stages = Stage(gates, 2), Stage((mixed, reset_hidden, kept), 1, source=1)
        return Cell(stages, width, weights.input, weights.input_bias, np.hsplit(matrix, [2 * width]))
    hidden, reset, update, new, first, second, third = map(arg, range(7))
    kept = gating.substitute([update + second])
    mixed = (1 - kept) * activation.substitute([new + gating.substitute([reset + first]) * third]) + kept * hidden
    return Cell((Stage((mixed,), 3),), width, weights.input, weights.input_bias, [matrix])


def lstm(
    weights: Weights,
    gating: Expr = SIGMOID,
    activation: Expr = TANH,
    squashing: Expr = TANH,
    *,
    coupled: bool = False,
    peepholes: np.ndarray | None = None,
    projection: np.ndarray | None = None,
) -> Cell:
    """The gates are input, forget, output and new, and the first three may have `peepholes`. State 1 is the memory.

    If `coupled`, it forgets as much as it takes in. A `projection` (P, H) makes an output of P values, followed by
    zeros.
    """
    width, weight, bias = len(weights.input) // 4, weights.input, weights.input_bias
    if peepholes is not None:  # they arrive as vectors that are the same at every step
        weight, bias = np.pad(weight, [(0, peepholes.size), (0, 0)]), np.append(bias, peepholes)
    memory, first_gate = arg(1), 2 + len(weight) // width
    sums = [arg(2 + gate) + arg(first_gate + gate) for gate in range(4)]

    def opened(gate: int, seen: Expr) -> Expr:
        return gating.substitute([sums[gate] if peepholes is None else sums[gate] + arg(6 + gate) * seen])

    taken = opened(0, memory)
    updated = (1 - taken if coupled else opened(1, memory)) * memory + taken * activation.substitute([sums[3]])
    stage = Stage((opened(2, updated) * squashing.substitute([updated]), updated), 4)
    if projection is None:
        return Cell((stage,), width, weight, bias, [weights.matrix])
    spare = width - len(projection)
    matrices = [np.pad(weights.matrix, [(0, spare), (0, 0)]), np.pad(projection.T, [(1, 0), (0, spare)])]
    return Cell((stage, Stage((arg(first_gate), memory), 1)), width, weight, bias, matrices)
