"""Copies and conversions whose source and destination run along different axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import bounds, is_open, lesser, typical
from layergen.kernels.base import Problem
from layergen.kernels.elementwise.formula import Formula
from layergen.kernels.moves import CALL_CYCLES, can_weave, loading_cycles, storing_cycles, weaving_cycles
from layergen.kernels.nest import Loop, Nest, others, output_loops
from layergen.ops import X

SOURCE, DESTINATION = 0, -1


def _moves(problem: Problem[Any]) -> bool:
    """Whether it is a copy, or a formula that converts from or to another type than float32."""
    if not problem.inputs:
        return False
    converts = {problem.inputs[0].dtype, problem.outputs[0].dtype} != {DType.FLOAT32}
    return converts or (problem.op.expr == X and len(problem.inputs) == 1)


def _moving(loops: list[Loop], view: int) -> list[Loop]:
    """The loops that a schedule may take over, from the view's fastest to its slowest."""
    moving = [loop for loop in loops if loop.role != "images" and loop.strides[view]]
    return sorted(moving, key=lambda loop: max(map(abs, bounds(loop.strides[view]))))


@dataclass(frozen=True)
class Blocks(Formula):
    """Transposes squares in registers. It takes the longer side of the matrix a `block` of floats at a time."""

    block: int

    algorithm = "blocks"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Blocks"]:
        if _moves(problem) and len(problem.inputs) == 1:
            loops = output_loops(problem)
            fastest = _moving(loops, SOURCE)
            if fastest and fastest[0] is not loops[-1] and loops[-1].strides[DESTINATION] == 1:
                yield from (cls(problem, block) for block in cls(problem, 0).blocks)

    @property
    def read(self) -> Loop:
        """The loop that vectors are loaded along."""
        return _moving(self.loops, SOURCE)[0]

    @property
    def written(self) -> Loop:
        return self.loops[-1]

    @cached_property
    def sides(self) -> list[Loop]:
        """The side that is cut into units, then the other."""
        sides = self.read, self.written
        return sorted(sides, key=lambda loop: (loop.role != "rows", not is_open(loop.size), -typical(loop.size)))

    @property
    def copies_floats(self) -> bool:
        return self.raw and self.types[0] == DType.FLOAT32

    @property
    def staged(self) -> bool:
        """Whether a square's rows would all land in one set of the L1 cache, so that blocks go by way of scratch."""
        crowded = self.sides[0] is self.written and typical(self.read.strides[DESTINATION]) % 512 == 0
        return crowded and self.types[DESTINATION] == DType.FLOAT32

    @property
    def blocks(self) -> tuple[int, ...]:
        """The likeliest first. Stores that lie a multiple of 1 KiB apart do best close together."""
        if self.staged:
            return 256, 128, 64
        return (32, 64, 16) if typical(self.read.strides[DESTINATION]) % 256 == 0 else (64, 16, 256)

    @property
    def scratch_bytes(self) -> int:
        return self.staged * self.block * self.target.isa.vector_bytes

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, others(self.loops, *self.sides), self.sides)

    def estimate(self) -> float:
        target, lanes = self.target, self.target.lanes
        loads = min(lanes, self.written.size) * loading_cycles(target, self.read.strides[SOURCE])
        stores = min(lanes, self.read.size) * storing_cycles(target)
        square = (loads + stores) * (1 + self.staged / 2) + lanes * (
            weaving_cycles(target, lanes) + self.formula_cycles
        )
        return self.nest.calls * (2 * CALL_CYCLES + prod(map(self.vectors, self.sides)) * square)

    def dimensions(self) -> dict[str, int]:
        width = self.sides[1].size
        return {
            "BLOCK": self.block,
            "WIDTH": width,
            "SQUARE": lesser(width, self.target.lanes),
            "IN_ROW": self.written.strides[SOURCE],
            "IN_STEP": self.read.strides[SOURCE],
            "OUT_ROW": self.read.strides[DESTINATION],
        }

    def describe(self) -> str:
        return f"transposes {self.written.size} rows of {self.read.size}, in blocks of {self.block}"


@dataclass(frozen=True)
class Weave(Formula):
    """Interleaves a few planes, or parts them. The `woven` view's `depth` fastest loops count the planes."""

    woven: int
    depth: int

    algorithm = "weave"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Weave"]:
        if not _moves(problem):
            return
        for woven in (SOURCE, DESTINATION):
            ways = 1
            for depth, loop in enumerate(_moving(output_loops(problem), woven)):
                backwards = woven == SOURCE and depth == 0 and loop.strides[woven] == -1
                if loop.strides[woven] != ways and not backwards:
                    break
                schedule = cls(problem, woven, depth)
                if can_weave(problem.target, ways) and (depth == 1 or not schedule.reverses):
                    yield schedule
                if loop.role or is_open(loop.size):
                    break
                ways *= loop.size

    @property
    def run(self) -> Loop:
        return _moving(self.loops, self.woven)[self.depth]

    @property
    def plane_loops(self) -> list[Loop]:
        return _moving(self.loops, self.woven)[: self.depth][::-1]

    @property
    def planes(self) -> int:
        return prod(loop.size for loop in self.plane_loops)

    @property
    def reverses(self) -> bool:
        """Whether the source has its planes last to first, as blue, green and red."""
        return self.plane_loops[-1].strides[self.woven] < 0

    @property
    def interleaves(self) -> bool:
        return self.woven == DESTINATION

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, others(self.loops, self.run, *self.plane_loops), [self.run], self.planes)

    def estimate(self) -> float:
        target, ways = self.target, self.planes
        steps = list(self.run.strides)
        steps[self.woven] = 1
        each = sum(loading_cycles(target, step) for step in steps[:-1]) + storing_cycles(target, steps[-1])
        each += weaving_cycles(target, ways) + self.formula_cycles
        return self.nest.calls * (CALL_CYCLES + self.vectors(self.run) * ways * each)

    def dimensions(self) -> dict[str, int]:
        return {"PLANES": self.planes} | self.steps(self.run)

    def describe(self) -> str:
        return f"{'interleaves' if self.interleaves else 'parts'} {self.planes} planes of {self.run.size}"


ALGORITHMS = (Blocks, Weave)
