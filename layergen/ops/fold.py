"""The second half of a transposed convolution, known as col2im."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layergen.common.sizes import Condition
from layergen.ops.base import Op, Shape
from layergen.ops.window import Margins, Window


@dataclass(frozen=True)
class Fold(Op):
    """Each pixel holds a patch for each output channel. The patches are laid a stride apart, and added to a bias.

    Input channels are ordered (output, kernel row, kernel column). `crop` is cut from the canvas; negative adds to it.
    """

    window: Window
    crop: Margins

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        for name, size in zip(("height", "width"), self.infer(*shapes)[2:]):
            yield Condition(f"the output's {name}", size, ">=", 1)

    def infer(self, *shapes: Shape) -> Shape:
        (batch, _, *sizes), (channels,) = shapes
        sides = zip(sizes, self.window, self.crop)
        return batch, channels, *((size - 1) * axis.stride + axis.extent - sum(crop) for size, axis, crop in sides)

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        (x, bias), (y_axis, x_axis) = arrays, self.window
        total = np.zeros(self.infer(x.shape, bias.shape))
        patches = x.reshape(*total.shape[:2], y_axis.kernel, x_axis.kernel, *x.shape[2:])
        down, across = (
            list(axis.overlaps(size, inputs, shift=before))
            for axis, size, inputs, (before, _) in zip(self.window, total.shape[2:], x.shape[2:], self.crop)
        )
        for ky, in_rows, rows in down:
            for kx, in_columns, columns in across:
                total[..., rows, columns] += patches[:, :, ky, kx, in_rows, in_columns]
        return (total + bias[:, None, None],)
