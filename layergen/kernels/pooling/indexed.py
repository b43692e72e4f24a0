"""Max pooling that also says which cell won."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import lesser
from layergen.kernels.base import Problem, ceil_div, even_size, image_dimensions
from layergen.kernels.moves import loading_cycles
from layergen.kernels.nest import even_tile
from layergen.kernels.pooling.windowed import MOST_UNROLLED, TILE_CYCLES, Sweep, Windowed, always_meets, crowding_cycles
from layergen.ops import MaxPool

MOST_INPUT_ROWS = 48  # of a tile; their winners are on the stack
WIDEST_WINDOW, MOST_HELD_TAPS = 32, 25  # for a tile, and for one whose winners stay in registers
CHALLENGE = 3  # instructions: a comparison and two selections
MASKED_TAP_CYCLES, WINDOW_CYCLES = 6, 10  # to find a tap's lanes inside the row, and a window's taps inside the image


@dataclass(frozen=True)
class Indexed(Windowed[MaxPool]):
    dtypes = (DType.FLOAT32, DType.INT32)

    along_rows: bool  # where the lanes lie, if not across channels

    @staticmethod
    def directions(problem: Problem[Any]) -> Iterator[bool]:
        if isinstance(problem.op, MaxPool) and problem.op.indices and not problem.band_rows:
            views = problem.inputs + problem.outputs
            yield from (rows for rows in (False, True) if all(view.runs_along(3 if rows else 1) for view in views))

    def dimensions(self) -> dict[str, int]:
        plane = self.image.shape[2] * self.image.shape[3]
        return super().dimensions() | image_dimensions("INDEX", self.problem.outputs[1]) | {"PLANE": plane}

    def describe(self) -> str:
        return f"with indices, vectors {'along rows' if self.along_rows else 'across channels'}"


@dataclass(frozen=True)
class IndexedPool(Indexed):
    """Scans each window in order, for `tile` channels at once. It takes any window."""

    tile: int

    algorithm = "indexed_pool"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[IndexedPool]:
        for along_rows in cls.directions(problem):
            lanes, most = 1 if along_rows else problem.target.lanes, problem.target.isa.registers // 4
            yield cls(problem, along_rows, even_tile(problem.inputs[0].shape[1], most, lanes))

    @property
    def running(self) -> int:
        """The vectors in a tile."""
        return self.tile if self.along_rows else self.tile // self.target.lanes

    @property
    def tiles(self) -> int:
        return ceil_div(self.image.shape[1], self.tile)

    @property
    def units(self) -> int:
        return self.result.shape[0] * self.row_groups * (self.tiles if self.along_rows else 1)

    def estimate(self) -> float:
        target, (batch, _, height, width) = self.target, self.result.shape
        places = batch * height * (target.vectors(width) if self.along_rows else width) * self.tiles
        step = self.window.x.stride if self.along_rows else 1
        each = max(loading_cycles(target, step), CHALLENGE * target.fma_cycles)
        tap = max(target.cpu.fma_latency, self.running * each) + (MASKED_TAP_CYCLES if self.along_rows else 1)
        return places * (self.window.taps * tap + TILE_CYCLES * self.running + WINDOW_CYCLES)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"TILE": self.tile, "TILES": self.tiles, "VECTORS": self.running}

    def describe(self) -> str:
        return f"{super().describe()}, {self.tile} channels"


@dataclass(frozen=True)
class IndexedStrips(Indexed):
    """A tile is `height` windows, one above the other, which share the winners of their rows."""

    height: int

    algorithm = "indexed_strips"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[IndexedStrips]:
        for along_rows in cls.directions(problem):
            window, outputs = problem.op.window, problem.outputs[0].shape[2]
            if window.x.kernel <= WIDEST_WINDOW and all(map(always_meets, window, problem.inputs[0].shape[2:])):
                heights = sorted({even_size(outputs, most) for most in (1, 2, 3, 4, 6, 8, 12, 16, 32)})
                tiles = (cls(problem, along_rows, height) for height in heights)
                yield from (tile for tile in tiles if tile.input_rows <= MOST_INPUT_ROWS)

    @property
    def input_rows(self) -> int:
        return (self.height - 1) * self.window.y.stride + self.window.y.kernel

    @property
    def in_registers(self) -> bool:
        """Whether the tile is unrolled, so that the winners of a window's rows need not be stored."""
        return self.input_rows <= MOST_UNROLLED and self.window.taps <= MOST_HELD_TAPS

    @property
    def sweep(self) -> Sweep:
        """Inner outputs have all that they load inside the image."""
        axis, width = self.window.x, self.result.shape[3]
        loaded = axis.kernel + axis.kernel % 2 * (axis.stride == 2)  # the taps, in pairs
        last = (self.image.shape[3] + axis.before - loaded) // axis.stride
        return Sweep(width, self.target.lanes, ceil_div(axis.before, axis.stride), lesser(width, last + 1))

    @property
    def units(self) -> int:
        return self.result.shape[0] * self.row_groups * (self.result.shape[1] if self.along_rows else 1)

    def estimate(self) -> float:
        target, (y, x), (_, channels, _, width) = self.target, self.window, self.result.shape
        tiles = target.vectors(width) if self.along_rows else width * target.vectors(channels)
        unrolled = 0.8 * CHALLENGE * target.fma_cycles  # a row's first tap needs no challenge
        tap = max(loading_cycles(target, x.stride if self.along_rows and x.stride > 2 else 1), unrolled)
        row = x.kernel * tap + 2 * target.store_cycles * (not self.in_registers)
        output = (2 * y.kernel + CHALLENGE) * target.fma_cycles
        streams = crowding_cycles(self.input_rows + 2 * self.height, width * (1 if self.along_rows else channels)) / 2
        return self.units * tiles * (self.input_rows * row + self.height * output + streams + TILE_CYCLES)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"REACH_H": self.input_rows}

    def describe(self) -> str:
        return f"{super().describe()}, by rows and then columns, {self.height} rows at a time"


ALGORITHMS = (IndexedPool, IndexedStrips)
