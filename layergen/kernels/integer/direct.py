"""Integer convolution of any geometry. A tile's pixels follow one another across the ends of rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from layergen.common.limits import MAX_SCRATCH_BYTES
from layergen.common.sizes import typical
from layergen.common.text import counted
from layergen.kernels.base import LINE_BYTES, Problem, Rows, Schedule, ceil_div, even_size, round_up
from layergen.kernels.convolution.common import (
    FLOAT,
    RESIDENT_SHARE,
    Epilogue,
    Panel,
    busiest_part,
    cut_panels,
    epilogue_of,
    in_one_row,
    useful_parts,
)
from layergen.kernels.convolution.register_tile import BYTES, INT16, Dot, RegisterTile
from layergen.kernels.integer.common import BYTE_VECTORS, IntegerSchedule
from layergen.kernels.view import View
from layergen.ops import Window

MOST_PIXELS = 8  # in a tile; each has its address in a general register
UNIT_SHARES = 1 / 2, 1 / 3  # of L1 and of L2, for a unit's input and output
UNIT_CYCLES, TILE_CYCLES, RUN_CYCLES, LOCATING_CYCLES = 40, 14, 1, 2
UNFUSED_BYTES = 2.6  # how much longer a dot product of bytes takes without an instruction for it


@dataclass(frozen=True)
class IntegerDirect(IntegerSchedule):
    widened: bool  # whether it multiplies 16-bit integers
    mr: int  # pixels in a tile
    vectors: int
    height: int  # output rows in a unit
    parts: int  # how many ways the output channels are shared among threads

    algorithm = "integer_direct"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        outline = cls(problem, False, 1, 1, 1, 1)
        if not in_one_row((outline.epilogue.result, *outline.epilogue.extras), across_images=False):
            return
        if outline.in_bytes:
            yield from outline.settings_from(cls._schedules)
        if not (outline.in_bytes and problem.target.cpu.byte_dot):
            yield from replace(outline, widened=True).settings_from(cls._schedules)

    def _schedules(self) -> Iterator[IntegerDirect]:
        _, _, height, width = self.epilogue.result.shape
        most_vectors = min(BYTE_VECTORS, self.target.vectors(self.bundle_outputs))
        for tile in RegisterTile.largest(self.target, most_vectors, self.dot):
            most = min(MOST_PIXELS, tile.mr, (self.target.isa.registers - 2) // tile.vectors - 1)
            tiled = replace(self, vectors=tile.vectors)
            for parts in useful_parts(self.problem.threads, tiled.all_panels):
                for rows in self._heights(self.problem.band_rows or height, parts, most if width == 1 else 1):
                    yield replace(tiled, mr=even_size(rows * width, most), height=rows, parts=parts)

    def _heights(self, rows: int, parts: int, multiple: int) -> set[int]:
        """Those that keep a unit in L1 and in L2, and that the threads can share evenly."""
        image, result, cpu = self.image, self.epilogue.result, self.target.cpu
        row_bytes = (
            image.bytes // image.shape[2] * self.window.y.stride + result.bytes // result.shape[2]
        ) // image.shape[0]
        sharers = ceil_div(self.problem.threads, parts * image.shape[0])
        limits = (max(1, int(share * size) // row_bytes) for share, size in zip(UNIT_SHARES, (cpu.l1, cpu.l2)))
        sizes = (ceil_div(rows, round_up(ceil_div(rows, limit), sharers)) for limit in limits)
        return {min(rows, round_up(size, multiple)) for size in sizes}

    @cached_property
    def _operands(self) -> tuple[View, Epilogue]:
        """A 1x1 convolution's pixels stand in one column, so that a unit may have any number of them."""
        image, epilogue = self.problem.inputs[0], epilogue_of(self.problem, 1)
        if self.window == Window() and not self.problem.band_rows:
            for across_images in True, False:
                if rows := in_one_row((image, epilogue.result, *epilogue.extras), across_images):
                    image, result, *extras = (view.transposed((0, 1, 3, 2)) for view in rows)
                    return image, replace(epilogue, result=result, extras=tuple(extras))
        return image, epilogue

    @property
    def image(self) -> View:
        return self._operands[0]

    @cached_property
    def epilogue(self) -> Epilogue:
        return self._operands[1]

    @property
    def dot(self) -> Dot:
        return INT16 if self.widened else BYTES

    @property
    def words(self) -> tuple[str, ...]:
        return self.dot.words

    @cached_property
    def bundle(self) -> int:
        """How many narrow groups are taken as one, with zeros for weights between them, so as to fill a vector."""
        groups = self.op.groups
        return max(n for n in range(1, max(1, self.target.lanes // self.group_outputs) + 1) if groups % n == 0)

    @property
    def bundle_outputs(self) -> int:
        return self.bundle * self.group_outputs

    @property
    def bundles(self) -> int:
        return self.op.groups // self.bundle

    @cached_property
    def panels(self) -> list[Panel]:
        return cut_panels(self.bundle_outputs, self.vectors * self.target.lanes, self.target.lanes)

    @property
    def all_panels(self) -> int:
        return self.bundles * sum(panel.count for panel in self.panels)

    def tile(self, panel: Panel) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.target.vectors(panel.width), self.dot)

    @cached_property
    def staged(self) -> bool:
        """Whether a unit's rows are copied: to pad them, to widen them, or so that a run may end within a word."""
        ragged = self.bundle * self.group_inputs % self.dot.terms
        return bool(self.window.padded or ragged or self.image.dtype != self.dot.operand)

    @property
    def run_columns(self) -> int:
        """How many of a window's columns lie side by side, and make one run of terms."""
        dense = self.staged or self.image.strides[3] == self.image.shape[1]
        return self.window.x.kernel if dense and self.bundles == self.window.x.dilation == 1 else 1

    @property
    def run_steps(self) -> int:
        return ceil_div(self.run_columns * self.bundle * self.group_inputs, self.dot.terms)

    @property
    def steps(self) -> int:
        return self.window.taps // self.run_columns * self.run_steps

    @property
    def unit_rows(self) -> int:
        return self.height if self.problem.band_rows else self.rows_like(self.height)

    @property
    def unit_pixels(self) -> int:
        return self.unit_rows * self.epilogue.result.shape[3]

    @property
    def staged_width(self) -> int:
        return (self.epilogue.result.shape[3] - 1) * self.window.x.stride + self.window.x.extent

    @property
    def source_strides(self) -> tuple[int, int]:
        """Between the rows and between the pixels that tiles read."""
        if self.staged:
            return self.staged_pitch(self.staged_width, self.dot.operand), self.image.shape[1]
        return self.image.strides[2], self.image.strides[3]

    @cached_property
    def window_step(self) -> int | None:
        """The distance between one pixel's window and the next, if it is always the same."""
        (row, pixel), (y, x), width = self.source_strides, self.window, self.epilogue.result.shape[3]
        if width == 1:
            return row * y.stride
        return pixel * x.stride if self.unit_rows == 1 or row * y.stride == width * pixel * x.stride else None

    @property
    def offset_bytes(self) -> int:
        return round_up(FLOAT * self.unit_pixels, LINE_BYTES) if self.window_step is None else 0

    @property
    def input_rows(self) -> int:
        return (self.unit_rows - 1) * self.window.y.stride + self.window.y.extent

    @property
    def scratch_bytes(self) -> int:
        return self.offset_bytes + self.staged * self.input_rows * self.source_strides[0] * self.dot.operand.size

    @property
    def limits(self) -> list[tuple[str, int, int]]:
        return [("the number of elements in a few rows", self.input_rows * self.source_strides[0], MAX_SCRATCH_BYTES)]

    @property
    def bundle_words(self) -> int:
        return self.steps * sum(panel.count * panel.width for panel in self.panels)

    @property
    def packed_bytes(self) -> int:
        return self.factor_bytes + FLOAT * self.bundles * self.bundle_words

    @property
    def row_groups(self) -> int:
        return ceil_div(self.epilogue.result.shape[2], self.unit_rows)

    @property
    def units(self) -> int:
        return self.parts * self.image.shape[0] * self.row_groups

    @property
    def rows(self) -> Rows | None:
        return Rows(self.height, self.window.y) if self.problem.band_rows else None

    @property
    def unit_tiles(self) -> int:
        return ceil_div(self.unit_pixels, self.mr)

    @property
    def ahead(self) -> int:
        return self.prefetch_step(self.panels[0].width, typical(self.unit_tiles))

    def estimate(self) -> float:
        batch, _, height, width = self.epilogue.result.shape
        units, room = self.units // self.parts, RESIDENT_SHARE * self.target.cpu.l1
        tiles = batch * (height // self.height * self.unit_tiles + ceil_div(height % self.height * width, self.mr))
        if self.units <= self.problem.threads:  # all wait for the largest
            tiles = units * self.unit_tiles
        row_bytes = self.image.shape[1] * self.image.shape[3] * self.dot.operand.size
        slowness = 1 if self.widened or self.target.cpu.byte_dot else UNFUSED_BYTES
        cycles = 0.0
        for panel in self.panels:
            tile = self.tile(panel)
            uses = self.unit_tiles if self.steps * tile.row_bytes < room else 1
            from_l2 = tile.row_bytes // uses * (self.packed_bytes > room)
            from_l2 += FLOAT * self.mr * (self.input_rows * row_bytes > room) // self.window.x.kernel
            sums = self.steps * (slowness * tile.cycles(from_l2=from_l2) + RUN_CYCLES / self.run_steps)
            finishing = self.mr * (tile.vectors * self.finishing_cycles + self.target.store_cycles)
            cycles += self.bundles * panel.count * tiles * (sums + finishing + TILE_CYCLES)
        preparing = UNIT_CYCLES + self.staged * self.input_rows * self.staging_cycles(row_bytes)
        preparing += LOCATING_CYCLES * self.offset_bytes / FLOAT
        cycles = cycles * busiest_part(self.all_panels, self.parts) + self.units * preparing
        return self.with_weight_traffic(cycles, units, self.packed_bytes / self.parts + self.input_rows * row_bytes)

    def dimensions(self) -> dict[str, int]:
        return {
            **super().dimensions(),
            **dict(zip(("SOURCE_ROW", "SOURCE_PIXEL"), self.source_strides)),
            "STAGED_W": self.staged_width,
            "STAGED_START": self.offset_bytes // FLOAT,
            "WINDOW_STEP": self.window_step or 0,
            "TILE": self.mr,
            "UNIT_H": self.unit_rows,
            "ROW_GROUPS": self.row_groups,
            "PARTS": self.parts,
            "PANELS": self.all_panels,
            "PANEL_C": self.panels[0].width,
            "BUNDLE_IN": self.bundle * self.group_inputs,
            "BUNDLE_OUT": self.bundle_outputs,
            "BUNDLE_PANELS": self.all_panels // self.bundles,
            "BUNDLE_WORDS": self.bundle_words,
            "RUN_W": self.run_columns,
            "RUN_STEPS": self.run_steps,
            "STEPS": self.steps,
            "TERMS": self.dot.terms,
            "AHEAD": self.ahead,
            "LEAD": self.lead(self.steps * self.panels[0].width, typical(self.unit_tiles)),
        }

    def describe(self) -> str:
        text = (
            f"exact products of {'16-bit integers' if self.widened else 'bytes'}, tiles of {counted(self.mr, 'pixel')}"
        )
        text += f" by {counted(self.panels[0].channels, 'channel')}, units of {self.unit_pixels}"
        return text + (f", channels in {self.parts} parts" if self.parts > 1 else "")


ALGORITHMS = [IntegerDirect]
