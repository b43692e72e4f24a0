"""Winograd convolution with its products in 16 bits. A row is one tile's channels at one point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, product
from typing import Any

from layergen.kernels.base import LINE_FLOATS, Problem, Schedule, ceil_div, odd_lines, round_up
from layergen.kernels.convolution.common import FLOAT, RESIDENT_SHARE, Panel, epilogue_of
from layergen.kernels.convolution.int16 import MOST_ROWS, Int16Sums
from layergen.kernels.convolution.register_tile import INT16, RegisterTile
from layergen.kernels.convolution.toom_cook import output_sizes
from layergen.kernels.convolution.winograd import POINT_CYCLES, TILINGS_KEPT, Winograd
from layergen.ops import Conv

NOISE_LIMIT = 14  # what a window must reach to bear a tile's error grows as its square
MEASURING_CYCLES = 4  # for a pixel of a patch, beside its vectors
CALL_CYCLES = 10


@dataclass(frozen=True)
class Int16Winograd(Winograd):
    paired: bool = False

    precisions = ("16bit",)

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        op = problem.op
        if not (isinstance(op, Conv) and op.groups == 1 < op.window.taps and problem.inputs[0].channels_last):
            return
        if epilogue_of(problem, 1).fits and all(axis.stride == 1 for axis in op.window):
            yield from cls(problem, 1, 1, 1, 1, 1, 1).settings_from(cls._all_schedules)

    def _all_schedules(self) -> Iterator[Winograd]:
        sizes = product(*(output_sizes(axis.kernel) for axis in self.window))
        outlines = [replace(self, height=height, width=width) for height, width in sizes]
        kept = sorted((outline for outline in outlines if outline.accurate), key=Winograd._rough_cycles)[:TILINGS_KEPT]
        for sums in Int16Sums.forms(self.target, self.in_channels):
            for outline in kept:
                yield from replace(outline, paired=sums.paired)._schedules()

    @cached_property
    def sums(self) -> Int16Sums:
        return Int16Sums(self.target, self.group_inputs, self.paired)

    @property
    def words(self) -> tuple[str, ...]:
        return *super().words, *INT16.words

    @property
    def accurate(self) -> bool:
        return self.noise <= NOISE_LIMIT and self.points <= MOST_ROWS

    @property
    def chunk(self) -> int:
        return self.group_inputs

    def tile(self, panel: Panel) -> RegisterTile:
        return replace(super().tile(panel), dot=INT16)

    def _largest_tiles(self) -> Iterator[RegisterTile]:
        return self.sums.largest_tiles(self.group_vectors)

    @property
    def row_floats(self) -> int:
        return self.sums.pitch

    @cached_property
    def _scratch_cuts(self) -> list[int]:
        """Where these end: scaled inputs, products, levels, cross sums, and one tile's unscaled points."""
        scales = self.block * round_up(self.points, LINE_FLOATS)
        inputs, products = self.points * self.input_pitch, self.points * self.product_pitch
        return list(accumulate((inputs, products, scales, scales, self.points * odd_lines(self.depth))))

    @cached_property
    def transformed_bytes(self) -> int:
        return FLOAT * self.slots * self.sums.panel_rows * self.points

    @property
    def ahead(self) -> int:
        row_floats = ceil_div(self.panels[0].width * self.sums.panel_rows, self.sums.steps)
        return self.prefetch_step(row_floats, self.block // self.mr)

    @property
    def _transform_cycles(self) -> tuple[float, float]:
        inward, outward = super()._transform_cycles
        return inward + self.points * (self.sums.scaling_cycles + MEASURING_CYCLES), outward

    @property
    def _point_cycles(self) -> float:
        cycles = 0.0
        for panel in self.panels:
            tile = self.tile(panel)
            resident = self.sums.panel_rows * tile.row_bytes < RESIDENT_SHARE * self.target.cpu.l1
            from_l2 = tile.row_bytes // (self.block // self.mr if resident else 1) + FLOAT * self.mr
            cycles += panel.count * (self.sums.cycles(tile, from_l2) + CALL_CYCLES + POINT_CYCLES)
        return cycles

    def dimensions(self) -> dict[str, int]:
        return {
            **super().dimensions(),
            **self.sums.dimensions(),
            **dict(zip(("PRODUCTS", "LEVELS", "CROSSES", "UNSCALED"), self._scratch_cuts)),
            "PANEL_ROWS": self.sums.panel_rows * self.points,
            "LEVEL_PITCH": round_up(self.points, LINE_FLOATS),
            "UNSCALED_PITCH": odd_lines(self.depth),
        }

    def describe(self) -> str:
        return f"{super().describe()}, {self.sums.describe()}"


ALGORITHMS = [Int16Winograd]
