"""Max pooling's backward pass for small windows, in vectors: each cell asks the windows that cover it for its share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any

from layergen.kernels.base import Problem, ceil_div
from layergen.kernels.scatter import PlaneScatter
from layergen.ops import Axis, Window

MOST_TAPS = 25  # the work grows with the window, and a scatter's does not
MOST_BLOCK_CELLS = 16
OVERLAP_STALL = 14  # cycles that a row's first load waits for the partial store that ended the row before


@dataclass(frozen=True)
class Blocks:
    """Along an axis, dx is cut into blocks as long as the stride. A vector holds `lanes` neighbouring ones."""

    axis: Axis
    size: int
    lanes: int = 1

    @property
    def blocks(self) -> int:
        return self.blocks_with(0)

    def blocks_with(self, cell: int) -> int:
        """How many blocks have that cell inside the image."""
        return ceil_div(self.size - cell, self.axis.stride)

    @property
    def phases(self) -> list[list[int]]:
        """For each cell of block b, the windows that cover it, less b."""
        axis = self.axis
        return [
            [step for step in self.reach if 0 <= cell - axis.position(step) < axis.kernel]
            for cell in range(axis.stride)
        ]

    @property
    def reach(self) -> range:
        """The windows that cover any cell of block b, less b."""
        axis = self.axis
        return range(ceil_div(axis.before - axis.kernel + 1, axis.stride), ceil_div(axis.before, axis.stride) + 1)

    @property
    def inner(self) -> range:
        """The blocks that are whole, and whose windows all exist."""
        last = min(self.size // self.axis.stride, self.axis.output_size(self.size) - self.reach[-1])
        return range(max(0, -self.reach[0]), last)

    @property
    def stretches(self) -> list[tuple[range, bool]]:
        """The first blocks of the vectors, in runs, and whether all blocks of a run are inner ones."""
        inner, starts = self.inner, range(0, self.blocks, self.lanes)
        groups = groupby(starts, lambda block: block in inner and block + self.lanes - 1 in inner)
        runs = [(list(run), whole) for whole, run in groups]
        return [(range(run[0], run[-1] + self.lanes, self.lanes), whole) for run, whole in runs]


@dataclass(frozen=True)
class Gather(PlaneScatter):
    algorithm = "gather"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[PlaneScatter]:
        for kernel in super().candidates(problem):
            window = kernel.op.window
            if window is None or window.taps > MOST_TAPS or any(axis.dilation > 1 for axis in window):
                continue
            if window.y.stride * window.x.stride <= MOST_BLOCK_CELLS and (kernel.interleaved or window.x.stride <= 2):
                yield kernel

    @property
    def window(self) -> Window:
        assert self.op.window
        return self.op.window

    @cached_property
    def down(self) -> Blocks:
        return Blocks(self.window.y, self.op.shape[2])

    @cached_property
    def across(self) -> Blocks:
        return Blocks(self.window.x, self.op.shape[3], 1 if self.interleaved else self.target.lanes)

    @property
    def group(self) -> int:
        return super().group if self.interleaved else 1

    def estimate(self) -> float:
        batch, channels, height, width = self.op.shape
        planes = self.target.vectors(channels) if self.interleaved else channels
        vectors = batch * planes * self.down.blocks * ceil_div(self.across.blocks, self.across.lanes)
        windows = len(self.down.reach) * len(self.across.reach)
        cycles = vectors * (1.25 * self.window.taps + windows + prod(axis.stride for axis in self.window))
        ragged = self.op.accumulate and not self.interleaved and width % self.target.lanes
        return cycles + (OVERLAP_STALL * batch * channels * height if ragged else 0)

    def dimensions(self) -> dict[str, int]:
        y, x = self.window
        sizes = dict(zip(("HEIGHT", "WIDTH", "OUT_H", "OUT_W"), self.op.shape[2:] + self.dy_shape[2:]))
        sizes |= {"KERNEL_H": y.kernel, "KERNEL_W": x.kernel, "STRIDE_H": y.stride, "STRIDE_W": x.stride}
        return super().dimensions() | sizes | {"PAD_TOP": y.before, "PAD_LEFT": x.before}

    @property
    def title(self) -> str:
        return "gather_add" if self.op.accumulate else "gather"

    def describe(self) -> str:
        along = "channels" if self.interleaved else "rows"
        return f"compares each cell's index with those of the windows that cover it, vectors along {along}"


ALGORITHMS = [Gather]
