"""Depthwise convolution of bytes. Four rows are woven together, so that one dot product takes in four taps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layergen.common.sizes import typical
from layergen.common.text import counted
from layergen.kernels.base import Problem, Rows, Schedule, ceil_div, even_size
from layergen.kernels.convolution.common import FLOAT, Panel, cut_panels, window_title
from layergen.kernels.convolution.register_tile import BYTES, RegisterTile
from layergen.kernels.integer.common import BYTE_VECTORS, IntegerSchedule

QUAD = BYTES.terms  # rows
MOST_COLUMNS = 16  # of a kernel, as far as the C's UNROLL goes
WEAVING_CYCLES = 8  # for one pixel of a quad, in multiply-adds
SWEEP_CYCLES, TILE_CYCLES = 30, 6


@dataclass(frozen=True)
class IntegerDepthwise(IntegerSchedule):
    mr: int  # pixels in a tile
    vectors: int
    parts: int  # how many ways the channels are shared among threads

    algorithm = "integer_depthwise"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        outline, target = cls(problem, 1, 1, 1), problem.target
        narrow = outline.group_inputs == outline.group_outputs == 1
        if not (narrow and outline.in_bytes and outline.window.x.kernel <= MOST_COLUMNS):
            return
        _, channels, _, width = problem.outputs[0].shape
        vectors = min(BYTE_VECTORS, target.vectors(channels))
        most = min(2 * QUAD, (target.isa.registers - QUAD) // vectors)
        for parts in {1, min(problem.threads, ceil_div(target.vectors(channels), vectors))}:
            yield cls(problem, even_size(width, most), vectors, parts)

    @property
    def title(self) -> str:
        return window_title("depthwise", self.window)

    @property
    def words(self) -> tuple[str, ...]:
        return BYTES.words

    @property
    def quads(self) -> int:
        return ceil_div(self.window.y.kernel, QUAD)

    @property
    def height(self) -> int:
        """The output rows whose windows lie within the same quads."""
        y = self.window.y
        return (
            1
            if y.dilation > 1
            else min(typical(self.epilogue.result.shape[2]), (QUAD * self.quads - y.kernel) // y.stride + 1)
        )

    @property
    def panels(self) -> list[Panel]:
        return cut_panels(self.image.shape[1], self.vectors * self.target.lanes, self.target.lanes)

    @property
    def all_panels(self) -> int:
        return sum(panel.count for panel in self.panels)

    @property
    def row_groups(self) -> int:
        return ceil_div(self.epilogue.result.shape[2], self.height)

    @property
    def units(self) -> int:
        return self.parts * self.image.shape[0] * self.row_groups

    @property
    def rows(self) -> Rows | None:
        return Rows(self.height, self.window.y) if self.parts == 1 else None

    @property
    def preferred_rows(self) -> int:
        return self.height

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.epilogue.result.shape[3], self.mr)

    @property
    def woven_width(self) -> int:
        return (self.row_tiles * self.mr - 1) * self.window.x.stride + self.window.x.extent

    @property
    def scratch_bytes(self) -> int:
        return FLOAT * self.quads * self.woven_width * self.panels[0].width

    @property
    def steps(self) -> int:
        return self.quads * self.window.x.kernel

    @property
    def packed_bytes(self) -> int:
        return self.factor_bytes + FLOAT * self.height * self.steps * sum(p.count * p.width for p in self.panels)

    def estimate(self) -> float:
        (batch, _, height, _), target, cycles = self.epilogue.result.shape, self.target, 0.0
        for panel in self.panels:
            tile = RegisterTile(target, self.mr, target.vectors(panel.width), BYTES)
            each = tile.sums * (self.steps * target.int16_cycles + self.finishing_cycles) + TILE_CYCLES
            weaving = self.quads * self.image.shape[3] * WEAVING_CYCLES * target.fma_cycles + SWEEP_CYCLES
            cycles += batch * panel.count * (height * self.row_tiles * each + self.row_groups * weaving)
        return self.with_weight_traffic(cycles, 1, self.packed_bytes)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {
            "TILE": self.mr,
            "UNIT_H": self.height,
            "ROW_GROUPS": self.row_groups,
            "QUADS": self.quads,
            "WOVEN_W": self.woven_width,
            "PARTS": self.parts,
            "PANELS": self.all_panels,
            "PANEL_C": self.panels[0].width,
            "STEPS": self.steps,
        }

    def describe(self) -> str:
        text = f"exact products of bytes from four rows at once, tiles of {counted(self.mr, 'pixel')}"
        text += f" by {counted(self.panels[0].channels, 'channel')}"
        return text + (f", channels in {self.parts} parts" if self.parts > 1 else "")


ALGORITHMS = [IntegerDepthwise]
