"""Winograd convolution over channels-last images.

For each block of tiles: transform the inputs, multiply point by point with the transformed weights, transform back.
A stride splits the input into phases that act as further channels; a dilation interleaves the tiles.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from layergen.kernels.base import (
    Problem,
    Schedule,
    ceil_div,
    even_size,
    round_up,
)
from layergen.kernels.convolution.common import (
    FLOAT,
    RESIDENT_SHARE,
    busiest_part,
    epilogue_of,
    useful_parts,
)
from layergen.kernels.convolution.register_tile import RegisterTile
from layergen.kernels.convolution.toom_cook import output_sizes
from layergen.kernels.convolution.winograd_layout import WinogradLayout
from layergen.kernels.costs import missing
from layergen.ops import Conv
from layergen.targets import MIB

LONGEST_STRIDE = 4
TILINGS_KEPT = 5  # tile sizes that get the full estimate
LEAST_ROWS_SHARE = 5 / 8  # of the rows that fit the registers
BLOCK_SHARES = 1, 1 / 2, 1 / 6  # of L2, for a block's inputs and products
SLAB_BLOCK_SHARE = 4  # where every block transforms the weights again
SLAB_CHANNELS = 32  # fewer send the products to L2 too often, and more overflow it
LARGE_PROGRAM, MOST_STORED = 512 * MIB, 13 * MIB  # in such a program, larger weights are transformed while it runs

# Beside their arithmetic, in units of a store: what the transforms take for a point, and for an output.
INWARD_POINT, OUTWARD_POINT, OUTWARD_OUTPUT = 1.8, 0.8, 1.2
INWARD_CYCLES, OUTWARD_CYCLES, JUDGING_CYCLES = 20, 25, 100  # for a tile's vector, or a tile's group
CHUNK_CYCLES, POINT_CYCLES = 10, 6  # to start and end the sums
STORED_SUM, SLAB_SUM = 0.4, 1.5  # stores for a sum at the end of a chunk: to L1, or added to L2
ROOMY_SHARE = 0.5  # of L2; scratch that fills it further slows these down, by up to this much:
SPILLED_MULTIPLY, SPILLED_TRANSFORMS = 0.1, 0.6


@dataclass(frozen=True)
class Winograd(WinogradLayout):
    algorithm = "winograd"
    family = "winograd"
    hides_traffic = 0.25

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        if not isinstance(problem.op, Conv) or not (problem.inputs[0].channels_last and epilogue_of(problem, 1).fits):
            return
        window = problem.op.window
        if all(axis.kernel <= axis.stride for axis in window) or any(
            axis.stride > LONGEST_STRIDE or (axis.stride > 1 and axis.dilation > 1) for axis in window
        ):
            return
        yield from cls(problem, 1, 1, 1, 1, 1, 1).settings_from(cls._all_schedules)

    def _all_schedules(self) -> Iterator[Winograd]:
        problem, taps = self.problem, [ceil_div(axis.kernel, axis.stride) for axis in self.window]
        outlines = [replace(self, height=height, width=width) for height, width in product(*map(output_sizes, taps))]
        accurate = [outline for outline in outlines if outline.accurate]
        large = [o for o in accurate if o.from_memory and o.transformed_bytes > problem.target.cpu.l2]
        if problem.all_weight_bytes > LARGE_PROGRAM:
            accurate = [outline for outline in accurate if outline.transformed_bytes <= MOST_STORED]
        for kind in accurate, [replace(outline, slab=SLAB_CHANNELS // self.window.x.stride) for outline in large]:
            for outline in sorted(kind, key=Winograd._rough_cycles)[:TILINGS_KEPT]:
                yield from outline._schedules()

    def _largest_tiles(self) -> Iterator[RegisterTile]:
        return RegisterTile.largest(self.target, self.group_vectors)

    def _schedules(self) -> Iterator[Winograd]:
        target, threads = self.target, self.problem.threads
        tiles = self.tiles_per_call
        for largest in self._largest_tiles():
            fitting = [replace(largest, mr=mr) for mr in range(largest.mr, int(LEAST_ROWS_SHARE * largest.mr), -1)]
            tile_bytes = FLOAT * self.points * (self.row_floats + largest.nr)
            shares = BLOCK_SHARES if self.stored else (*BLOCK_SHARES, SLAB_BLOCK_SHARE)
            for parts in useful_parts(threads, ceil_div(self.out_channels, largest.nr)):
                mine = ceil_div(tiles * parts, threads)
                mr = min(mine, min(fitting, key=lambda tile: ceil_div(mine, tile.mr) * tile.cycles()).mr)
                limits = {int(share * target.cpu.l2) // tile_bytes for share in shares} | {2 * mr}
                for block in {round_up(even_size(mine, max(limit, mr)), mr) for limit in limits}:
                    yield replace(self, mr=mr, vectors=largest.vectors, parts=parts, block=block)

    @property
    def _transform_cycles(self) -> tuple[float, float]:
        """For one tile: all of its input, and all of its output."""
        (y, x), add, store = self.tilings, self.target.add_cycles, self.target.store_cycles
        down, across = y.transform, x.transform
        operations = down.size * across.input_operations + across.size * down.input_operations
        vectors = y.phases * x.phases // self.run_pixels * self.target.vectors(self.run_pixels * self.in_channels)
        inward = vectors * (add * operations + INWARD_POINT * store * self.points + INWARD_CYCLES)
        operations = across.size * down.output_operations + self.height * across.output_operations
        finishing = self.height * self.width * (OUTWARD_OUTPUT * store + self.epilogue.cycles)
        outward = add * operations + OUTWARD_POINT * store * self.points + finishing + OUTWARD_CYCLES
        return inward + self.op.groups * JUDGING_CYCLES, self.op.groups * self.group_vectors * outward

    @property
    def _weight_vectors(self) -> float:
        return self.transformed_bytes / self.target.isa.vector_bytes

    @property
    def _weight_cycles(self) -> float:
        """For one pass over the weights, if it has to transform them."""
        target, (down, across) = self.target, (tiling.transform for tiling in self.tilings)
        operations = across.taps * (down.weight_operations + down.taps) + down.size * across.weight_operations
        each = target.load_cycles + max(target.store_cycles, target.fma_cycles * operations / self.points)
        return 0 if self.stored else each * self._weight_vectors

    def _rough_cycles(self) -> float:
        multiply = self.tile_count * self._weight_vectors * self.target.fma_cycles
        passes = ceil_div(self.tile_count, self.tiles_per_call)
        multiply = self.with_weight_traffic(multiply, passes, self.streamed_bytes) + passes * self._weight_cycles
        return multiply + self.tile_count * sum(self._transform_cycles)

    @property
    def _point_cycles(self) -> float:
        """For a register tile at one point, with every panel of a group."""
        terms, chunks = self.group_inputs * self.products / self.points, ceil_div(self.group_inputs, self.chunk)
        storing, cycles = (STORED_SUM if self.stored else SLAB_SUM) * self.target.store_cycles, 0.0
        for panel in self.panels:
            tile = self.tile(panel)
            uses = self.block // self.mr if terms * tile.row_bytes < RESIDENT_SHARE * self.target.cpu.l1 else 1
            step = tile.cycles(from_l2=tile.row_bytes // uses + FLOAT * self.mr)
            cycles += panel.count * (terms * step + chunks * (storing * tile.sums + CHUNK_CYCLES) + POINT_CYCLES)
        return cycles

    def estimate(self) -> float:
        teams = min(self.problem.threads, self.units) // self.parts  # each goes through all of the weights
        calls = max(ceil_div(self.tile_count, self.tiles_per_call), teams)
        tiles = self.tiles_per_call if self.problem.band_rows else ceil_div(self.tile_count, calls)
        passes = calls * ceil_div(tiles, self.block)
        multiply = self._point_cycles * self.op.groups * self.points * calls * ceil_div(tiles, self.mr)
        multiply = self.with_weight_traffic(multiply, passes, self.streamed_bytes / self.parts + self.scratch_bytes)
        multiply += passes * self._weight_cycles
        inward, outward = self._transform_cycles
        uneven = busiest_part(self.all_panels, self.parts)
        transforms = self.tile_count * (self.parts * inward + uneven * outward)
        spill = missing(self.scratch_bytes, self.target.cpu.l2, ROOMY_SHARE)
        return uneven * multiply * (1 + SPILLED_MULTIPLY * spill) + transforms * (1 + SPILLED_TRANSFORMS * spill)


ALGORITHMS = [Winograd]
