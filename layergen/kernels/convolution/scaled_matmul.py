"""The product of two computed matrices in 16 bits: each row of the left and each column of the right has a scale."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from layergen.common.sizes import is_open, typical
from layergen.kernels.base import Problem, ceil_div, even_size
from layergen.kernels.convolution.common import FLOAT, cut_panels
from layergen.kernels.convolution.int16 import MOST_ROWS as MOST_SCALED
from layergen.kernels.convolution.int16 import TERMS, Int16Sums
from layergen.kernels.convolution.matmul import STORE_CYCLES, TILE_CYCLES, TiledProduct, tile_rows
from layergen.kernels.convolution.register_tile import FLOAT32, INT16, RegisterTile

GROUP_SHARE = 1 / 2  # of L2, for the scaled columns
SHORTEST_CHUNK = 128  # terms
BLOCK_CYCLES, COLUMN_CYCLES = 60, 3  # to begin scaling rows, and to scale a vector of the right side


@dataclass(frozen=True)
class ScaledProduct(TiledProduct):
    paired: bool

    algorithm = "scaled_matmul"
    precisions = ("16bit",)

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[ScaledProduct]:
        plain = next(TiledProduct.candidates(problem), None)
        if plain and problem.inputs[0].runs_along(-1) and not is_open(plain.sizes[1]):
            height, depth, width = plain.sizes
            across = problem.target.vectors(typical(width))
            for sums in Int16Sums.forms(problem.target, _chunk_terms(depth)):
                for tile in sums.largest_tiles(across):
                    nr = even_size(across, tile.vectors) * problem.target.lanes
                    yield cls(problem, tile_rows(height, tile), nr, True, sums.paired)

    @property
    def sums(self) -> Int16Sums:
        return Int16Sums(self.target, _chunk_terms(self.sizes[1]), self.paired)

    @property
    def chunks(self) -> int:
        return self.sizes[1] // self.sums.terms

    @property
    def scaled_tile(self) -> RegisterTile:
        return replace(self.tile, dot=INT16)

    @property
    def words(self) -> tuple[str, ...]:
        return FLOAT32.words + INT16.words

    @property
    def group(self) -> int:
        fitting = int(GROUP_SHARE * self.target.cpu.l2) // (self.chunks * self.sums.panel_rows * self.tile.row_bytes)
        return self.nr * even_size(ceil_div(self.sizes[2], self.nr), max(1, fitting))

    @property
    def block(self) -> int:
        """The rows that are scaled together, and then go through a group's panels."""
        return self.mr * even_size(ceil_div(self.sizes[0], self.mr), MOST_SCALED // self.mr)

    @property
    def scratch_bytes(self) -> int:
        """For the panels, a block's rows, and its sums so far."""
        row = self.sums.pitch + self.group * (self.chunks > 1)
        return FLOAT * (self.chunks * self.group * self.sums.panel_rows + self.block * row)

    def estimate(self) -> float:
        (height, depth, width), sums = self.sizes, self.sums
        matrices, groups = self.nest.calls // self.nest.outer[-1].size, self.nest.outer[-1].size
        cycles = groups * (height * sums.scaling_cycles + ceil_div(height, self.block) * BLOCK_CYCLES)
        for panel in cut_panels(width, self.nr, self.target.lanes):
            tile = replace(self.scaled_tile, vectors=self.target.vectors(panel.width))
            from_l2 = tile.row_bytes if sums.panel_rows * tile.row_bytes > self.target.cpu.l1 else 0
            finishing = tile.sums * (STORE_CYCLES + self.epilogue.overlapped_cycles) + TILE_CYCLES
            cycles += panel.count * ceil_div(height, self.mr) * (sums.cycles(tile, from_l2) + finishing)
        scalings = matrices + (self.problem.threads - 1) / groups  # threads that share a group each scale it
        return matrices * self.chunks * cycles + scalings * COLUMN_CYCLES * depth * self.target.vectors(width)

    def dimensions(self) -> dict[str, int]:
        cuts = {"GROUP": self.group, "BLOCK": self.block, "CHUNKS": self.chunks}
        return super().dimensions() | self.sums.dimensions() | cuts

    def describe(self) -> str:
        return f"{self.sums.describe()}, tiles of {self.mr} rows by {self.nr} columns"


def _chunk_terms(depth: int) -> int:
    """A long sum is cut into equal chunks, with scales of their own, if it can be."""
    return max((terms for terms in range(SHORTEST_CHUNK, TERMS.stop) if depth % terms == 0), default=depth)


ALGORITHMS = (ScaledProduct,)
