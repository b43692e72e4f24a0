"""1x1 convolution past the multiply-add peak, on cores whose adders sit idle beside their multipliers (AMD Zen).

Winograd's inner product trades a multiplication for two additions:

    a0 * w0 + a1 * w1 = (a0 + w1) * (a1 + w0) - a0 * a1 - w0 * w1

where the last two terms are summed once for each pixel and once for each filter. It is as accurate as the plain sum
only if inputs and weights are of like size, so both are scaled to about 1. Even then its error follows the size of
the whole pixel and the whole filter, not of their products. So a tile is paired only if outputs already computed
plainly, or the sizes of their terms, show that each of its channels can bear that error.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from layergen.kernels.base import LINE_FLOATS, Problem, Schedule, ceil_div, round_up
from layergen.kernels.convolution.common import (
    FLOAT,
    LONGEST_SUM,
    Epilogue,
    busiest_part,
    epilogue_of,
    in_one_row,
    useful_parts,
)
from layergen.kernels.convolution.pixel_units import UNIT_SHARE, PixelUnits
from layergen.kernels.convolution.register_tile import FLOAT32, PAIRED_GAIN, RegisterTile
from layergen.kernels.view import View
from layergen.ops import Conv, Window

DEPTHS = range(48, LONGEST_SUM + 1)  # shorter sums gain nothing
MOST_TILES = 32  # in a unit
PLAIN_TILES = 1.5  # in a unit, before its outputs allow pairing
PIXEL_CYCLES, SCALING_CYCLES = 16, 2.5  # to prepare a pixel, and each of its vectors
STEP_CYCLES, FINISHING_CYCLES, TILE_CYCLES = 0.7, 2.2, 25  # beyond the multiplications: for a pair, a sum and a tile


@dataclass(frozen=True)
class Paired(PixelUnits):
    mr: int  # pixels in a tile
    pixels: int  # in a unit
    parts: int  # how many ways the output channels are shared among threads

    algorithm = "paired"
    family = "paired"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        op, target = problem.op, problem.target
        if not (
            isinstance(op, Conv) and target.cpu.spare_adders and target.lanes == 16 and op.groups == op.window.taps == 1
        ):
            return
        outline = cls(problem, 1, 1, 1)
        if not (problem.inputs[0].channels_last and outline.epilogue.fits):
            return
        if outline.group_inputs in DEPTHS and outline.vectors >= 2:
            for mr in (7, 6):
                for parts in useful_parts(problem.threads, outline.panels):
                    yield from replace(outline, mr=mr, parts=parts).settings_from(cls._unit_sizes)

    def _unit_sizes(self) -> Iterator[Paired]:
        fitting = int(UNIT_SHARE * self.target.cpu.l2) // (FLOAT * self.group_inputs)
        for most in {max(self.mr, min(fitting, tiles * self.mr)) for tiles in (MOST_TILES // 2, MOST_TILES)}:
            if self.problem.band_rows:
                width = self.problem.outputs[0].shape[3]
                if width <= most:
                    yield replace(self, pixels=width * min(self.problem.band_rows, most // width))
            else:
                yield replace(self, pixels=self.even_unit(most))

    @property
    def span(self) -> int:
        """The pixels that are cut into units together. What one image shows never decides how another is summed."""
        batch, _, height, width = self.problem.outputs[0].shape
        return height * width * (batch if self.problem.one_image and not self.problem.band_rows else 1)

    @cached_property
    def _in_one_row(self) -> tuple[View, ...]:
        """At an open size, the operands with each span in one row if they allow it, which saves dividing by sizes."""
        epilogue, flat = epilogue_of(self.problem, 1), self.problem.is_open and self.window == Window()
        return in_one_row((self.problem.inputs[0], epilogue.result, *epilogue.extras), self.spans == 1) if flat else ()

    @property
    def flat(self) -> bool:
        return bool(self._in_one_row)

    @property
    def image(self) -> View:
        return (self._in_one_row or self.problem.inputs)[0]

    @cached_property
    def epilogue(self) -> Epilogue:
        epilogue, views = epilogue_of(self.problem, 1), self._in_one_row
        return replace(epilogue, result=views[1], extras=views[2:]) if views else epilogue

    @property
    def words(self) -> tuple[str, ...]:
        return *FLOAT32.words, FLOAT32.accumulate

    @property
    def vectors(self) -> int:
        return self.target.vectors(self.group_outputs)

    @property
    def panel_vectors(self) -> int:
        return 3

    def tile(self, vectors: int) -> RegisterTile:
        return RegisterTile(self.target, self.mr, vectors)

    @property
    def pairs(self) -> int:
        """Channel k pairs with channel k + `pairs`."""
        return ceil_div(self.group_inputs, 2)

    @property
    def pitch(self) -> int:
        """The floats of a scaled pixel: both halves, and a cache line to spread the pixels over L1."""
        return 2 * round_up(self.pairs, self.target.lanes) + LINE_FLOATS

    @property
    def scratch_bytes(self) -> int:
        return FLOAT * (self.unit_tiles * self.mr * self.pitch)

    @property
    def packed_bytes(self) -> int:
        return FLOAT * (self.vectors * self.target.lanes * (4 + 2 * self.pairs))

    @property
    def ahead(self) -> int:
        return self.prefetch_step(2 * max(self.panel_counts) * self.target.lanes, self.unit_tiles)

    def estimate(self) -> float:
        units, tiles = self.units // self.parts, self.all_tiles
        plain, finishing = min(tiles, PLAIN_TILES * units), FINISHING_CYCLES + self.epilogue.cycles
        cycles = 0.0
        for vectors, count in self.panel_counts.items():
            tile = self.tile(vectors)
            step = 2 * tile.sums * self.target.fma_cycles + STEP_CYCLES
            sums = self.pairs * step * (plain + (tiles - plain) / PAIRED_GAIN[vectors])
            cycles += count * (sums + tiles * (tile.sums * finishing + TILE_CYCLES))
        preparing = self.mr * (PIXEL_CYCLES + SCALING_CYCLES * self.target.vectors(self.group_inputs))
        cycles = cycles * busiest_part(self.panels, self.parts) + self.parts * tiles * preparing
        return self.with_weight_traffic(cycles, units, self.packed_bytes / self.parts + self.scratch_bytes)

    def dimensions(self) -> dict[str, int]:
        return {
            **super().dimensions(),
            "PAIRS": self.pairs,
            "HALF": round_up(self.pairs, self.target.lanes),
            "PITCH": self.pitch,
            "DEPTH": 4 + 2 * self.pairs,
            "AHEAD": self.ahead,
        }

    def describe(self) -> str:
        text = f"paired inner products, tiles of {self.mr} pixels, units of {self.pixels}"
        return text + (f", channels in {self.parts} parts" if self.parts > 1 else "")


ALGORITHMS = [Paired]
