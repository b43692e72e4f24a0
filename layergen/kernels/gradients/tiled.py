"""Pooling's backward passes for small windows: a tile of dx is summed in registers, from the windows that cover it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layergen.common.sizes import is_open, lesser, typical
from layergen.kernels.base import Problem, ceil_div
from layergen.kernels.convolution.common import window_dimensions
from layergen.kernels.gradients.scatter import PlaneScatter
from layergen.kernels.gradients.unpooling import BackwardOp, Planes
from layergen.kernels.pooling.windowed import MOST_UNROLLED, TILE_CYCLES, Sweep, crowding_cycles
from layergen.ops import Axis, Window
from layergen.ops.scatter import Scatter
from layergen.ops.spread import Spread

MOST_TAPS = 25  # for a gather, whose work grows with the window; a scatter's does not
LONGEST_SPREAD, MOST_HOP_CELLS = 9, 16  # beyond which a tile is too long to unroll
OVERLAP_STALL = 14  # cycles that a load waits for a partial store which it overlaps


@dataclass(frozen=True)
class Hops:
    """Along an axis, dx is cut into hops as long as the stride."""

    axis: Axis
    size: int

    @property
    def count(self) -> int:
        return ceil_div(self.size, self.axis.stride)

    @property
    def reach(self) -> range:
        """The windows that cover any cell of hop h, less h."""
        axis = self.axis
        return range(ceil_div(axis.before - axis.kernel + 1, axis.stride), ceil_div(axis.before, axis.stride) + 1)

    def sweep(self, step: int) -> Sweep:
        """Inner hops are whole, and their windows all exist."""
        last = lesser(self.size // self.axis.stride, self.axis.output_size(self.size) - self.reach[-1])
        return Sweep(self.count, step, max(0, -self.reach[0]), last)


@dataclass(frozen=True)
class Tiled(Planes[BackwardOp]):
    """Sums a column of `tile` hops in registers. Each lane has its own, in the next plane or the next column."""

    tile: int

    @classmethod
    def tilings(cls, problem: Problem[Any]) -> Iterator[Any]:
        """One hop, and then as many as leave half the registers free."""
        single, (y, x) = cls(problem, 1), problem.op.window
        zips = x.stride <= 2 or single.interleaved
        if not zips or y.stride * x.stride > MOST_HOP_CELLS or is_open(y.before, x.before):
            return
        yield single
        for tile in range(2, MOST_UNROLLED + 1):
            taller = cls(problem, tile)
            fits = taller.sums <= problem.target.isa.registers // 2 and taller.dy_rows <= MOST_UNROLLED
            if fits and tile <= typical(taller.down.count):
                yield taller

    @property
    def window(self) -> Window:
        assert self.op.window
        return self.op.window

    @cached_property
    def down(self) -> Hops:
        return Hops(self.window.y, self.op.shape[2])

    @cached_property
    def across(self) -> Hops:
        return Hops(self.window.x, self.op.shape[3])

    @property
    def sweep(self) -> Sweep:
        return self.across.sweep(1 if self.interleaved else self.target.lanes)

    @property
    def sums(self) -> int:
        return self.tile * self.window.y.stride * self.window.x.stride

    @property
    def dy_rows(self) -> int:
        """The rows of dy that reach a tile."""
        return self.tile + len(self.down.reach) - 1

    def cycles_with(self, loads: float, instructions: float) -> float:
        """In all, from the loads that one output costs and the instructions that sum a tile."""
        batch, channels, _, width = self.op.shape
        if self.interleaved:
            tiles = self.target.vectors(channels) * self.across.count
        else:
            tiles = channels * self.target.vectors(self.across.count)
        ragged = self.op.accumulate and (channels if self.interleaved else width) % self.target.lanes
        rows = len(self.problem.inputs) * self.dy_rows + self.tile * self.window.y.stride
        streams = crowding_cycles(rows, width * (channels if self.interleaved else 1))
        each = loads * self.dy_rows * len(self.across.reach) * self.target.load_cycles + streams + TILE_CYCLES
        each += (instructions + self.sums) * self.target.fma_cycles + self.sums * self.target.store_cycles
        return batch * tiles * ceil_div(self.down.count, self.tile) * (each + OVERLAP_STALL * bool(ragged))

    def dimensions(self) -> dict[str, int]:
        sizes = {"TILE": self.tile, "TILE_H": self.tile * self.window.y.stride, "HOPS_H": self.down.count}
        sizes |= {"HOPS_W": self.across.count, "REACH_H": self.dy_rows, "REACH_W": len(self.across.reach)}
        sizes |= {"BACK_H": -self.down.reach.start, "BACK_W": -self.across.reach.start}
        return super().dimensions() | window_dimensions(self.window) | sizes

    def describe_tile(self) -> str:
        along = "channels" if self.interleaved else "rows"
        return f"{self.tile * self.window.y.stride} rows at a time, vectors along {along}"


class Gather(Tiled[Scatter], PlaneScatter):
    """For maxima: each cell asks the windows that cover it for its share."""

    algorithm = "gather"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Gather]:
        if isinstance(problem.op, Scatter) and (window := problem.op.window) and cls.dense(problem):
            gapless = all(axis.dilation == 1 for axis in window)
            if gapless and window.taps <= MOST_TAPS:
                yield from cls.tilings(problem)

    def estimate(self) -> float:
        return self.cycles_with(loads=2.5, instructions=1.8 * self.tile * self.window.taps)

    def describe(self) -> str:
        return f"compares each cell's index with those of the windows that cover it, {self.describe_tile()}"


class Spreading(Tiled[Spread]):
    """For averages: along the rows, and then down the columns."""

    algorithm = "spread"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Spreading]:
        small = isinstance(problem.op, Spread) and all(axis.kernel <= LONGEST_SPREAD for axis in problem.op.window)
        if small and cls.dense(problem):
            yield from cls.tilings(problem)

    @property
    def row_groups(self) -> int:
        return ceil_div(self.down.count, self.tile)

    @property
    def units(self) -> int:
        """Rows of tiles."""
        return self.row_groups * (self.op.shape[0] if self.interleaved else self.planes)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"ROW_GROUPS": self.row_groups}

    def estimate(self) -> float:
        y, x = self.window
        return self.cycles_with(loads=2, instructions=self.dy_rows * x.kernel + self.tile * y.kernel * x.stride)

    def describe(self) -> str:
        return f"spreads each gradient along its window's row, then down it, {self.describe_tile()}"


ALGORITHMS = [Gather, Spreading]
