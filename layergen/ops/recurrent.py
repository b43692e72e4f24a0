"""A cell that is applied to each step of a sequence in turn."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from layergen.common.sizes import Condition
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.expr import Expr


@dataclass(frozen=True)
class Stage:
    """Multiplies state number `source` by a matrix, which gives `gates` vectors, and then replaces every state.

    The inputs of the `updates` are the states, then the vectors of the sequence's step, then the gates.
    """

    updates: tuple[Expr, ...]
    gates: int = 0
    source: int = 0


@dataclass(frozen=True)
class Recurrent(Op):
    """Takes a sequence (N, T, vectors, H) and first states (N, states, H), and gives the states (N, T, states, H).

    Each stage that has gates takes one more input, a constant (1 + H, gates * H): its bias, above its matrix.
    """

    stages: tuple[Stage, ...]

    def infer(self, *shapes: Shape) -> Shape:
        (batch, steps, _, width), first, *matrices = shapes
        expected = batch, len(self.stages[0].updates), width
        if first != expected:
            raise SpecError(f"the initial state's shape is {first}; expected {expected}")
        if matrices != [(1 + width, stage.gates * width) for stage in self.stages if stage.gates]:
            raise SpecError(f"the recurrent weights do not fit a state of {width} values")
        return batch, steps, *first[1:]

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        yield Condition("the batch of the initial state", shapes[1][0], "==", shapes[0][0])

    def flops(self, *shapes: Shape) -> int:
        return prod(shapes[0]) + 2 * prod(shapes[0][:2]) * sum(map(prod, shapes[2:]))

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        sequence, first, *constants = arrays
        states, history = list(first.swapaxes(0, 1)), []
        for step in sequence.transpose(1, 2, 0, 3):
            matrices = iter(constants)
            for stage in self.stages:
                gates = []
                if stage.gates:
                    matrix = next(matrices)
                    gates = np.split(states[stage.source] @ matrix[1:] + matrix[0], stage.gates, 1)
                states = [update.evaluate([*states, *step, *gates]) for update in stage.updates]
            history.append(np.stack(states, 1))
        return (np.stack(history, 1),)
