"""Winograd down the columns only, for layers with too few input or output channels to pay for the full transform.

The input transform then runs along whole rows, whatever the layout, and the products never leave L1.
Across a row it is the direct algorithm, whose tiles it shares.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from layergen.kernels.base import LINE_FLOATS, Rows, ceil_div, even_size, round_up
from layergen.kernels.convolution.common import FLOAT
from layergen.kernels.convolution.direct import STAGING_CYCLES, TILE_CYCLES, Direct
from layergen.kernels.convolution.toom_cook import Transform, output_sizes, transform
from layergen.kernels.view import View

FEW_CHANNELS = 16
MOST_POINTS = 8
MOST_TERMS = 576
BLOCK_SHARE, FAR_SHARE = 1 / 3, 0.7  # of L2, for a block's rows; of L3, past which outputs go to memory
POINT_CYCLES = 8  # to start a tile's sums at one point
SCATTERED_STORE_CYCLES = 0.5  # stores to parts of pixels are slower than to whole ones
SHORT_SUM = 64  # terms; longer ones add rounding of their own


@dataclass(frozen=True)
class Columns(Direct):
    """A unit is `height` output rows. Its `block` counts the tiles that are transformed together."""

    height: int = 1

    algorithm = "columns"
    family = "winograd"
    hides_traffic = 0.1

    @property
    def fits(self) -> bool:
        y, image = self.window.y, self.image
        return (
            super().fits
            and (y.stride, y.dilation, self.phases) == (1, 1, 1)
            and (self.op.groups == 1 or self.along == "pixels")  # its guard weighs one group against all
            and 1 < y.kernel < MOST_POINTS
            and min(self.group_inputs, self.group_outputs) <= FEW_CHANNELS
            and self.group_inputs * self.window.x.kernel <= MOST_TERMS
            and (self.staged_in_planes or image.strides[3] == image.shape[1])
        )

    def _schedules(self) -> Iterator[Direct]:
        rows, taps = self.problem.band_rows or self.epilogue.result.shape[2], self.window.y.kernel
        sizes = [size for size in output_sizes(taps) if size + taps - 1 <= MOST_POINTS]
        height = min(sizes, key=lambda size: ceil_div(rows, size) * (size + taps - 1))
        for tiled in self._tilings():
            tile_bytes = FLOAT * replace(tiled, height=height).staged_floats
            most = max(1, int(BLOCK_SHARE * self.target.cpu.l2) // tile_bytes)
            yield replace(tiled, height=height, block=even_size(tiled.row_tiles, most))

    @property
    def transform(self) -> Transform:
        return transform(self.height, self.window.y.kernel)

    @property
    def strips_per_image(self) -> int:
        return ceil_div(self.epilogue.result.shape[2], self.height)

    @property
    def block_tiles(self) -> int:
        return self.block

    block_strips = block_tiles

    @property
    def rows(self) -> Rows:
        return Rows(self.height, self.window.y)

    @property
    def preferred_rows(self) -> int:
        return self.height

    @cached_property
    def staged(self) -> View:
        return self._staging(self.transform.size, self.block * self.tile_items)

    @property
    def terms(self) -> int:
        """Of the sum at one point."""
        return self.group_inputs * self.window.x.kernel

    @property
    def products(self) -> int:
        return self.transform.size * self.terms

    @property
    def depth(self) -> int:
        return 1 + self.products + self.window.y.kernel * self.terms

    @property
    def packed_bytes(self) -> int:
        return super().packed_bytes + FLOAT

    @property
    def scratch_bytes(self) -> int:
        """The transformed rows, and the plain ones for tiles that are computed by definition."""
        return FLOAT * (2 * round_up(self.staged_floats, LINE_FLOATS))

    @property
    def ahead(self) -> int:
        return 0

    @property
    def fetches_output(self) -> bool:
        return self.along == "pixels" and self.problem.outer_bytes[1] > FAR_SHARE * self.target.cpu.l3

    def estimate(self) -> float:
        target, transform, points = self.target, self.transform, self.transform.size
        finishing = self.height * (target.fma_cycles + self._finishing_cycles) + points * target.store_cycles
        finishing += target.add_cycles * transform.output_operations
        if self.along == "channels" and self.all_panels > 1 and self.problem.outer_bytes[1] > target.cpu.l2:
            finishing += SCATTERED_STORE_CYCLES * self.height
        row = self._row_cycles(FLOAT * self.staged_floats, finishing, TILE_CYCLES + POINT_CYCLES * points)
        each = STAGING_CYCLES * target.store_cycles + target.add_cycles * transform.input_operations / points
        staging = ceil_div(self.row_tiles, self.block) * target.vectors(self.staged_floats) * each
        return self.image.shape[0] * self.strips_per_image * (row + staging)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {
            "TILE_H": self.height,
            "POINTS": self.transform.size,
            "NOISE": round(self.transform.noise * max(1, self.terms / SHORT_SUM) ** 0.5),
            "TERMS": self.terms,
            "GAIN": self.op.groups * self.group_floats,
            "PLAIN_ROWS": round_up(self.staged_floats, LINE_FLOATS),
        }

    def describe(self) -> str:
        return (
            f"Winograd F({self.height}, {self.window.y.kernel}) down the columns, vectors along {self.along}, "
            f"tiles of {self.tile_items * self.item_pixels} pixels by {self.panels[0].channels} channels"
        )


ALGORITHMS = [Columns]
