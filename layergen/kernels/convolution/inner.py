"""Convolution as inner products, for groups with too few output channels to fill a vector.

Vectors run along the input channels. Each output has a vector of sums, whose lanes are added at the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layergen.common.text import counted
from layergen.kernels.base import Problem, Rows, Schedule, ceil_div, even_size
from layergen.kernels.convolution.common import FLOAT, RESIDENT_SHARE, ConvSchedule
from layergen.kernels.convolution.register_tile import RegisterTile
from layergen.ops import Conv

MOST_PIXELS, MOST_FILTERS = 8, 4  # in a tile; each pixel takes a general register
TILE_CYCLES, TAP_CYCLES, PIXEL_CYCLES = 30, 0.8, 6  # for a tile, for a tap of a pixel, and to finish a pixel
FOLDING_CYCLES = 3  # to add up a vector's lanes among others, in multiply-adds


@dataclass(frozen=True)
class Inner(ConvSchedule):
    mr: int  # pixels in a tile
    filters: int

    algorithm = "inner"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        if not (isinstance(problem.op, Conv) and problem.inputs[0].channels_last):
            return
        outline, target = cls(problem, 1, 1), problem.target
        narrow = outline.group_outputs < target.lanes <= 2 * outline.group_inputs
        if narrow and outline.epilogue.fits and outline.vectors <= outline.longest_sum:
            filters = even_size(outline.group_outputs, MOST_FILTERS)
            _, _, height, width = problem.outputs[0].shape
            most = min(MOST_PIXELS, target.isa.registers // 2 // filters)
            yield cls(problem, even_size((problem.band_rows or height) * width, most), filters)

    @property
    def vectors(self) -> int:
        return self.target.vectors(self.group_inputs)

    @property
    def panels(self) -> int:
        return self.op.groups * ceil_div(self.group_outputs, self.filters)

    @property
    def tile(self) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.filters)

    @property
    def chunked(self) -> bool:
        """Whether each tap is summed on its own, to keep the rounding error small."""
        return self.vectors * self.window.taps > self.longest_sum

    @property
    def units(self) -> int:
        return self.image.shape[0] * self.epilogue.result.shape[2]

    @property
    def rows(self) -> Rows:
        return Rows(1, self.window.y)

    @property
    def panel_floats(self) -> int:
        """A vector of biases, then the weights."""
        return self.target.lanes * (1 + self.window.taps * self.vectors * self.filters)

    @property
    def packed_bytes(self) -> int:
        """The panels come after a pixel of zeros, and whether all weights are finite."""
        return FLOAT * ((self.vectors + 1) * self.target.lanes + self.panels * self.panel_floats)

    def estimate(self) -> float:
        batch, _, height, width = self.epilogue.result.shape
        tile, room = self.tile, RESIDENT_SHARE * self.target.cpu.l1
        from_l2 = (
            tile.row_bytes * (self.packed_bytes > room) + self.mr * self.target.isa.vector_bytes // self.window.x.kernel
        )
        tap = self.vectors * tile.cycles(from_l2=from_l2) + TAP_CYCLES * self.mr + self.chunked * tile.sums
        finishing = FOLDING_CYCLES * tile.sums * self.target.fma_cycles + self.mr * (
            PIXEL_CYCLES + self.epilogue.cycles
        )
        taps = min(self.window.y.kernel, self.image.shape[2] + 1) * self.window.x.kernel
        tiles = batch * ceil_div(height * width, self.mr)
        return self.with_weight_traffic(
            tiles * self.panels * (taps * tap + finishing + TILE_CYCLES), tiles, self.packed_bytes
        )

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {
            "TILE": self.mr,
            "FILTERS": self.filters,
            "VECTORS": self.vectors,
            "PANELS": self.panels,
            "GROUP_PANELS": self.panels // self.op.groups,
            "PANEL_FLOATS": self.panel_floats,
        }

    def describe(self) -> str:
        tile = f"{counted(self.mr, 'pixel')} by {counted(self.filters, 'filter')}"
        return f"inner products along the input channels, tiles of {tile}"


ALGORITHMS = [Inner]
