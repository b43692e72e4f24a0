"""Windows that slide over each channel alone: depthwise convolution, max pooling and average pooling.

A tile is a column of outputs, one vector wide. It visits the window's columns in turn and loads each input row once
for all the outputs that use it. Vectors run along the channels or along the row; only the loads differ.
Groups that lie within a vector slide too: each of their channels is spread over its group in turn.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import bounds, is_open, typical
from layergen.common.text import counted
from layergen.kernels.base import LINE_FLOATS, Problem, Rows, ceil_div, even_size, headroom, round_up
from layergen.kernels.convolution.common import AXES, Epilogue, epilogue_of
from layergen.kernels.costs import expression_cycles
from layergen.kernels.pooling.sliding_tile import TileRows
from layergen.kernels.pooling.windowed import FOLLOWED_ROWS, MOST_UNROLLED, TILE_CYCLES, Windowed, always_meets
from layergen.ops import AvgPool, Conv, MaxPool

MOST_TILE_KINDS = 4  # tile functions; a layer that needs more loops over the window's rows instead
HALO_SHARE = 1 / 8  # of L2
WAY_FLOATS = 1024  # L1's sets repeat this far apart
SPLIT_LOAD = 2.4  # loads that a masked vector costs when it straddles cache lines
EXPOSED = 0.25  # the part of moving or computing that the longer of the two does not hide
ADDRESS_CYCLES, LOOPED_ROW_CYCLES = 0.3, 4  # for a row of a tile: unrolled, or in a loop
SPARSE_LOSS = 0.3  # of bandwidth, when a block takes too little of each pixel to stream well


@dataclass(frozen=True)
class Sliding(Windowed[Conv | MaxPool | AvgPool]):
    along: str  # what the vectors run along: "channels" or "pixels"
    height: int  # outputs in a tile; 0 for a single one that loops over the window's rows
    block: int  # vectors of channels to take across a row before the next ones

    algorithm = "sliding"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Sliding]:
        op, lanes = problem.op, problem.target.lanes
        if isinstance(op, Conv):
            outputs, inputs = problem.inputs[1].shape[:2]
            if outputs != inputs * op.groups or lanes % inputs or (inputs > 1 and op.groups == 1):
                return
        elif not (isinstance(op, AvgPool) or (isinstance(op, MaxPool) and not op.indices)):
            return
        for along, axis in AXES.items():
            outline = cls(problem, along, 0, 1)
            alone = outline.group_inputs == 1
            if outline.image.runs_along(axis) and outline.epilogue.fits and (alone or along == "channels"):
                unrolled = [replace(outline, height=height) for height in outline._heights()]
                for schedule in [k for k in unrolled if len(k.tiles) <= MOST_TILE_KINDS] or [outline] * alone:
                    yield from (replace(schedule, block=block) for block in outline._blocks())

    def _heights(self) -> set[int]:
        y, outputs = self.window.y, typical(self.result.shape[2])
        if y.kernel > MOST_UNROLLED:
            return set()
        spare = self.target.isa.registers - 4
        if isinstance(self.op, Conv):
            most = max(1, min(14, spare - y.kernel * (2 if self.by_pairs else 1)))
        else:
            held = spare * 2 // 3 if self.by_pairs else spare  # rows; parting a pair takes registers too
            most = max(1, (held - y.extent) // y.stride + 1, 4 if y.kernel > 5 else 1)
        rows = self.problem.band_rows or outputs
        heights = {even_size(rows, min(limit, most)) for limit in (2, 4, 8, 14, most)}
        heights.add(ceil_div(rows, round_up(ceil_div(rows, most), self.problem.threads)))
        if not isinstance(self.op, Conv) and y.stride == 1 and rows <= spare:
            heights.add(rows)
        return heights

    def _blocks(self) -> set[int]:
        vectors = self.target.vectors(typical(self.image.shape[1]))
        return {1} if self.along == "pixels" else {even_size(vectors, most) for most in (vectors, 4, 2)}

    @cached_property
    def epilogue(self) -> Epilogue:
        return epilogue_of(self.problem, AXES[self.along])

    @property
    def group_inputs(self) -> int:
        return self.problem.inputs[1].shape[1] if isinstance(self.op, Conv) else 1

    @property
    def title(self) -> str:
        return super().title.replace("depthwise", "conv") if self.group_inputs > 1 else super().title

    @property
    def by_pairs(self) -> bool:
        """Whether two vectors of a row hold a pair of taps, in their even and their odd lanes."""
        return self.along == "pixels" and (self.window.x.stride, self.window.x.dilation) == (2, 1)

    @property
    def height_is_open(self) -> bool:
        return is_open(self.image.shape[2], self.result.shape[2], self.window.y.before)

    @cached_property
    def tiles(self) -> list[tuple[TileRows, int]]:
        """From the top, each kind of tile and the row group at which it ends."""
        y, (_, _, outputs, _) = self.window.y, self.result.shape
        if not self.height:
            return []
        if self.height_is_open:
            return self._open_tiles()

        def at_an_edge(group: int) -> bool:
            last = (group + 1) * self.height - 1
            inside = y.position(group * self.height) >= 0 and y.position(last, y.kernel - 1) < self.image.shape[2]
            return not inside or last >= outputs

        def tile(group: int) -> TileRows:
            first = group * self.height
            rows, top = range(first, min(first + self.height, outputs)), y.position(first)
            taps = [[(tap, y.position(row, tap)) for tap in range(y.kernel)] for row in rows]
            inside = [tuple((tap, row - top) for tap, row in each if 0 <= row < self.image.shape[2]) for each in taps]
            divisors = self.op.counts(0, self.image.shape[2], rows).tolist() if isinstance(self.op, AvgPool) else []
            return TileRows(tuple(inside), tuple(divisors))

        runs: list[tuple[TileRows, int]] = []
        groups, first = range(self.row_groups), 0
        while first in groups and len(runs) <= MOST_TILE_KINDS:
            end = first + 1 if at_an_edge(first) else bisect_left(groups, True, first, key=at_an_edge)
            runs.append((tile(first), end))
            first = end
        return runs

    def _open_tiles(self) -> list[tuple[TileRows, int]]:
        """A whole tile can leave the image by no more than the padding, so it tests just those rows."""
        y, outputs = self.window.y, self.result.shape[2]
        pairs = [[(tap, row * y.stride + tap * y.dilation) for tap in range(y.kernel)] for row in range(self.height)]
        reach = (self.height - 1) * y.stride + y.extent
        whole = TileRows(tuple(map(tuple, pairs)), (), bounds(y.before)[1], reach - bounds(y.after)[1])
        last = replace(whole, outputs=whole.outputs[:-1], sure_to=y.extent - bounds(y.after)[1], partial=True)
        return [(whole, outputs // self.height), (last, self.row_groups)][: 1 + bool(outputs % self.height)]

    @property
    def blocks(self) -> int:
        channels = self.image.shape[1]
        return channels if self.along == "pixels" else ceil_div(self.target.vectors(channels), self.block)

    @property
    def units(self) -> int:
        return self.image.shape[0] * self.row_groups * (1 if self.problem.band_rows else self.blocks)

    @property
    def fetches_halo(self) -> bool:
        """Whether a thread first prefetches the rows that it shares with its neighbours."""
        shared = self.problem.threads > 1 and self.along == "channels" and not self.rows
        row_bytes = self.image.typical.bytes // typical(self.image.shape[0] * self.image.shape[2])
        return (
            shared and 0 < (self.window.y.extent - self.window.y.stride) * row_bytes <= HALO_SHARE * self.target.cpu.l2
        )

    @property
    def rows(self) -> Rows | None:
        return Rows(self.tile_rows, self.window.y) if self.problem.band_rows else None

    @property
    def shares_channels(self) -> bool:
        return self.along == "channels" and self.problem.splits_unevenly(self.image.shape[0] * self.row_groups)

    @property
    def packed_inputs(self) -> range:
        return range(1, self.op.first_extra) if isinstance(self.op, Conv) else range(0)

    @property
    def packed_bytes(self) -> int:
        width = self.target.lanes if self.along == "channels" else 1
        floats = round_up(self.image.shape[1], width) * (1 + self.group_inputs * self.window.taps) + 1
        return floats * self.image.dtype.size if isinstance(self.op, Conv) else 0

    @property
    def columns_clipped(self) -> bool:
        x = self.window.x
        overhang = x.position(self.result.shape[3] - 1, x.kernel - 1) - self.image.shape[3]
        return x.before != 0 or (x.after != 0 and bounds(overhang)[1] >= 0)

    @property
    def starts_from_a_tap(self) -> bool:
        """Whether a row's maximum starts as its first tap, to save a comparison. Taps are then held to the image."""
        x = self.window.x
        if not isinstance(self.op, MaxPool) or self.op.floored or x.kernel > 4 or not self.height:
            return False
        return self.along == "pixels" or always_meets(x, self.image.shape[3])

    @property
    def from_afar(self) -> bool:
        """Whether its tensors overflow L2."""
        return sum(self.problem.outer_bytes) > self.target.cpu.l2 * self.problem.threads

    @property
    def ahead(self) -> int:
        """The floats from a tile's first input to those that it prefetches: the next tile down, or a few across."""
        if (
            not (self.from_afar and self.problem.outer_bytes[0] and self.height)
            or max(axis.stride for axis in self.window) > 2
        ):
            return 0
        _, _, row, pixel = self.image.strides
        return (
            self.height * self.window.y.stride * row if self.along == "pixels" else (self.window.x.extent + 3) * pixel
        )

    def estimate(self) -> float:
        batch, channels, height, width = self.result.shape
        y = self.window.y
        outputs = height / self.row_groups
        rows = min(outputs * y.kernel, (outputs - 1) * y.stride + y.extent, self.image.shape[2])
        computing, moving = self._computing_cycles(rows, outputs), self._moving_cycles(rows, outputs)
        tiles = (
            channels * self.target.vectors(width) if self.along == "pixels" else self.target.vectors(channels) * width
        )
        return batch * self.row_groups * tiles * (max(computing, moving) + EXPOSED * min(computing, moving))

    def _computing_cycles(self, rows: float, outputs: float) -> float:
        """For a tile that reads that many rows."""
        (y, x), target, fma = self.window, self.target, self.target.fma_cycles
        loads = 1 if self.along == "channels" else SPLIT_LOAD if x.stride == 1 or self.by_pairs else target.lanes
        if isinstance(self.op, Conv):
            waiting = y.kernel * target.cpu.fma_latency / 2  # two tiles overlap
            tap = max(outputs * y.kernel * fma, (rows * loads + y.kernel) * target.load_cycles, waiting)
            activation = 0.6 * expression_cycles(self.op.epilogue)  # the rest hides behind the next tile
            closing = outputs * (ADDRESS_CYCLES + len(self.epilogue.extras) + activation)
        else:
            keeps_nan = isinstance(self.op, MaxPool) and not self.op.skip_nan
            combine = 1.6 * fma if keeps_nan else fma  # a second instruction, which partly has a port of its own
            tap = rows * max(loads * target.load_cycles, combine)
            closing = outputs * (fma + combine * min(3, y.kernel - 1)) + y.kernel
        tap += y.kernel * (ADDRESS_CYCLES + LOOPED_ROW_CYCLES * (not self.height))
        return x.kernel * self.group_inputs * (tap + 1) + closing + 2 * TILE_CYCLES

    def _moving_cycles(self, rows: float, outputs: float) -> float:
        """What a tile's traffic with L2 costs."""
        x, vector = self.window.x, self.target.isa.vector_bytes / self.target.cpu.l2_rate
        fresh = min(x.stride, x.kernel)
        if self.along == "pixels":
            return min(1.0, self.image.shape[3] / self.target.lanes) * (rows * fresh + outputs) * vector
        # A tile reads its rows again for each tap, from L2 if they and their neighbours overflow L1 or a set of it.
        sets = WAY_FLOATS // max(LINE_FLOATS, gcd(self.image.strides[2], WAY_FLOATS))
        column_bytes = (rows * x.extent + outputs) * self.block * self.target.isa.vector_bytes
        ways, usable, queued_stores, halving_rows = 10, 0.8, 4, 20
        crowding = max((rows + outputs) / sets / ways, column_bytes / self.target.cpu.l1)
        reads = fresh + (x.kernel - fresh) * min(1.0, max(0.0, crowding - usable))
        followed = FOLLOWED_ROWS if x.kernel > x.stride else FOLLOWED_ROWS // 2
        unfollowed = max(0.0, rows + outputs - followed) / halving_rows * self.from_afar
        stores = outputs * max(1.0, outputs / sets / queued_stores)  # those that follow one another into one set wait
        sparse = self.block == 2 < self.target.vectors(self.image.shape[1])
        return (1 + SPARSE_LOSS * sparse) * (rows * reads + stores) * vector * (1 + unfollowed)

    def dimensions(self) -> dict[str, int]:
        dimensions = super().dimensions() | self.epilogue.dimensions()
        dimensions |= {"BLOCKS": self.blocks, "BLOCK_C": self.block * self.target.lanes, "AHEAD": self.ahead}
        dimensions |= {"FILTER": 1 + self.group_inputs * self.window.taps, "GROUP_IN": self.group_inputs}
        dimensions |= {"ALL_FINITE": self.packed_bytes // DType.FLOAT32.size - 1}
        if isinstance(self.op, AvgPool):
            dimensions["HEADROOM"] = headroom(self.window.taps)
            for side, size, (before, after) in zip("HW", self.image.shape[2:], self.op.counted):
                dimensions |= {f"COUNT_FROM_{side}": -before, f"COUNT_TO_{side}": size + after}
        return dimensions

    def describe(self) -> str:
        text = f"sliding window, vectors along {self.along}, tiles of {counted(self.tile_rows, 'row')}"
        return text + (f", {counted(self.block, 'vector')} of channels at a time" if self.along == "channels" else "")


ALGORITHMS = [Sliding]
