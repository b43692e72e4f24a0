"""Direct convolution of any geometry, in register tiles.

A tile is the outer product of some broadcast values and some vectors. With vectors along the output channels the
values are pixels; with vectors along a row of pixels they are weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import Any, Self

from layergen.common.sizes import is_open, typical
from layergen.common.text import counted
from layergen.kernels.base import (
    LINE_FLOATS,
    Problem,
    Rows,
    Schedule,
    ceil_div,
    even_size,
    image_dimensions,
    odd_lines,
    round_up,
)
from layergen.kernels.convolution.common import (
    AXES,
    FLOAT,
    ConvSchedule,
    Epilogue,
    Panel,
    busiest_part,
    cut_panels,
    epilogue_of,
    in_one_row,
    useful_parts,
)
from layergen.kernels.convolution.register_tile import RegisterTile
from layergen.kernels.view import View
from layergen.ops import Conv, Window

SHORT_SUM = 24
FEW_PANELS = 6  # of a group; that many passes over planes are faster than copying them side by side first
MOST_TAIL = 6  # pixels; each takes a general register
BLOCK_SHARES = 1 / 2, 2 / 5  # of L1 and of L2, for a block's input
TILE_CYCLES = 20  # to find a tile and call it
STORE_SHARE = 0.6  # of a store's cycles, that the next tile's sums do not hide
STAGING_CYCLES, STAGED_ROW_CYCLES = 2.5, 8  # for each vector, and for each row
PLANAR_TERM_BYTES = 96  # the cache lines that a tile's pixels touch in one plane
SHORT_RUN, SHORT_RUN_CYCLES = 1024, 0.5  # fewer pixels' stores than this defeat the prefetcher; for each vector


def _flattened(problem: Problem[Conv], axis: int) -> tuple[View, Epilogue] | None:
    """The operands of a 1x1 convolution with all their pixels in one row, if their strides allow it."""
    if problem.op.window != Window() or problem.band_rows:
        return None
    epilogue = epilogue_of(problem, axis)
    for across_images in (True, False):
        if views := in_one_row((problem.inputs[0], epilogue.result, *epilogue.extras), across_images):
            return views[0], replace(epilogue, result=views[1], extras=views[2:])
    return None


@dataclass(frozen=True)
class Direct(ConvSchedule):
    along: str  # what the vectors run along: "channels" or "pixels"
    mr: int
    vectors: int
    block: int  # strips that share one pass over the weights; a strip is a row, or one tile of a flattened image
    parts: int  # how many ways the output channels are shared among threads

    algorithm = "direct"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        if not isinstance(problem.op, Conv):
            return
        for along in AXES:
            outline = cls(problem, along, 1, 1, 1, 1)
            if outline.fits:
                yield from outline.settings_from(lambda twin: twin._schedules())

    @property
    def fits(self) -> bool:
        if not self.epilogue.fits:
            return False
        if self.along == "pixels":
            return self.image.planar and self.window.x.stride <= 2
        return self.image.channels_last or self.image.planar

    def _tilings(self) -> Iterator[Self]:
        width, lanes = self.epilogue.result.shape[3], self.target.lanes
        scalars, floats = (width, self.group_outputs) if self.along == "channels" else (self.group_outputs, width)
        for tile in RegisterTile.largest(self.target, ceil_div(floats, lanes)):
            yield replace(self, mr=even_size(scalars, tile.mr), vectors=tile.vectors)

    def _schedules(self) -> Iterator[Direct]:
        for tiled in self._tilings():
            for parts in useful_parts(self.problem.threads, tiled.all_panels):
                yield from (replace(tiled, block=block, parts=parts) for block in tiled._blocks())

    def _blocks(self) -> set[int]:
        """The shortest, and the longest that keep their input in L1 and in L2."""
        strips = self.problem.band_rows or self.strips_per_image
        pixels = self.tile_items * self.item_pixels if self.flat else self.image.shape[3] * self.window.y.stride
        strip_bytes, caches = FLOAT * pixels * self.image.shape[1], (self.target.cpu.l1, self.target.cpu.l2)
        limits = {1, *(int(share * size) // strip_bytes for share, size in zip(BLOCK_SHARES, caches))}
        return {even_size(strips, max(1, limit)) for limit in limits}

    # The operands, and how they are cut.

    @cached_property
    def _flat_operands(self) -> tuple[View, Epilogue] | None:
        return _flattened(self.problem, AXES[self.along])

    @property
    def flat(self) -> bool:
        return self._flat_operands is not None

    @property
    def image(self) -> View:
        return self._flat_operands[0] if self._flat_operands else self.problem.inputs[0]

    @cached_property
    def epilogue(self) -> Epilogue:
        return self._flat_operands[1] if self._flat_operands else epilogue_of(self.problem, AXES[self.along])

    @property
    def item_pixels(self) -> int:
        """A tile's width counts items: pixels, or vectors of them."""
        return self.target.lanes if self.along == "pixels" else 1

    @property
    def ragged(self) -> bool:
        """Whether a row of pixels, or a group's channels, end in part of a vector."""
        floats = self.epilogue.result.shape[3] if self.along == "pixels" else self.group_outputs
        return floats % self.target.lanes != 0

    @cached_property
    def row_items(self) -> int:
        return ceil_div(self.epilogue.result.shape[3], self.item_pixels)

    @cached_property
    def row_tiles(self) -> int:
        return ceil_div(self.row_items, self.tile_items)

    @cached_property
    def tile_items(self) -> int:
        most = self.vectors if self.along == "pixels" else self.mr
        return most if self.open_width else even_size(self.row_items, most)

    @property
    def tail_items(self) -> int:
        """Of the narrow tiles that finish a row of open width."""
        return 1 if self.along == "pixels" else min(ceil_div(self.mr, 2), MOST_TAIL)

    @property
    def wide_tiles(self) -> int:
        """How many tiles of a row have `tile_items`. The rest have one fewer, so that none is much narrower."""
        return self.row_tiles if self.open_width else self.row_items - self.row_tiles * (self.tile_items - 1)

    @cached_property
    def panels(self) -> list[Panel]:
        if self.along == "pixels":
            return cut_panels(self.group_outputs, self.mr, 1)
        return cut_panels(self.group_outputs, self.vectors * self.target.lanes, self.target.lanes)

    @property
    def all_panels(self) -> int:
        return self.op.groups * sum(panel.count for panel in self.panels)

    def _tile(self, items: int, panel: Panel) -> RegisterTile:
        if self.along == "pixels":
            return RegisterTile(self.target, panel.channels, items)
        return RegisterTile(self.target, items, self.target.vectors(panel.width))

    @property
    def tile(self) -> RegisterTile:
        """The largest."""
        return self._tile(self.tile_items, self.panels[0])

    @property
    def strips_per_image(self) -> int:
        return self.row_tiles if self.flat else self.epilogue.result.shape[2]

    @property
    def block_strips(self) -> int:
        return self.block if self.flat else self.rows_like(self.block)

    @property
    def block_tiles(self) -> int:
        return self.block * (1 if self.flat else self.row_tiles)

    @property
    def units(self) -> int:
        return self.parts * self.image.shape[0] * self.strips_per_image

    @property
    def rows(self) -> Rows | None:
        return None if self.flat or self.parts > 1 else Rows(1, self.window.y)

    # The input as the tiles read it.

    @cached_property
    def staged(self) -> View | None:
        """A block of the input with its padding written out, so that no tile has a border."""
        if not self.window.padded and self.along == "channels":
            return None
        if self.flat and self.all_panels <= self.op.groups * FEW_PANELS:
            return None
        if self.flat:
            return self._staging(1, self.block * self.tile_items)
        return self._staging((self.block_strips - 1) * self.window.y.stride + self.window.y.extent, self.row_items)

    def _staging(self, height: int, items: int) -> View:
        """Room for that many input rows, wide enough for that many items of output. Rows start at whole vectors."""
        channels, x = self.image.shape[1], self.window.x
        width = (items * self.item_pixels - 1) * x.stride + x.extent
        if not self.staged_in_planes:
            return View((1, channels, height, width), (0, 1, round_up(width * channels, self.target.lanes), channels))
        width = ceil_div(width, self.phases)
        pitch = self.phases * round_up(width, self.target.lanes)
        plane = pitch * height + LINE_FLOATS * (pitch * height % (8 * LINE_FLOATS) == 0)  # to spread over L1
        return View((1, channels, height, width), (0, odd_lines(plane) if is_open(plane) else plane, pitch, 1))

    @property
    def phases(self) -> int:
        """Vectors of pixels at stride 2 read a staged row's even columns, then its odd ones, side by side."""
        return self.window.x.stride if self.along == "pixels" else 1

    @property
    def staged_in_planes(self) -> bool:
        return self.along == "pixels" or (self.image.planar and self.image.strides[1] != 1)

    @property
    def chunk(self) -> int:
        """How many input channels are summed in registers. In a starved tile, short chunks overlap one another."""
        terms = self.group_inputs * self.window.taps
        starved = RegisterTile(self.target, self.mr, self.vectors).starved
        chunks = ceil_div(terms, max(SHORT_SUM, isqrt(terms)) if starved else self.longest_sum)
        return ceil_div(self.group_inputs, chunks)

    @property
    def products(self) -> int:
        """How many a tile takes for each of its sums."""
        return self.group_inputs * self.window.taps

    @property
    def depth(self) -> int:
        """The rows of a packed panel: the bias, then one for each product."""
        return 1 + self.products

    @property
    def group_floats(self) -> int:
        return self.depth * sum(panel.count * panel.width for panel in self.panels)

    @property
    def packed_bytes(self) -> int:
        return FLOAT * (self.op.groups * self.group_floats)

    @property
    def staged_floats(self) -> int:
        slowest = 1 if self.staged_in_planes else 2
        return self.staged.shape[slowest] * self.staged.strides[slowest] if self.staged else 0

    @property
    def scratch_bytes(self) -> int:
        return FLOAT * self.staged_floats

    @property
    def ahead(self) -> int:
        return self.prefetch_step(self.panels[0].width, typical(self.block_tiles))

    @property
    def _finishing_cycles(self) -> float:
        return STORE_SHARE * self.target.store_cycles + self.epilogue.overlapped_cycles

    def _row_cycles(self, block_bytes: int, finishing: float, overhead: float) -> float:
        """For every tile of a row, given the cycles that finish one vector and those that each tile adds."""
        l1, source, cycles = self.target.cpu.l1, self.staged or self.image, 0.0
        side_by_side = self.along == "pixels" or source.channels_last
        narrow_tiles = self.row_tiles - self.wide_tiles
        for panel in self.panels:
            weights_stay = FLOAT * (1 + self.products) * panel.width < l1 and self.block_tiles > 1
            for items, count in (self.tile_items, self.wide_tiles), (self.tile_items - 1, narrow_tiles):
                tile = self._tile(items, panel)
                from_l2 = 0 if weights_stay or self.packed_bytes < l1 else FLOAT * panel.width
                if block_bytes > l1:
                    input_bytes = FLOAT * items * self.item_pixels if side_by_side else PLANAR_TERM_BYTES
                    from_l2 += input_bytes // self.window.x.kernel
                split = self.along == "pixels" and self.window.x.kernel > 1
                sums = self.products * tile.cycles(split_loads=split, from_l2=from_l2)
                cycles += panel.count * count * (sums + tile.sums * finishing + overhead)
        return self.op.groups * cycles

    def estimate(self) -> float:
        target, (batch, _, height, _) = self.target, self.epilogue.result.shape
        block_pixels = self.block_tiles * self.tile_items * self.item_pixels
        block_bytes = FLOAT * block_pixels * self.group_inputs * self.window.y.stride * self.window.x.stride
        cycles = batch * height * self._row_cycles(block_bytes, self._finishing_cycles, TILE_CYCLES)
        cycles *= busiest_part(self.all_panels, self.parts)
        blocks = batch * ceil_div(self.strips_per_image, self.block)
        if self.staged:
            rows = prod(self.staged.shape[1:3]) if self.staged_in_planes else self.staged.shape[2]
            staging = STAGING_CYCLES * target.store_cycles * target.vectors(self.staged_floats)
            cycles += self.parts * blocks * (staging + STAGED_ROW_CYCLES * rows)
        if self.along == "pixels" and block_pixels < SHORT_RUN:
            cycles += SHORT_RUN_CYCLES * target.vectors(self.epilogue.result.size)
        passes = max(blocks, min(self.problem.threads, self.units) // self.parts)
        if FLOAT * self.depth * self.panels[0].width > target.cpu.l2:  # then each tile fetches it again
            passes = blocks * self.block_tiles
        return self.with_weight_traffic(cycles, passes, self.packed_bytes / self.parts + block_bytes)

    def _next_block(self, view: View) -> int:
        return (
            max(2, self.block) * self.tile_items * view.strides[3] if self.flat else self.block_strips * view.strides[2]
        )

    def dimensions(self) -> dict[str, int]:
        source = self.staged or self.image
        return {
            **super().dimensions(),
            **(image_dimensions("STAGED", source) if self.staged else {}),
            "CHUNK": self.chunk,
            "STRIPS": self.strips_per_image,
            "BLOCK": self.block_strips,
            "TAIL_ITEMS": self.tail_items,
            "ROW_TILES": self.row_tiles,
            "TILE_ITEMS": self.tile_items,
            "FULL_PANELS": self.panels[0].count,
            "WIDE_TILES": self.wide_tiles,
            "PARTS": self.parts,
            "PANELS": self.all_panels,
            "GROUP_PANELS": self.all_panels // self.op.groups,
            "PANEL_C": self.panels[0].width,
            "PANEL_FLOATS": self.depth * self.panels[0].width,
            "GROUP_FLOATS": self.group_floats,
            "DEPTH": self.depth,
            "AHEAD": self.ahead,
            "LEAD": self.lead(self.depth * self.panels[0].width, typical(self.block_tiles)),
            "NEXT_IN": self._next_block(self.image) * self.window.y.stride,
            "NEXT_OUT": 2 * self.tile_items * self.epilogue.result.strides[3],
        }

    def describe(self) -> str:
        text = (
            f"direct, vectors along {self.along}, tiles of {counted(self.tile_items * self.item_pixels, 'pixel')} "
            f"by {counted(self.panels[0].channels, 'channel')}, "
            f"blocks of {counted(self.block, 'tile' if self.flat else 'row')}"
        )
        return text + (f", channels in {self.parts} parts" if self.parts > 1 else "")


ALGORITHMS = [Direct]
