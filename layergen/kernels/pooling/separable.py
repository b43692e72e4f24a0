"""Large max-pooling windows at stride 1, as a pass along the rows and a pass down the columns.

Each pass takes three comparisons for an output, however long the window (van Herk, Gil and Werman).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layergen.common.sizes import bounds, greater, lesser, typical
from layergen.kernels.base import LINE_FLOATS, Problem, ceil_div, round_up
from layergen.kernels.pooling.windowed import MOST_UNROLLED, Windowed
from layergen.ops import MaxPool

UNIT_WINDOWS = 6  # a unit is about this many windows high, so that few rows are pooled twice
OUTPUT_CYCLES = 6  # to take a vector through scratch twice, and store it


@dataclass(frozen=True)
class Separable(Windowed[MaxPool]):
    height: int  # output rows in a unit

    algorithm = "separable"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Separable]:
        op, views = problem.op, problem.inputs + problem.outputs
        if not isinstance(op, MaxPool) or op.indices or not all(view.channels_last for view in views):
            return
        dense = all(axis.stride == axis.dilation == 1 for axis in op.window)
        if dense and all(max(2, bounds(axis.before)[1]) < axis.kernel <= MOST_UNROLLED for axis in op.window):
            height = typical(problem.outputs[0].shape[2])
            groups = ceil_div(height, UNIT_WINDOWS * op.window.y.kernel)
            for count in sorted({groups, round_up(groups, problem.threads)}):
                yield cls(problem, ceil_div(height, count))

    @property
    def block(self) -> int:
        """The vectors of channels in a unit: four cache lines of each pixel, since sparser stores are slow."""
        return self.target.vectors(min(4 * LINE_FLOATS, typical(self.result.shape[1])))

    @property
    def blocks(self) -> int:
        return ceil_div(self.target.vectors(self.result.shape[1]), self.block)

    @property
    def units(self) -> int:
        return self.result.shape[0] * self.row_groups * self.blocks

    @property
    def shares_channels(self) -> bool:
        return self.problem.splits_unevenly(self.result.shape[0] * self.row_groups)

    @property
    def input_rows(self) -> int:
        return lesser(self.image.shape[2], self.height + self.window.y.kernel - 1)

    @property
    def plane_vectors(self) -> int:
        return _odd(greater(self.input_rows, self.height) * _odd(self.result.shape[3]))

    @property
    def scratch_bytes(self) -> int:
        return self.block * self.plane_vectors * self.target.isa.vector_bytes

    def estimate(self) -> float:
        (y, x), width = self.window, self.result.shape[3]
        comparisons = self.input_rows * (3 * width + x.kernel) + width * (3 * self.height + y.kernel)
        comparison = (1.2 if self.op.skip_nan else 2) * self.target.fma_cycles  # keeping NaN takes a second instruction
        return self.units * self.block * (comparisons * comparison + OUTPUT_CYCLES * self.height * width)

    def dimensions(self) -> dict[str, int]:
        scratch = {"PLANE": self.plane_vectors, "PITCH": _odd(self.result.shape[3]) * self.target.lanes}
        return super().dimensions() | {"BLOCKS": self.blocks, "BLOCK_C": self.block * self.target.lanes} | scratch

    def describe(self) -> str:
        return f"running maxima along rows, then down columns, {self.height} rows at a time"


def _odd(count: int) -> int:
    return count // 2 * 2 + 1


ALGORITHMS = [Separable]
