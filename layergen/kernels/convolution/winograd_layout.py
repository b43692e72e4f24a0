"""How Winograd convolution cuts its work into tiles and panels, and where those lie in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from layergen.common.sizes import lesser
from layergen.kernels.base import (
    LINE_FLOATS,
    Rows,
    ceil_div,
    even_size,
    odd_lines,
    round_up,
)
from layergen.kernels.convolution.common import (
    FLOAT,
    ConvSchedule,
    Panel,
    cut_panels,
)
from layergen.kernels.convolution.register_tile import RegisterTile
from layergen.kernels.convolution.toom_cook import Tiling

NOISE_LIMIT = 70  # of `noise`; the worst errors measured there are under half of the 5e-5 that is promised
SPIKE_LIMIT = 200  # of `noise` times the root of the taps: a lone bright pixel's error, beside one tap's share of it
CHUNK_TERMS = 80  # the longest sum in registers at that limit; shorter sums round less
FEW_CHUNKS = 24  # more add rounding of their own
CROWDED_DEPTH = 512  # rows that lie a multiple of this many floats apart would share few sets of L1
FETCH_DISTANCE = 3072  # floats by which prefetches run ahead of the weights in use; from memory, a whole point's


@dataclass(frozen=True)
class WinogradLayout(ConvSchedule):
    height: int  # of a tile, in outputs
    width: int
    mr: int  # tiles in a register tile
    vectors: int
    block: int  # tiles that share one pass over the weights
    parts: int  # how many ways the output channels are shared among threads
    slab: int = 0  # if set, weights stay plain, and this many input channels are transformed at a time while running

    # Tiles.

    @cached_property
    def tilings(self) -> tuple[Tiling, Tiling]:
        _, _, height, width = self.problem.outputs[0].shape
        return Tiling(self.window.y, self.height, height), Tiling(self.window.x, self.width, width)

    @cached_property
    def points(self) -> int:
        y, x = self.tilings
        return y.transform.size * x.transform.size

    @cached_property
    def products(self) -> int:
        """Multiplications for one tile and one pair of channels."""
        y, x = self.tilings
        return y.products * x.products

    @cached_property
    def tile_count(self) -> int:
        y, x = self.tilings
        return self.problem.outputs[0].shape[0] * y.count * x.count

    @property
    def tiles_per_call(self) -> int:
        if self.problem.band_rows:
            rows, uneven = divmod(self.problem.band_rows, self.height)
            return (1 if uneven else rows) * self.tilings[1].count  # uneven turns share only a row's factors
        return self.tile_count

    @property
    def unit_tiles(self) -> int:
        return self.tilings[1].count if self.problem.band_rows else self.mr

    @property
    def units(self) -> int:
        return self.parts * ceil_div(self.tile_count, self.unit_tiles)

    @property
    def rows(self) -> Rows | None:
        return Rows(self.height, self.window.y) if self.problem.band_rows and self.window.y.dilation == 1 else None

    @property
    def preferred_rows(self) -> int:
        return self.height * ceil_div(self.mr, self.tilings[1].count)

    @property
    def noise(self) -> float:
        """How many times the transforms amplify the rounding error of a sum."""
        y, x = self.tilings
        return y.transform.noise * x.transform.noise

    @property
    def stored(self) -> bool:
        """Whether the weights are transformed when they are packed."""
        return not self.slab

    @property
    def accurate(self) -> bool:
        """No guard sees a spike that lies in every window."""
        rows, columns = (tiling.transform.taps for tiling in self.tilings)
        hides_spikes = self.height <= rows and self.width <= columns
        limit = min(NOISE_LIMIT, SPIKE_LIMIT / (rows * columns) ** 0.5) if hides_spikes else NOISE_LIMIT
        return self.noise * max(1, self.group_inputs / self._longest_chunk / FEW_CHUNKS) ** 0.5 <= limit

    @cached_property
    def _longest_chunk(self) -> int:
        y, x = self.tilings
        return max(1, int(CHUNK_TERMS * NOISE_LIMIT / self.noise) // (y.phases * x.phases))

    @cached_property
    def chunk(self) -> int:
        """How many input channels are summed in registers."""
        by_definition = max(1, self.longest_sum // (self.window.x.kernel * self.tilings[0].phases))
        most = min(self._longest_chunk, by_definition, self.slab or self.group_inputs)
        chunks = ceil_div(self.group_inputs, most)
        even = [count for count in range(chunks, 2 * chunks) if self.group_inputs % count == 0]
        return ceil_div(self.group_inputs, min(even, default=chunks))

    # Channels.

    @property
    def in_channels(self) -> int:
        return self.image.shape[1]

    @property
    def out_channels(self) -> int:
        return self.problem.outputs[0].shape[1]

    @cached_property
    def panels(self) -> list[Panel]:
        return cut_panels(self.group_outputs, self.vectors * self.target.lanes, self.target.lanes)

    @property
    def all_panels(self) -> int:
        return self.op.groups * sum(panel.count for panel in self.panels)

    @cached_property
    def group_vectors(self) -> int:
        return self.target.vectors(self.group_outputs)

    @property
    def run_pixels(self) -> int:
        """How many column phases lie side by side in memory, and so go through the transform together."""
        return self.tilings[1].phases if self.image.strides[3] == self.in_channels else 1

    @property
    def ragged_run(self) -> bool:
        return self.run_pixels * self.in_channels % self.target.lanes != 0

    @property
    def strided(self) -> bool:
        return any(axis.stride > 1 for axis in self.window)

    @cached_property
    def depth(self) -> int:
        """The floats of one tile at one point: every phase's channels, and room for the last vector's spare lanes."""
        y, x = self.tilings
        run, lanes = self.run_pixels * self.in_channels, self.target.lanes
        floats = round_up(y.phases * x.phases * self.in_channels + -run % lanes, lanes)
        return floats + LINE_FLOATS * (floats % CROWDED_DEPTH == 0)

    # Memory.

    @property
    def row_floats(self) -> int:
        """What one tile takes at one point, as it is multiplied."""
        return self.depth

    @property
    def input_pitch(self) -> int:
        return odd_lines(self.block * self.row_floats)

    @property
    def product_pitch(self) -> int:
        return odd_lines(self.block * self.panels[0].width)

    @property
    def plain_tile(self) -> RegisterTile:
        """The one that computes by definition: some pixels of a row."""
        tiles = [replace(t, mr=even_size(self.width, t.mr)) for t in RegisterTile.largest(self.target, self.vectors)]

        def cycles(tile: RegisterTile) -> float:
            passes = ceil_div(self.width, tile.mr) * ceil_div(self.vectors, tile.vectors)
            return passes * tile.cycles(from_l2=tile.row_bytes)

        return min(tiles, key=cycles)

    def tile(self, panel: Panel) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.target.vectors(panel.width))

    @cached_property
    def _scratch_cuts(self) -> list[int]:
        """Where these end: inputs and their moments, products, magnitudes, and a slab of transformed weights."""
        slab = self.products * self.chunk * self.panels[0].width + self.points * LINE_FLOATS
        magnitudes = round_up(2 * self.block * self.op.groups * self.target.lanes, LINE_FLOATS)
        sizes = (
            (self.points + 2) * self.input_pitch,
            self.points * self.product_pitch,
            magnitudes,
            slab * (not self.stored),
        )
        return list(accumulate(sizes))

    @property
    def scratch_bytes(self) -> int:
        return FLOAT * self._scratch_cuts[-1]

    @property
    def slots(self) -> int:
        """The output channels, with each group's rounded up to whole vectors."""
        return self.op.groups * self.group_vectors * self.target.lanes

    @property
    def plain_floats(self) -> int:
        return self.slots * self.group_inputs * self.window.taps

    @property
    def plain_start(self) -> int:
        return round_up(self.target.lanes + 3 * self.slots, LINE_FLOATS)

    @cached_property
    def transformed_bytes(self) -> int:
        return FLOAT * self.slots * self.group_inputs * self.products

    @property
    def streamed_bytes(self) -> int:
        return self.transformed_bytes if self.stored else FLOAT * self.plain_floats

    @property
    def packed_bytes(self) -> int:
        return FLOAT * (self.plain_start + self.plain_floats) + self.transformed_bytes * self.stored

    @property
    def from_memory(self) -> bool:
        """Whether the weights come from there."""
        return self.cold_rate < self.target.cpu.prefetch_rate

    @property
    def ahead(self) -> int:
        row_floats = ceil_div(self.panels[0].width * self.streamed_bytes, self.transformed_bytes)
        return self.prefetch_step(row_floats, self.block // self.mr)

    def dimensions(self) -> dict[str, int]:
        image, (y, x), panel = self.image, self.tilings, self.panels[0]
        point_floats = self.group_inputs * y.phases * x.phases * panel.width
        return {
            **super().dimensions(),
            "READ_H": lesser(image.shape[2], y.axis.position(y.outputs - 1, y.axis.kernel - 1) + 1),
            "READ_W": lesser(image.shape[3], x.axis.position(x.outputs - 1, x.axis.kernel - 1) + 1),
            "CHUNK": self.chunk,
            "TILE_H": self.height,
            "TILE_W": self.width,
            "POINTS_H": y.transform.size,
            "POINTS_W": x.transform.size,
            "PHASES_H": y.phases,
            "PHASES_W": x.phases,
            "TILES_H": y.count,
            "TILES_W": x.count,
            "TILES": self.tile_count,
            "UNIT_TILES": self.unit_tiles,
            "PART_UNITS": self.units // self.parts,
            "REGISTER_TILES": self.mr,
            "BLOCK": self.block,
            "RUN": self.run_pixels * self.in_channels,
            "DEPTH": self.depth,
            "INPUT_PITCH": self.input_pitch,
            "PRODUCT_PITCH": self.product_pitch,
            "PARTS": self.parts,
            "PANELS": self.all_panels,
            "GROUP_PANELS": self.all_panels // self.op.groups,
            "PANEL_C": panel.width,
            "PANEL_ROWS": self.group_inputs * self.products,
            "NOISE": round(self.noise),
            "FILTER": self.group_inputs * self.window.taps,
            "PRODUCTS_W": x.products,
            "POINT_GAP": LINE_FLOATS,
            "GROUPS": self.op.groups,
            "PRODUCTS": self._scratch_cuts[0],
            "JUDGED": self._scratch_cuts[1],
            "SLAB": self._scratch_cuts[2],
            "GROUP_WIDTH": self.group_vectors * self.target.lanes,
            "PLAIN_PIXELS": self.plain_tile.mr,
            "PLAIN_VECTORS": self.plain_tile.vectors,
            "PLAIN": self.plain_start,
            "TRANSFORMED": self.plain_start + self.plain_floats,
            "AHEAD": self.ahead,
            "FETCH_DISTANCE": max(FETCH_DISTANCE, point_floats * self.from_memory),
        }

    def describe(self) -> str:
        y, x = (tiling.transform for tiling in self.tilings)
        text = (
            f"Winograd F({y.outputs}x{x.outputs}, {y.taps}x{x.taps}), blocks of {self.block} tiles, "
            f"{self.mr} tiles by {self.panels[0].channels} channels in registers"
        )
        text += "" if self.stored else f", weights transformed {self.chunk} channels at a time"
        return text + (f", channels in {self.parts} parts" if self.parts > 1 else "")
