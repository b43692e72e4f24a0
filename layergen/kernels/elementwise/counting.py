"""Open sizes as values."""

from collections.abc import Iterator
from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import LINE_FLOATS, Problem, Schedule, ceil_div
from layergen.ops import Count


class Counting(Schedule[Count]):
    algorithm = "count"
    title = "count"
    dtypes = (DType.FLOAT32, DType.INT32, DType.INT64)
    exact = True

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Counting"]:
        if isinstance(problem.op, Count) and not problem.band_rows:
            yield cls(problem)

    @property
    def units(self) -> int:
        return ceil_div(self.op.length, LINE_FLOATS)

    def estimate(self) -> float:
        return self.op.length

    def dimensions(self) -> dict[str, int]:
        (step,) = self.problem.outputs[0].strides
        return {"START": self.op.start, "LENGTH": self.op.length, "GRAIN": LINE_FLOATS, "OUT_STEP": step}

    def describe(self) -> str:
        return "one by one"


ALGORITHMS = (Counting,)
