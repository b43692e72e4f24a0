"""The product of two computed matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from layergen.common.sizes import is_open, typical
from layergen.kernels.base import Problem, ceil_div, even_size
from layergen.kernels.convolution.common import Epilogue, cut_panels
from layergen.kernels.convolution.register_tile import RegisterTile
from layergen.kernels.nest import Loop, Nest, NestSchedule, merged_loops
from layergen.kernels.view import View
from layergen.ops import MatMul

MOST_ROWS = 12  # each takes a general register, or an offset from one
FEWEST_OPEN_ROWS = 4  # in a tile, however few are typical
PACKED_FROM = 4  # tiles down the result, that pay for copying a panel
STORE_CYCLES, TILE_CYCLES, COPY_CYCLES = 1.5, 10, 2  # for a sum, for a tile, and to pack a vector


@dataclass(frozen=True)
class TiledProduct(NestSchedule[MatMul]):
    """With `pack`, the right side's columns are first copied together."""

    mr: int
    nr: int
    pack: bool

    algorithm = "matmul"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["TiledProduct"]:
        if not isinstance(problem.op, MatMul) or problem.band_rows:
            return
        if all(view.runs_along(-1) for view in (*problem.inputs[1:], *problem.outputs)):
            height, width = problem.outputs[0].shape[-2:]
            across = problem.target.vectors(typical(width))
            for tile in RegisterTile.largest(problem.target, across):
                mr = tile_rows(height, tile)
                nr = even_size(across, tile.vectors) * problem.target.lanes
                yield cls(problem, mr, nr, pack=typical(height) > PACKED_FROM * mr and typical(width) > nr)

    @property
    def tile(self) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.target.vectors(self.nr))

    @property
    def narrow(self) -> int:
        """The columns of the panels that follow an open width's whole ones. It divides `nr`."""
        vectors, rest = self.tile.vectors, self.target.vectors(typical(self.sizes[2]) % self.nr or self.nr // 2)
        return self.target.lanes * next(count for count in range(rest, vectors + 1) if vectors % count == 0)

    @property
    def words(self) -> tuple[str, ...]:
        return self.tile.dot.words

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, K and N."""
        height, depth = self.problem.inputs[0].shape[-2:]
        return height, depth, self.problem.outputs[0].shape[-1]

    @property
    def epilogue(self) -> Epilogue:
        """Each matrix is one row of an image: its rows are the pixels, and its columns the channels."""
        result, *extras = (
            View((1, view.shape[-1], 1, view.shape[-2]), (0, view.strides[-1], 0, view.strides[-2]))
            for view in (*self.problem.outputs, *self.problem.inputs[2:])
        )
        return Epilogue(self.op.epilogue, result, tuple(extras), axis=1)

    @property
    def group(self) -> int:
        """The columns that go together through a thread's rows."""
        return self.nr

    @cached_property
    def nest(self) -> Nest:
        """Its last view counts columns."""
        (left, _, *extras), (result,) = self.problem.inputs, self.problem.outputs
        height, _, width = self.sizes
        views = [*self.problem.inputs, result, View(result.shape, (0,) * len(result.shape))]
        batches = merged_loops(result.shape, views, range(len(result.shape) - 2))
        panels = Loop(ceil_div(width, self.group), (0,) * (len(views) - 1) + (self.group,))
        rows = Loop(height, (left.strides[-2], 0, *(view.strides[-2] for view in (*extras, result)), 0))
        return Nest((*batches, panels), (), (rows,), rows, self.mr)

    @property
    def scratch_bytes(self) -> int:
        """The narrow panels of an open width are always packed, with zeros."""
        return (self.pack or is_open(self.sizes[2])) * self.sizes[1] * self.tile.row_bytes

    @property
    def title(self) -> str:
        return "matmul"

    def estimate(self) -> float:
        (height, depth, width), cycles = self.sizes, 0.0
        finishing = STORE_CYCLES + self.epilogue.overlapped_cycles
        for rows, panel in product(cut_panels(height, self.mr, 1), cut_panels(width, self.nr, self.target.lanes)):
            tile = RegisterTile(self.target, rows.width, self.target.vectors(panel.width))
            from_l2 = tile.row_bytes if depth * tile.row_bytes > self.target.cpu.l1 else 0
            each = depth * tile.cycles(from_l2=from_l2) + tile.sums * finishing + TILE_CYCLES
            cycles += rows.count * panel.count * each
        packing = self.pack * COPY_CYCLES * depth * self.target.vectors(width)
        return (cycles + packing) * self.nest.calls / self.nest.outer[-1].size

    def dimensions(self) -> dict[str, int]:
        left, right = self.problem.inputs[:2]
        return {
            **self.epilogue.dimensions(),
            **dict(zip(("M", "K", "N"), self.sizes)),
            "MR": self.mr,
            "NR": self.nr,
            "NARROW": self.narrow,
            "A_ROW": left.strides[-2],
            "A_STEP": left.strides[-1],
            "B_ROW": right.strides[-2],
        }

    def describe(self) -> str:
        return f"tiles of {self.mr} rows by {self.nr} columns" + ", from packed panels" * self.pack


def tile_rows(height: int, largest: RegisterTile) -> int:
    return even_size(max(typical(height), FEWEST_OPEN_ROWS * is_open(height)), min(MOST_ROWS, largest.mr))


ALGORITHMS = (TiledProduct,)
