"""Average pooling's backward pass for any window, a row of dx at a time."""

from collections.abc import Iterator
from math import prod
from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import Problem
from layergen.kernels.convolution.common import window_dimensions
from layergen.kernels.gradients.tiled import Spreading
from layergen.kernels.gradients.unpooling import Planes
from layergen.ops.spread import Spread

CELL_CYCLES = 6  # to find the windows that cover a cell


class RowSpreading(Planes[Spread]):
    """For the windows that `Spreading` cannot hold in registers."""

    algorithm = "spread_rows"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["RowSpreading"]:
        if isinstance(problem.op, Spread) and cls.dense(problem) and not any(Spreading.candidates(problem)):
            yield cls(problem)

    @property
    def depth(self) -> int:
        """The floats for each column of a row."""
        return self.op.shape[1] if self.interleaved else 1

    @property
    def units(self) -> int:
        return prod(self.op.shape[:3]) // self.depth

    @property
    def scratch_bytes(self) -> int:
        return self.dy_shape[3] * self.depth * DType.FLOAT32.size

    def estimate(self) -> float:
        (y, x), vectors = self.op.window, self.target.vectors
        down = y.kernel / y.stride * vectors(self.dy_shape[3] * self.depth)
        return self.units * (down + self.op.shape[3] * (CELL_CYCLES + x.kernel / x.stride * vectors(self.depth)))

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | window_dimensions(self.op.window) | {"DEPTH": self.depth}

    def describe(self) -> str:
        return "sums the rows of dy that cover a row, then the columns that cover each cell"


ALGORITHMS = [RowSpreading]
