"""Convolution of any geometry in 16 bits: each output pixel's window is scaled on its own, as one row of a product."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from layergen.common.sizes import is_open
from layergen.kernels.base import LINE_FLOATS, Problem, Schedule, ceil_div, even_size, odd_lines, round_up
from layergen.kernels.convolution.common import (
    FLOAT,
    RESIDENT_SHARE,
    Epilogue,
    busiest_part,
    epilogue_of,
    in_one_row,
    useful_parts,
)
from layergen.kernels.convolution.int16 import MOST_ROWS, TERMS, Int16Sums
from layergen.kernels.convolution.pixel_units import UNIT_SHARE, PixelUnits
from layergen.kernels.convolution.register_tile import INT16, RegisterTile
from layergen.ops import Conv, Window

SIGNS = 16  # in an int32
FARTHEST_LANES, LANE_TERMS = 4, 256  # floats between the pixels that one load takes, and vectors for the stack
UNIT_TILES = 2, 8, 32
BATCH_SHARE = 1 / 2  # of L1, for the rows that are measured and then rounded
TERM_CYCLES = 4, 2.5  # to scale a vector of pixels, for each term; and more for each float of stride
UNIT_CYCLES, BATCH_CYCLES, TILE_CYCLES = 60, 40, 12
LOCATING_CYCLES, RUN_CYCLES, GATHERING_CYCLES = 5, 4, 1.2  # for a pixel; to copy a run of its window, and a vector


@dataclass(frozen=True)
class Scaled(PixelUnits):
    in_lanes: bool  # whether vectors run along a row of pixels while they are scaled, which suits few channels
    paired: bool
    mr: int  # pixels in a tile
    vectors: int
    pixels: int  # in a unit
    parts: int  # how many ways the output channels are shared among threads

    algorithm = "scaled"
    precisions = ("16bit",)

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        if not (isinstance(problem.op, Conv) and problem.op.groups == 1):
            return
        for in_lanes in False, True:
            outline = cls(problem, in_lanes, False, 1, 1, 1, 1)
            if outline.fits:
                yield from outline.settings_from(cls._schedules)

    @property
    def fits(self) -> bool:
        apart = self.image.strides[3] * self.window.x.stride
        near = not is_open(apart) and 0 < apart <= FARTHEST_LANES and self.terms <= LANE_TERMS
        return bool(
            (near if self.in_lanes else self.image.channels_last) and self._flat_epilogue and self.epilogue.fits
        )

    def _schedules(self) -> Iterator[Scaled]:
        problem = self.problem
        across = problem.target.vectors(self.group_outputs)
        for sums in Int16Sums.forms(problem.target, self.sums.terms):
            for tile in sums.largest_tiles(across):
                run = problem.outputs[0].shape[3] if problem.band_rows else self.span
                tiled = replace(self, paired=sums.paired, vectors=even_size(across, tile.vectors))
                for parts in useful_parts(problem.threads, tiled.panels):
                    for mr in {even_size(run, tile.mr), min(run, tile.mr)}:
                        yield from replace(tiled, mr=mr, parts=parts)._unit_sizes()

    def _unit_sizes(self) -> Iterator[Scaled]:
        fitting = max(1, int(UNIT_SHARE * self.target.cpu.l2) // (FLOAT * self.chunks * self.sums.pitch * self.mr))
        sizes = set()
        for tiles in {min(fitting, tiles) for tiles in UNIT_TILES}:
            if self.problem.band_rows or self.in_lanes:
                _, _, height, width = self.problem.outputs[0].shape
                if width <= fitting * self.mr:
                    sizes.add(width * min(self.problem.band_rows or height, max(1, tiles * self.mr // width)))
            else:
                sizes.add(self.even_unit(tiles * self.mr))
        return (replace(self, pixels=pixels) for pixels in sorted(sizes))

    @cached_property
    def _flat_epilogue(self) -> Epilogue | None:
        epilogue = epilogue_of(self.problem, 1)
        for across_images in [True] * (not self.problem.band_rows) + [False]:
            if views := in_one_row((epilogue.result, *epilogue.extras), across_images):
                return replace(epilogue, result=views[0], extras=views[1:])
        return None

    @cached_property
    def epilogue(self) -> Epilogue:
        """Its one row is a span: the output pixels that lie evenly apart."""
        assert self._flat_epilogue
        return self._flat_epilogue

    @property
    def span(self) -> int:
        return self.epilogue.result.shape[3]

    @cached_property
    def input_step(self) -> int | None:
        """The floats between input pixels, if they lie as the output's do."""
        views = self.window == Window() and not self.gathers and in_one_row((self.image,), self.spans == 1)
        return views[0].strides[3] if views else None

    @property
    def gathers(self) -> bool:
        return self.window.taps > 1 or self.window.padded or self.in_lanes or self.spare_terms > 0

    @property
    def run_pixels(self) -> int:
        """How many of a window's columns lie side by side."""
        adjacent = self.window.x.dilation == 1 and self.image.strides[3] == self.group_inputs
        return self.window.x.kernel if adjacent else 1

    @property
    def terms(self) -> int:
        return self.group_inputs * self.window.taps

    @cached_property
    def chunks(self) -> int:
        """A long window is scaled in several pieces: at best, of whole cache lines."""
        fewest = ceil_div(self.terms, TERMS[-1])
        counts = range(fewest, 2 * fewest - 1)
        return next(
            (count for size in (4 * LINE_FLOATS, 1) for count in counts if self.terms % (count * size) == 0), fewest
        )

    @property
    def spare_terms(self) -> int:
        return self.chunks * self.sums.terms - self.terms

    @cached_property
    def sums(self) -> Int16Sums:
        return Int16Sums(self.target, ceil_div(self.terms, self.chunks), self.paired)

    @property
    def words(self) -> tuple[str, ...]:
        return INT16.words

    @property
    def panel_vectors(self) -> int:
        return self.vectors

    def tile(self, vectors: int) -> RegisterTile:
        return RegisterTile(self.target, self.mr, vectors, INT16)

    @property
    def batch(self) -> int:
        """How many windows are gathered and scaled together, each as a row."""
        fitting = int(BATCH_SHARE * self.target.cpu.l1) // (FLOAT * self.terms)
        return 1 if self.in_lanes else even_size(self.pixels, max(1, min(MOST_ROWS, fitting)))

    @property
    def pitch(self) -> int:
        return odd_lines(self.pixels + self.mr + self.target.lanes) if self.in_lanes else self.sums.pitch

    @cached_property
    def _scratch_cuts(self) -> list[int]:
        """Where these end: scaled rows, their levels, and their cross sums. Each chunk has its own."""
        rows = round_up(self.pixels, self.batch) + self.mr
        scales = round_up(rows + self.target.lanes, LINE_FLOATS)
        lines = self.sums.steps * (1 + self.paired) if self.in_lanes else rows
        return list(accumulate((round_up(lines * self.pitch, LINE_FLOATS), scales, scales)))

    @property
    def window_pitch(self) -> int:
        return odd_lines(self.terms + self.spare_terms + self.target.lanes)

    @property
    def scratch_bytes(self) -> int:
        return FLOAT * (self.chunks * self._scratch_cuts[-1] + self.gathers * self.batch * self.window_pitch)

    @property
    def _row_bytes(self) -> int:
        """Of one row in every panel."""
        return FLOAT * round_up(self.group_outputs, self.target.lanes)

    @property
    def streamed_bytes(self) -> int:
        return self._row_bytes * (1 + self.chunks * self.sums.panel_rows)

    @property
    def packed_bytes(self) -> int:
        return self.streamed_bytes + self._row_bytes * self.chunks * ceil_div(self.sums.terms, SIGNS)

    @property
    def ahead(self) -> int:
        return self.prefetch_step((1 + self.paired) * self.tile(self.vectors).nr, self.unit_tiles)

    @property
    def _pixel_cycles(self) -> float:
        """To gather and scale one window."""
        if self.in_lanes:
            width, stride = self.problem.outputs[0].shape[3], self.image.strides[3] * self.window.x.stride
            each = 2 * BATCH_CYCLES + self.sums.terms * (TERM_CYCLES[0] + TERM_CYCLES[1] * (stride - 1))
            return each * self.target.vectors(width) / width
        run = RUN_CYCLES + GATHERING_CYCLES * self.target.vectors(self.run_pixels * self.group_inputs)
        gathering = (
            LOCATING_CYCLES * (self.input_step is None) + self.gathers * self.window.taps / self.run_pixels * run
        )
        return self.chunks * (self.sums.scaling_cycles + BATCH_CYCLES / self.batch) + gathering

    def estimate(self) -> float:
        sums, room = self.sums, RESIDENT_SHARE * self.target.cpu.l1
        unit_tiles, units, tiles = self.unit_tiles, self.units // self.parts, self.all_tiles
        if self.units <= self.problem.threads:  # all wait for the largest
            tiles = units * unit_tiles
        finishing, cycles = self.target.store_cycles + self.epilogue.cycles, 0.0
        for vectors, count in self.panel_counts.items():
            tile = self.tile(vectors)
            uses = unit_tiles if self.chunks * sums.panel_rows * tile.row_bytes < room else 1
            from_l2 = tile.row_bytes // uses * (self.streamed_bytes > room)
            from_l2 += FLOAT * self.mr * (self.scratch_bytes > room)
            cycles += count * tiles * (self.chunks * sums.cycles(tile, from_l2) + tile.sums * finishing + TILE_CYCLES)
        preparing = self.spans * self.span * self._pixel_cycles + units * UNIT_CYCLES
        cycles = cycles * busiest_part(self.panels, self.parts) + self.parts * preparing
        return self.with_weight_traffic(cycles, units, self.streamed_bytes / self.parts + self.scratch_bytes)

    def dimensions(self) -> dict[str, int]:
        _, _, height, width = self.problem.outputs[0].shape
        return {
            **super().dimensions(),
            **self.sums.dimensions(),
            "PITCH": self.pitch,
            "OUT_H": height,
            "OUT_W": width,
            "INPUT_STEP": self.input_step or 0,
            "BATCH": self.batch,
            "VECTORS": self.vectors,
            "SIGN_ROWS": ceil_div(self.sums.terms, SIGNS),
            "SIGNS_START": self.streamed_bytes // FLOAT,
            "WINDOW_PITCH": self.window_pitch,
            "FILTER": self.terms,
            "CHUNKS": self.chunks,
            "PANEL_ROWS": self.streamed_bytes // self._row_bytes,
            "WINDOWS": self.chunks * self._scratch_cuts[-1],
            **dict(zip(("LEVELS", "CROSSES", "CHUNK_PITCH"), self._scratch_cuts)),
            "AHEAD": self.ahead,
            "LEAD": self.lead(self.streamed_bytes // self._row_bytes * self.tile(self.vectors).nr, self.unit_tiles),
        }

    def describe(self) -> str:
        text = f"{self.sums.describe()}, tiles of {self.mr} pixels by {self.tile(self.vectors).nr} channels"
        text += ", scaled along the rows" * self.in_lanes
        return text + f", units of {self.pixels}" + (f", channels in {self.parts} parts" if self.parts > 1 else "")


ALGORITHMS = [Scaled]
