"""Interpolation at computed points."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Literal

import numpy as np

from layergen.common.sizes import Condition, typical
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.expr import Expr, X, call

Interpolation = Literal["nearest", "linear", "cubic"]
Outside = Literal["zeros", "border", "reflection"]


def _keys(t: Expr, a: float = -0.75) -> tuple[Expr, ...]:
    """Keys's cubic, for the four cells around a point that lies `t` past the second."""
    near, far = lambda d: ((a + 2) * d - (a + 3)) * d * d + 1, lambda d: a * (d - 1) * (d - 2) * (d - 2)
    return far(t + 1), near(t), near(1 - t), far(2 - t)


# The first cell, as a formula of the point; and each cell's weight, as one of the point's distance from its floor.
_TAPS: dict[str, tuple[Expr, tuple[Expr, ...]]] = {
    "nearest": (call("round", X), (0 * X + 1,)),  # NaN stays NaN
    "linear": (call("floor", X), (1 - X, X)),
    "cubic": (call("floor", X) - 1, _keys(X)),
}


@dataclass(frozen=True)
class GridSample(Op):
    """Reads (N, C, *sides) at a grid of points (N, *new sides, len(sides)), giving (N, C, *new sides).

    A point lists its coordinates from the last side to the first. They run from -1 to 1 between the image's outer
    edges, or with `align_corners` between the centres of its outer cells.
    """

    mode: Interpolation = "linear"
    outside: Outside = "zeros"
    align_corners: bool = False

    farthest = 2**22  # cells from the origin at which a point is held, so that float32 still tells its taps apart

    @property
    def first_cell(self) -> Expr:
        return _TAPS[self.mode][0]

    @property
    def weights(self) -> tuple[Expr, ...]:
        return _TAPS[self.mode][1]

    def infer(self, *shapes: Shape) -> Shape:
        image, points = shapes
        if not 3 <= len(image) == len(points) <= 5 or (points[0], points[-1]) != (image[0], len(image) - 2):
            raise SpecError(f"a grid of shape {points} does not fit an input of shape {image}, with 1 to 3 sides")
        if max(map(typical, image[2:])) > self.farthest // 2:
            raise SpecError(f"the input's shape is {image}; expected sides of at most {self.farthest // 2}")
        return *image[:2], *points[1:-1]

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        image, points = shapes
        yield from (Condition("the batch of the grid", own, "==", other) for own, other in zip(points, image[:1]))
        yield from (Condition("a side of the input", side, "<=", self.farthest // 2) for side in image[2:])

    def flops(self, *shapes: Shape) -> int:
        return 2 * prod(self.infer(*shapes)) * len(self.weights) ** shapes[1][-1]

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        image, points = arrays
        shape, sides = self.infer(image.shape, points.shape), image.shape[2:]
        image, points = np.moveaxis(image, 1, -1), points.reshape(len(image), -1, len(sides))
        total = np.zeros((*points.shape[:2], shape[1]))
        for taps in product(*(self._taps(points[..., -1 - axis], side) for axis, side in enumerate(sides))):
            cells, weights, missing = zip(*taps)
            terms = image[np.arange(len(image))[:, None], *cells] * np.prod(weights, 0)[..., None]
            total += np.where(np.any(missing, 0)[..., None], 0, terms)
        return (total.swapaxes(1, 2).reshape(shape),)

    def _taps(self, coordinates: np.ndarray, side: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each tap's cells, their weights, and whether they are missing."""
        at = np.clip((coordinates * (side - self.align_corners) + side - 1) / 2, -self.farthest, self.farthest)
        for tap, weight in enumerate(self.weights):
            cells = self.first_cell.evaluate([at]) + tap
            if self.outside == "reflection":
                period = max(2 * (side - self.align_corners), 1)
                cells = np.minimum(cells % period, period - cells % period - (not self.align_corners))
            missing = ((cells < 0) | (cells >= side)) & (self.outside == "zeros")
            yield np.fmin(np.fmax(cells, 0), side - 1).astype(np.intp), weight.evaluate([at - np.floor(at)]), missing
