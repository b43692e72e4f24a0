"""A formula on strided tensors: copies, fills, activations and broadcast arithmetic."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import is_open, settled
from layergen.kernels.base import LINE_BYTES, LINE_FLOATS, Problem, ceil_div
from layergen.kernels.elementwise.formula import CLOSED, ROUNDINGS, Formula, divides, is_whole, needs_integers
from layergen.kernels.moves import CALL_CYCLES, loading_cycles, storing_cycles
from layergen.kernels.nest import Loop, Nest, others, output_loops
from layergen.ops import Expr

EXPOSED = 0.3  # the part of moving or computing that the longer of the two does not hide


@dataclass(frozen=True)
class Runs(Formula):
    """Vectors lie along one loop. With `Integers` it solves every problem."""

    along: int

    algorithm = "runs"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Runs"]:
        loops = list(map(settled, output_loops(problem)))
        yield cls(problem, len(loops) - 1)
        longest = max(range(len(loops)), key=lambda index: (loops[index].role != "images", loops[index].size))
        if loops[-1].size < min(problem.target.lanes, loops[longest].size):
            yield cls(problem, longest)

    @property
    def run(self) -> Loop:
        return self.loops[self.along]

    @cached_property
    def nest(self) -> Nest:
        grain = LINE_BYTES // self.types[-1].size
        return Nest.of(self.problem, others(self.loops, self.run), [self.run], grain=max(grain, LINE_FLOATS))

    @property
    def copies_bytes(self) -> bool:
        """Whether it copies dense runs of narrow elements, which need not be spread over lanes."""
        return self.raw and self.types[0].size < DType.FLOAT32.size and self.run.strides == (1, 1)

    def estimate(self) -> float:
        if self.copies_bytes:
            vectors = ceil_div(self.run.size * self.types[0].size, self.target.isa.vector_bytes)
            return self.nest.calls * (
                CALL_CYCLES + vectors * (loading_cycles(self.target) + storing_cycles(self.target))
            )
        *steps, output_step = self.run.strides
        moving = sum(loading_cycles(self.target, step) for step in steps) + storing_cycles(self.target, output_step)
        shorter, longer = sorted([moving, self.formula_cycles])
        return self.nest.calls * (CALL_CYCLES / 2 + self.vectors(self.run) * (longer + EXPOSED * shorter))

    def dimensions(self) -> dict[str, int]:
        return self.steps(self.run)

    def describe(self) -> str:
        return f"y = {self.op.expr}, in runs of {self.run.size}"


class Integers(Runs):
    """For integers that floats would round. It takes one element at a time."""

    algorithm = "integers"
    in_integers = True
    roundings = ROUNDINGS

    def is_whole(self, expr: Expr) -> bool:
        return is_whole(expr, self.types)

    def divides(self, expr: Expr) -> bool:
        return divides(expr, self.types)

    def needs_integers(self, expr: Expr) -> bool:
        return needs_integers(expr, self.types)

    @property
    def words(self) -> tuple[str, ...]:
        functions = {part.function for part in self.op.expr.walk()}
        whole = [f"whole_{name}" if name in CLOSED else f"whole_{name}_div" for name in functions]
        return *whole, *(f"vec_{name}" for name in functions)

    def estimate(self) -> float:
        return self.nest.calls * (CALL_CYCLES + self.run.size * (1 + self.op.expr.size))


class ShortPixels(Formula):
    """For pixels of a few channels: vectors run across pixels, and broadcast operands are permuted to match."""

    algorithm = "short_pixels"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["ShortPixels"]:
        if len(loops := output_loops(problem)) >= 2:
            pixels, channels = loops[-2:]
            kinds = cls(problem).kinds
            few = not is_open(channels.size) and channels.size <= problem.target.lanes // 2
            if few and not channels.role and pixels.role != "images" and all(kinds) and kinds[-1] == "dense":
                yield cls(problem)

    @property
    def channels(self) -> int:
        return self.loops[-1].size

    @property
    def kinds(self) -> list[str | None]:
        """How each view varies."""
        known = {(self.channels, 1): "dense", (0, 1): "channel", (1, 0): "pixel", (0, 0): "scalar"}
        return [known.get(strides) for strides in zip(self.loops[-2].strides, self.loops[-1].strides)]

    @property
    def lane_tables(self) -> dict[str, list[list[int]]]:
        """The channel and the pixel of each lane, in the vectors that hold one vector's worth of pixels."""
        lanes = self.target.lanes
        vectors = [range(first, first + lanes) for first in range(0, self.channels * lanes, lanes)]
        tables = {
            "channel": [[cell % self.channels for cell in vector] for vector in vectors],
            "pixel": [[cell // self.channels for cell in vector] for vector in vectors],
        }
        return {kind: table for kind, table in tables.items() if kind in self.kinds}

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, self.loops[:-2], [self.loops[-2]], self.channels)

    def estimate(self) -> float:
        each = len(self.kinds) * loading_cycles(self.target) + self.formula_cycles
        return self.nest.calls * (CALL_CYCLES + self.vectors(self.loops[-2]) * self.channels * each)

    def dimensions(self) -> dict[str, int]:
        return {"CHANNELS": self.channels}

    def describe(self) -> str:
        return f"y = {self.op.expr}, in runs of {self.loops[-2].size} pixels of {self.channels} channels"


ALGORITHMS = (Runs, Integers, ShortPixels)
