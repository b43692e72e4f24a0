"""The positions of the largest values: of one in many rows at a time, or of any number in one row at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import log, log2
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import typical
from layergen.kernels.base import Problem
from layergen.kernels.indexing.positions import loops_around
from layergen.kernels.moves import loading_cycles
from layergen.kernels.nest import Nest, NestSchedule, others
from layergen.ops import TopK

KEY_BYTES = 8
ENTRY_CYCLES, LEVEL_CYCLES = 25, 6  # for a value that enters the heap, and for each level that it sinks


class Selection(NestSchedule[TopK]):
    exact = True

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        return [view.dtype for view in (*problem.inputs, *problem.outputs)] == [DType.FLOAT32, DType.INT32]

    @property
    def length(self) -> int:
        return self.problem.inputs[0].shape[self.op.axis]

    @property
    def step(self) -> int:
        return self.problem.inputs[0].strides[self.op.axis]

    @property
    def title(self) -> str:
        return "arg_max" if self.op.count == 1 else "top_k"


@dataclass(frozen=True)
class ArgMax(Selection):
    algorithm = "arg_max"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["ArgMax"]:
        if isinstance(problem.op, TopK) and problem.op.count == 1 and not problem.band_rows:
            yield cls(problem)

    @cached_property
    def nest(self) -> Nest:
        loops = loops_around(self.problem, self.op.axis, outputs_too=True)
        run = min(loops, key=lambda loop: (typical(loop.size) < self.target.lanes, abs(typical(loop.strides[0]))))
        return Nest.of(self.problem, others(loops, run), [run], self.length)

    def estimate(self) -> float:
        (run,) = self.nest.inner
        return self.nest.calls * self.vectors(run) * self.length * (3 + loading_cycles(self.target, run.strides[0]))

    def dimensions(self) -> dict[str, int]:
        in_step, out_step = self.nest.inner[0].strides
        return {"LENGTH": self.length, "AXIS_STEP": self.step, "IN_STEP": in_step, "OUT_STEP": out_step}

    def describe(self) -> str:
        return "a row in each lane"


@dataclass(frozen=True)
class Heap(Selection):
    algorithm = "heap"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Heap"]:
        if isinstance(problem.op, TopK) and not problem.band_rows:
            yield cls(problem)

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, loops_around(self.problem, self.op.axis, outputs_too=True), [], self.length)

    @property
    def scratch_bytes(self) -> int:
        return KEY_BYTES * (self.op.count + 1)

    def estimate(self) -> float:
        entries = self.op.count * (2 + log(self.length / self.op.count))  # if the values are in random order
        scan = self.target.vectors(self.length) * (1 + loading_cycles(self.target, self.step))
        return self.nest.calls * (scan + entries * (ENTRY_CYCLES + LEVEL_CYCLES * log2(self.op.count)))

    def dimensions(self) -> dict[str, int]:
        out_step = self.problem.outputs[0].strides[self.op.axis]
        return {"LENGTH": self.length, "AXIS_STEP": self.step, "COUNT": self.op.count, "RANK_STEP": out_step}

    def describe(self) -> str:
        return f"a heap of the best {self.op.count}"


ALGORITHMS = (ArgMax, Heap)
