"""Gathering at computed positions: a run at a time where they share a position, and else one by one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import Problem
from layergen.kernels.indexing.positions import loops_around
from layergen.kernels.moves import CALL_CYCLES, storing_cycles
from layergen.kernels.nest import Nest, NestSchedule
from layergen.ops import Gather

POSITION_CYCLES = 3  # to convert one and check it


@dataclass(frozen=True)
class LookUp(NestSchedule[Gather]):
    algorithm = "look_up"
    exact = True

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        """It moves elements of any type. Positions are integers or float32."""
        types = [view.dtype for view in (*problem.inputs, *problem.outputs)]
        return len(types) == 3 and types[0] == types[2] and types[1] != DType.FLOAT16

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["LookUp"]:
        if isinstance(problem.op, Gather) and not problem.band_rows:
            yield cls(problem)

    @cached_property
    def nest(self) -> Nest:
        *around, run = loops_around(self.problem, self.op.axis, outputs_too=False)
        return Nest.of(self.problem, around, [run])

    @property
    def copies_runs(self) -> bool:
        return self.nest.inner[0].strides == (1, 0, 1)

    @property
    def title(self) -> str:
        return "gather"

    def estimate(self) -> float:
        (run,) = self.nest.inner
        each = self.vectors(run) * storing_cycles(self.target) if self.copies_runs else run.size * POSITION_CYCLES
        return self.nest.calls * (CALL_CYCLES + each)

    def dimensions(self) -> dict[str, int]:
        table, steps = self.problem.inputs[0], self.nest.inner[0].strides
        along = {"LENGTH": table.shape[self.op.axis], "AXIS_STEP": table.strides[self.op.axis]}
        return along | dict(zip(("IN_STEP", "POSITION_STEP", "OUT_STEP"), steps))

    def describe(self) -> str:
        return "a run for each position" if self.copies_runs else "one by one"


ALGORITHMS = (LookUp,)
