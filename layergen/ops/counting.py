"""Open sizes as values."""

from dataclasses import dataclass

import numpy as np

from layergen.ops.base import Op, Shape


@dataclass(frozen=True)
class Count(Op):
    """The `length` whole numbers from `start` on. Either is open, or it would be a constant."""

    start: int
    length: int = 1

    def infer(self, *shapes: Shape) -> Shape:
        return (self.length,)

    def flops(self, *shapes: Shape) -> int:
        return self.length

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.arange(self.length) + self.start,)
