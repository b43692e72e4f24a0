"""Convolution one tap at a time, for windows that lie largely in the padding.

Each tap is a 1x1 convolution on the rectangle of outputs for which it meets the image. No other product is computed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from layergen.kernels.base import Problem, Schedule, ceil_div, even_size
from layergen.kernels.convolution.common import (
    FLOAT,
    ConvSchedule,
    Panel,
    cut_panels,
)
from layergen.kernels.convolution.register_tile import RegisterTile
from layergen.ops import Conv

MOST_PIXELS = 9  # in a tile; each takes a general register
SUMS_SHARE = 1 / 4  # of L2, for a block's sums
CALL_CYCLES, PIXEL_CYCLES = 30, 6  # to start a tap or a tile, and to find one of its pixels


@dataclass(frozen=True)
class Tapwise(ConvSchedule):
    mr: int  # pixels in a tile
    vectors: int
    block: int  # output rows in a unit

    algorithm = "tapwise"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        if not isinstance(problem.op, Conv) or not problem.op.window.padded or problem.band_rows:
            return
        outline = cls(problem, 1, 1, 1)
        if not (problem.inputs[0].channels_last and outline.epilogue.fits):
            return
        _, _, height, width = problem.typical.outputs[0].shape
        for tile in RegisterTile.largest(problem.target, problem.target.vectors(outline.group_outputs)):
            rows = max(1, int(SUMS_SHARE * problem.target.cpu.l2) // (width * tile.row_bytes))
            for block in {even_size(height, rows), even_size(height, min(rows, ceil_div(height, problem.threads)))}:
                yield replace(outline, mr=min(tile.mr, MOST_PIXELS), vectors=tile.vectors, block=block)

    def tile(self, panel: Panel) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.target.vectors(panel.width))

    @cached_property
    def panels(self) -> list[Panel]:
        return cut_panels(self.group_outputs, self.vectors * self.target.lanes, self.target.lanes)

    @property
    def group_panels(self) -> int:
        return sum(panel.count for panel in self.panels)

    @property
    def blocks(self) -> int:
        batch, _, height, _ = self.problem.outputs[0].shape
        return batch * ceil_div(height, self.block)

    @property
    def units(self) -> int:
        return self.op.groups * self.group_panels * self.blocks

    @property
    def shares_channels(self) -> bool:
        return self.problem.threads > 1 and self.units != self.blocks

    @property
    def chunk(self) -> int:
        return even_size(self.group_inputs, self.longest_sum)

    @property
    def depth(self) -> int:
        """The rows of a packed panel: the bias, then for each tap its channels and its product with the padding."""
        return 1 + self.window.taps * (self.group_inputs + 1)

    @property
    def group_floats(self) -> int:
        return self.depth * sum(panel.count * panel.width for panel in self.panels)

    @property
    def packed_bytes(self) -> int:
        return FLOAT * (self.op.groups * self.group_floats)

    @cached_property
    def _reach(self) -> list[list[int]]:
        """Down and across: for each tap that meets the image, the number of outputs for which it does."""
        sides = zip(self.window, self.problem.inputs[0].shape[2:], self.problem.outputs[0].shape[2:])
        return [[met.stop - met.start for _, met, _ in axis.overlaps(size, outputs)] for axis, size, outputs in sides]

    @property
    def streamed_bytes(self) -> int:
        rows, columns = self._reach
        return self.packed_bytes * len(rows) * len(columns) // self.window.taps

    @property
    def scratch_bytes(self) -> int:
        return FLOAT * ((self.block * self.problem.outputs[0].shape[3] + self.mr) * self.panels[0].width)

    def estimate(self) -> float:
        result, (rows, columns) = self.problem.outputs[0], self._reach
        passes = self.blocks * len(rows) * len(columns)
        tiles = result.shape[0] * sum(rows) * sum(columns) / self.mr + passes / 2
        adding = self.target.load_cycles + self.target.store_cycles
        cycles = self.target.vectors(result.size) * (2 * self.target.store_cycles + self.epilogue.cycles)
        for panel in self.panels:
            tile = self.tile(panel)
            sums = self.group_inputs * tile.cycles(from_l2=tile.row_bytes + 2 * FLOAT * self.mr)
            each = sums + self.mr * PIXEL_CYCLES + tile.sums * adding + CALL_CYCLES
            cycles += self.op.groups * panel.count * (tiles * each + self.blocks * self.window.taps * CALL_CYCLES)
        return cycles + self.streamed_bytes / self.cold_rate

    def dimensions(self) -> dict[str, int]:
        return {
            **super().dimensions(),
            "GROUP_PANELS": self.group_panels,
            "GROUP_FLOATS": self.group_floats,
            "PANEL_C": self.panels[0].width,
            "PANEL_FLOATS": self.depth * self.panels[0].width,
            "CHUNK": self.chunk,
            "PIXELS": self.mr,
            "BLOCK": self.block,
            "BLOCKS": self.blocks,
            "IMAGE_BLOCKS": ceil_div(self.problem.outputs[0].shape[2], self.block),
        }

    def describe(self) -> str:
        tile = f"{self.mr} pixels by {self.panels[0].channels} channels"
        return f"a tap at a time, tiles of {tile}, blocks of {self.block} rows"


ALGORITHMS = [Tapwise]
