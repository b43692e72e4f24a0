"""Softmax and normalisation in one step, over a few rows at a time that stay in cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import greater, is_open, lesser
from layergen.kernels.base import Problem, headroom
from layergen.kernels.costs import LONG_CYCLES, expression_cycles
from layergen.kernels.nest import Loop, Nest, NestSchedule, merged_loops
from layergen.kernels.reduction.reduce import CHUNK
from layergen.ops import Normalize

BATCH_SHARE = 1 / 4  # of L1, for the rows that are read three times
LONGEST_PLAIN_SUM = 4096
ROW_CYCLES, VECTOR_CYCLES = 8, 2.5


@dataclass(frozen=True)
class NormalizeRows(NestSchedule[Normalize]):
    algorithm = "normalize"
    dtypes = (DType.FLOAT32, DType.UINT8)

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["NormalizeRows"]:
        views = *problem.inputs, *problem.outputs
        if isinstance(problem.op, Normalize) and not problem.band_rows and all(view.runs_along(-1) for view in views):
            yield cls(problem)

    @property
    def length(self) -> int:
        return self.problem.outputs[0].shape[-1]

    @property
    def long(self) -> bool:
        """Whether a row may need compensated sums."""
        return is_open(self.length) or self.length > LONGEST_PLAIN_SUM

    @property
    def keeps_powers(self) -> bool:
        """Whether a softmax's terms wait in its output. Bytes have no room for them, so they are computed twice."""
        return self.op.kind == "softmax" and self.types[-1] == DType.FLOAT32

    @property
    def batch(self) -> int:
        """The rows whose factors are computed in one vector."""
        row_bytes = self.length * DType.FLOAT32.size
        return greater(1, lesser(self.target.lanes, int(BATCH_SHARE * self.target.cpu.l1) // row_bytes))

    @cached_property
    def nest(self) -> Nest:
        views, result = (*self.problem.inputs, *self.problem.outputs), self.problem.outputs[0]
        axes = [axis for axis in result.order if axis < len(result.shape) - 1]
        *outer, rows = merged_loops(result.shape, views, axes) or [Loop(1, (0,) * len(views))]
        return Nest(tuple(outer), (), (rows,), rows, self.batch)

    @property
    def title(self) -> str:
        return "softmax" if self.op.kind == "softmax" else f"{self.op.kind}_norm"

    def estimate(self) -> float:
        powers = (self.op.kind == "softmax") * (2 - self.keeps_powers)
        each = VECTOR_CYCLES + expression_cycles(self.op.epilogue) + LONG_CYCLES / 2 * powers
        return self.nest.calls * self.nest.cut.size * (ROW_CYCLES + self.target.vectors(self.length) * each)

    def dimensions(self) -> dict[str, int]:
        return {"LENGTH": self.length, "BATCH": self.batch, "CHUNK": CHUNK, "HEADROOM": headroom(self.length)}

    def describe(self) -> str:
        return f"three passes over {self.batch} rows at a time"


ALGORITHMS = (NormalizeRows,)
