"""Winograd's F(4, 3) for bytes, in 16-bit integers with no rounding at all.

On the points 0, ±1 and ±2 both transforms can be whole, and their results fit in 16 bits, even when added for pairing.
The output transform then gives 576 times the sum, modulo 2^32. Nine has an inverse there, which leaves 64 times it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from layergen.common.text import counted
from layergen.kernels.base import LINE_FLOATS, Problem, Rows, Schedule, ceil_div, even_size, odd_lines, round_up
from layergen.kernels.convolution.common import FLOAT, RESIDENT_SHARE, Panel, busiest_part, cut_panels, useful_parts
from layergen.kernels.convolution.int16 import Int16Sums
from layergen.kernels.convolution.register_tile import INT16, RegisterTile
from layergen.kernels.integer.common import BYTE_VECTORS, IntegerSchedule

SIDE, POINTS = 4, 36  # of a patch of outputs, and of its transform
BLOCK_TILES = 1, 2, 4, 8
BLOCK_SHARES = 3 / 4, 3  # of L2, for a block's transforms: at best, and where weights are larger still
INPUT_CYCLES, OUTPUT_CYCLES, CROSS_CYCLES = 150, 110, 3  # for a vector of a patch, or a row; in multiply-adds
CROWDING = 1.5  # a second pass finds the weights as if they were this much larger, measured on VGG
TILE_CYCLES, BLOCK_CYCLES = 8, 200


@dataclass(frozen=True)
class IntegerWinograd(IntegerSchedule):
    paired: bool
    mr: int  # patches in a register tile
    vectors: int
    block: int  # patches that share one pass over the weights
    parts: int  # how many ways the output channels are shared among threads

    algorithm = "integer_winograd"
    family = "winograd"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        outline = cls(problem, False, 1, 1, 1, 1)
        square = all((axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) for axis in outline.window)
        if square and outline.in_bytes and outline.op.groups == 1 and outline.op.small_sums:
            yield from outline.settings_from(cls._schedules)

    def _schedules(self) -> Iterator[IntegerWinograd]:
        problem, across = self.problem, self.target.vectors(self.group_outputs)
        rows = ceil_div(problem.band_rows or self.epilogue.result.shape[2], SIDE)
        most = BLOCK_SHARES[self.packed_bytes > self.target.cpu.l3 / 4] * self.target.cpu.l2
        for sums in Int16Sums.forms(self.target, self.sums.terms):
            for tile in sums.largest_tiles(min(BYTE_VECTORS, across)):
                tiled = replace(self, paired=sums.paired, vectors=tile.vectors)
                for parts in useful_parts(problem.threads, tiled.all_panels):
                    patches = ceil_div(rows, ceil_div(problem.threads, parts * self.image.shape[0])) * self.row_patches
                    for block in {even_size(patches, tiles * tile.mr) for tiles in BLOCK_TILES}:
                        mr = even_size(block, tile.mr)
                        schedule = replace(tiled, mr=mr, block=round_up(block, mr), parts=parts)
                        if block == mr or schedule.transformed_bytes < most:
                            yield schedule

    @cached_property
    def sums(self) -> Int16Sums:
        return Int16Sums(self.target, round_up(self.group_inputs, 4), self.paired)

    @property
    def words(self) -> tuple[str, ...]:
        return INT16.words

    @cached_property
    def panels(self) -> list[Panel]:
        return cut_panels(self.group_outputs, self.vectors * self.target.lanes, self.target.lanes)

    @property
    def all_panels(self) -> int:
        return sum(panel.count for panel in self.panels)

    def tile(self, panel: Panel) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.target.vectors(panel.width), INT16)

    @property
    def row_patches(self) -> int:
        return ceil_div(self.epilogue.result.shape[3], SIDE)

    @property
    def row_groups(self) -> int:
        return ceil_div(self.epilogue.result.shape[2], SIDE)

    @property
    def units(self) -> int:
        return self.parts * self.image.shape[0] * self.row_groups

    @property
    def rows(self) -> Rows | None:
        return Rows(SIDE, self.window.y) if self.parts == 1 else None

    @property
    def preferred_rows(self) -> int:
        return SIDE * ceil_div(self.block, self.row_patches)

    @property
    def pitch(self) -> int:
        """Of a point's rows, in pairs of channels."""
        words = round_up(self.sums.terms // 2, self.target.lanes)
        return odd_lines(words) if words % 128 == 0 else words

    @cached_property
    def _scratch_cuts(self) -> list[int]:
        """Where these end: transformed patches, their cross sums, and one panel's products."""
        crosses = round_up(self.block * (POINTS + self.target.lanes), LINE_FLOATS)
        products = round_up(self.block * (POINTS + 1) * self.panels[0].width, LINE_FLOATS)
        return list(accumulate((POINTS * odd_lines(self.block * self.pitch), crosses, products)))

    @property
    def transformed_bytes(self) -> int:
        return FLOAT * self._scratch_cuts[-1]

    @property
    def scratch_bytes(self) -> int:
        return self.transformed_bytes + self.staged_pitch(1)

    @property
    def packed_bytes(self) -> int:
        return self.factor_bytes + FLOAT * POINTS * self.sums.panel_rows * sum(p.count * p.width for p in self.panels)

    @property
    def ahead(self) -> int:
        return self.prefetch_step((1 + self.paired) * self.panels[0].width, self.block // self.mr)

    def estimate(self) -> float:
        target, sums, room = self.target, self.sums, RESIDENT_SHARE * self.target.cpu.l1
        sharers = min(self.row_groups, ceil_div(self.problem.threads, self.parts * self.image.shape[0]))
        run_rows = ceil_div(self.problem.band_rows, SIDE) or ceil_div(self.row_groups, sharers)
        runs, run = self.image.shape[0] * self.row_groups / run_rows, run_rows * self.row_patches
        blocks, cycles = runs * ceil_div(run, self.block), 0.0
        for panel in self.panels:
            tile = self.tile(panel)
            uses = self.block // self.mr if sums.panel_rows * tile.row_bytes < room else 1
            from_l2 = tile.row_bytes // uses + FLOAT * self.mr * (self.transformed_bytes > room)
            products = runs * ceil_div(run, self.mr) * POINTS * (sums.cycles(tile, from_l2) + TILE_CYCLES)
            outputs = runs * run * tile.vectors * (OUTPUT_CYCLES * target.fma_cycles + SIDE**2 * self.finishing_cycles)
            cycles += panel.count * (products + outputs + blocks * BLOCK_CYCLES)
        inputs = INPUT_CYCLES * target.vectors(sums.terms // 2) + self.paired * POINTS * CROSS_CYCLES
        cycles = (
            cycles * busiest_part(self.all_panels, self.parts) + self.parts * runs * run * inputs * target.fma_cycles
        )
        return self.with_weight_traffic(
            cycles, round(blocks), CROWDING * self.packed_bytes / self.parts + self.transformed_bytes
        )

    def dimensions(self) -> dict[str, int]:
        return {
            **super().dimensions(),
            **self.sums.dimensions(),
            **dict(zip(("CROSSES", "PRODUCTS", "PADDING"), self._scratch_cuts)),
            "HALF": self.sums.steps,
            "PITCH": self.pitch,
            "POINT_PITCH": odd_lines(self.block * self.pitch),
            "POINTS": POINTS,
            "TILE": self.mr,
            "BLOCK": self.block,
            "ROW_PATCHES": self.row_patches,
            "ROW_GROUPS": self.row_groups,
            "PARTS": self.parts,
            "PANELS": self.all_panels,
            "PANEL_C": self.panels[0].width,
            "AHEAD": self.ahead,
        }

    def describe(self) -> str:
        text = f"exact Winograd F(4x4, 3x3), {self.sums.describe()}, tiles of {self.mr} patches"
        text += f" by {counted(self.panels[0].channels, 'channel')}, blocks of {self.block}"
        return text + (f", channels in {self.parts} parts" if self.parts > 1 else "")


ALGORITHMS = [IntegerWinograd]
