"""Max pooling's backward pass: a scatter, cut up by plane so that no two threads add to one cell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import typical
from layergen.kernels.base import Problem, even_size, round_up
from layergen.kernels.gradients.unpooling import Planes
from layergen.ops.scatter import Scatter

SIDE_BY_SIDE = 8  # planes, whose independent additions hide the wait when neighbouring windows share a winner
PLANAR_CYCLES, INTERLEAVED_CYCLES = 1.75, 2.3  # to add one gradient to dx
LONGEST_TRACK = 32  # down a column; the next one then finds the same rows in L1
CAPACITY = 2048  # of the list, which stays in L1
LISTING_CYCLES, LISTED_CYCLES = 7, 1.8  # for a vector of windows, and to add one listed sum to dx


@dataclass(frozen=True)
class IndexRuns:
    """How the indices lie in memory, for checking them: `count` runs of `length`, and the `cells` that each may name.

    Those cells start `step` further on from one index of a run to the next, and `stride` further every `repeat` runs.
    """

    count: int
    length: int
    cells: int
    stride: int
    step: int = 0
    repeat: int = 1


class PlaneScatter(Planes[Scatter]):
    """Any algorithm that sends gradients to the cells that their indices name."""

    dtypes = (DType.FLOAT32, DType.INT32)
    check_template = "steps/gradients/check_indices.c.j2"

    @property
    def index_runs(self) -> IndexRuns:
        if not self.interleaved:
            return IndexRuns(self.planes, self.outputs, self.cells, stride=self.cells)
        batch, channels = self.op.shape[:2]
        return IndexRuns(batch * self.outputs, channels, self.cells, channels * self.cells, self.cells, self.outputs)

    @property
    def zeroing_cycles(self) -> float:
        return 0 if self.op.accumulate else prod(self.op.shape) / self.target.lanes * self.target.store_cycles


class ScalarScatter(PlaneScatter):
    """It solves every problem."""

    algorithm = "scatter"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[ScalarScatter]:
        if isinstance(problem.op, Scatter) and cls.dense(problem):
            yield cls(problem)

    @property
    def group(self) -> int:
        overlapping = self.op.window is not None and self.op.window.x.extent > self.op.window.x.stride
        if overlapping and not self.interleaved and typical(self.planes) >= SIDE_BY_SIDE * self.problem.threads:
            return SIDE_BY_SIDE
        return super().group

    def estimate(self) -> float:
        return (INTERLEAVED_CYCLES if self.channels_last else PLANAR_CYCLES) * prod(self.dy_shape) + self.zeroing_cycles

    def describe(self) -> str:
        planes = "an image's planes together" if self.interleaved else f"{self.group} at a time"
        return f"scatter by index into {self.planes} planes of {self.cells} cells, {planes}"


class Merging(PlaneScatter):
    """For large windows, where neighbours mostly share a winner, and so are summed first.

    Each lane follows a track of windows: along a row of its own plane if those are interleaved, else down a column.
    """

    algorithm = "merging"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Merging]:
        compresses = "avx512f" in problem.target.isa.features  # listing lanes one by one gains nothing on a scatter
        if compresses and isinstance(problem.op, Scatter) and problem.op.window and cls.dense(problem):
            yield cls(problem)

    @property
    def group(self) -> int:
        """Small planes share a list."""
        if self.interleaved:
            return super().group
        return max(1, min(2 * CAPACITY // typical(self.outputs), typical(self.planes) // (4 * self.problem.threads)))

    @property
    def track(self) -> int:
        return self.outputs if self.interleaved else even_size(self.dy_shape[2], LONGEST_TRACK)

    @property
    def scratch_bytes(self) -> int:
        handed = round_up(self.op.shape[1], self.target.lanes) * self.interleaved
        return (2 * CAPACITY + handed) * self.problem.inputs[0].dtype.size

    def estimate(self) -> float:
        assert self.op.window
        axis = self.op.window[self.interleaved]
        across = self.dy_shape[1 if self.interleaved else 3]
        vectors = prod(self.dy_shape) // across * self.target.vectors(across)
        listed = min(1, 2 * axis.stride / (axis.kernel + axis.stride) + 1 / self.track)  # for independent inputs
        return vectors * LISTING_CYCLES + LISTED_CYCLES * listed * prod(self.dy_shape) + self.zeroing_cycles

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"TRACK": self.track, "CAPACITY": CAPACITY}

    def describe(self) -> str:
        return f"sums the neighbours that share a winner in tracks of {self.track} windows, then scatters by index"


ALGORITHMS = [Merging, ScalarScatter]
