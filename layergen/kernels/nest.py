"""Loop nests over strided views: merging axes into loops, and cutting the loops into units of work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from layergen.common.dtypes import DType
from layergen.common.sizes import is_open, settled, typical
from layergen.kernels.base import LINE_FLOATS, OpT, Problem, Rows, Schedule, ceil_div, even_size, round_up
from layergen.kernels.view import View
from layergen.ops import Shape

SPAN_FLOATS = 512  # enough work to hide the divisions that locate a span


@dataclass(frozen=True)
class Loop:
    """`strides` has an entry for each view. In a band, `role` marks the loops over "images" and over "rows"."""

    size: int
    strides: tuple[int, ...]
    role: str = ""

    def continues(self, inner: Loop) -> bool:
        """Whether the two are one evenly spaced loop."""
        return self.size == 1 or self.strides == tuple(inner.size * stride for stride in inner.strides)


def merged_loops(shape: Shape, views: Sequence[View], order: Iterable[int], banded: bool = False) -> list[Loop]:
    """As few loops as visit the axes in `order`. In a band, images stay apart and rows merge only inwards."""
    roles = {0: "images", 2: "rows"} if banded else {}
    loops: list[Loop] = []
    for axis in order:
        loop = Loop(shape[axis], tuple(view.strides[axis] for view in views), roles.get(axis, ""))
        if loop.size == 1 and not loop.role:
            continue
        if loops and not loop.role and loops[-1].role != "images" and loops[-1].continues(loop):
            loops[-1] = replace(loops[-1], size=loops[-1].size * loop.size, strides=loop.strides)
        else:
            loops.append(loop)
    return loops


def output_loops(problem: Problem) -> list[Loop]:
    """The loops over a problem's inputs and then its output, in the output's order. There is at least one."""
    views, output = problem.inputs + problem.outputs, problem.outputs[0]
    loops = merged_loops(output.shape, views, output.order, bool(problem.band_rows))
    loops.sort(key=lambda loop: loop.role != "images")
    return loops or [Loop(1, (1,) * len(views))]


def others(loops: Sequence[Loop], *taken: Loop) -> list[Loop]:
    return [loop for loop in loops if not any(loop is other for other in taken)]


def counter_view(shape: Shape, axis: int) -> View:
    """A view whose offset is the position along `axis`."""
    return View.of(shape, [int(other == axis) for other in range(len(shape))])


def even_tile(floats: int, most_vectors: int, lanes: int) -> int:
    """The floats in a tile, in whole vectors, such that as few tiles as possible share `floats` evenly."""
    return lanes * even_size(ceil_div(floats, lanes), most_vectors)


@dataclass(frozen=True)
class Nest:
    """A unit is one iteration of the `outer` loops and `grain` iterations of `cut`, which is one of the other loops.

    The step runs the `walked` loops and calls a function that runs the `inner` ones.
    """

    outer: tuple[Loop, ...]
    walked: tuple[Loop, ...]
    inner: tuple[Loop, ...]
    cut: Loop
    grain: int

    @staticmethod
    def of(
        problem: Problem, around: Sequence[Loop], inner: Sequence[Loop], floats: int = 1, grain: int = LINE_FLOATS
    ) -> Nest:
        """An iteration of all `inner` loops handles `floats`. Only the first may be cut, at multiples of `grain`."""
        if problem.band_rows:
            cut = next(loop for loop in (*around, *inner) if loop.role == "rows")
            images = tuple(loop for loop in around if loop.role == "images")
            grain = cut.size // problem.outputs[0].shape[2]
            return Nest(images, tuple(others(around, *images)), tuple(inner), cut, grain)
        first, floats = len(around), floats * prod(loop.size for loop in inner)
        divisible = bool(inner) and (is_open(inner[0].size) or inner[0].size > grain)
        while first and (_extends_span(around[first - 1], floats) or not (divisible or around[first:])):
            first -= 1
            floats *= around[first].size
        outer, walked = tuple(around[:first]), tuple(around[first:])
        if walked:
            return Nest(outer, walked, tuple(inner), walked[0], 1)
        return Nest(outer, walked, tuple(inner), inner[0], grain)

    @property
    def units(self) -> int:
        return prod(loop.size for loop in self.outer) * ceil_div(self.cut.size, self.grain)

    @property
    def calls(self) -> int:
        return prod(loop.size for loop in self.outer + self.walked)


def _extends_span(loop: Loop, floats: int) -> bool:
    """An open batch of one is never what is cut: it would leave a large image to one thread."""
    return typical(floats) < SPAN_FLOATS and not (is_open(loop.size) and typical(loop.size) == 1)


class NestSchedule(Schedule[OpT]):
    """A schedule whose step is the `step` of templates/steps/_nest.j2."""

    @cached_property
    def loops(self) -> list[Loop]:
        return output_loops(self.problem)

    @cached_property
    def nest(self) -> Nest:
        raise NotImplementedError

    @cached_property
    def typical(self) -> Self:
        """It keeps these loops, which its settings count, though more may merge at the typical size."""
        schedule = super().typical
        if schedule is not self:
            vars(schedule)["loops"] = list(map(settled, self.loops))
        return schedule

    @cached_property
    def types(self) -> list[DType]:
        """Of the inputs, and then of the outputs."""
        return [view.dtype for view in self.problem.inputs + self.problem.outputs]

    @property
    def units(self) -> int:
        return self.nest.units

    @property
    def rows(self) -> Rows | None:
        return Rows() if self.problem.band_rows else None

    def vectors(self, loop: Loop) -> float:
        """How many vectors cover a loop, counting those that the end of a band leaves part empty."""
        if loop.role != "rows":
            return self.target.vectors(loop.size)
        run = min(loop.size, self.problem.band_rows * self.nest.grain)
        return round_up(run, self.target.lanes) / self.target.lanes * loop.size / run
