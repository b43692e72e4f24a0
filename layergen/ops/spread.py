"""The gradient of an average."""

from dataclasses import dataclass
from math import prod

import numpy as np

from layergen.ops.base import Op, Shape
from layergen.ops.window import Axis, Window


@dataclass(frozen=True)
class Spread(Op):
    """Adds each value of the input to every cell of its `window` in a tensor of `shape`, times the cell's weight.

    That is the product of its row's and its column's `weights`, which count from the window's corner.
    The sums start from zero, or from what the output's buffer holds if `accumulate`.
    """

    shape: Shape
    window: Window
    weights: tuple[tuple[float, ...], ...]
    accumulate: bool = False

    def infer(self, *shapes: Shape) -> Shape:
        return self.shape

    def flops(self, *shapes: Shape) -> int:
        return 2 * prod(shapes[0]) * self.window.taps

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        (values,), total = arrays, np.zeros(self.shape)
        down, across = map(list, map(Axis.overlaps, self.window, self.shape[2:], values.shape[2:]))
        for ky, out_rows, rows in down:
            for kx, out_columns, columns in across:
                weight = self.weights[0][ky] * self.weights[1][kx]
                total[..., rows, columns] += weight * values[..., out_rows, out_columns]
        return (total,)
