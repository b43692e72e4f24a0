"""A recurrent cell, run along a few sequences at a time so that they share each pass over its matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import typical
from layergen.kernels.base import Problem, Schedule, ceil_div, even_size, round_up
from layergen.kernels.costs import expression_cycles, stream_rate
from layergen.ops import Recurrent

MOST_SEQUENCES = 6
MOST_VECTORS = 8  # enough sums to hide a multiply-add's latency


@dataclass(frozen=True)
class RecurrentTiles(Schedule[Recurrent]):
    """A unit is that many `sequences`. A matrix is packed in panels of `vectors`, whose sums stay in registers."""

    sequences: int
    vectors: int

    algorithm = "recurrent"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["RecurrentTiles"]:
        views = *problem.inputs, *problem.outputs
        if not isinstance(problem.op, Recurrent) or problem.band_rows or not all(v.runs_along(-1) for v in views):
            return
        columns = max((view.shape[1] for view in problem.inputs[2:]), default=1)
        for sequences in range(1, min(MOST_SEQUENCES, typical(views[0].shape[0])) + 1):
            most = min(MOST_VECTORS, (problem.target.isa.registers - 2) // (sequences + 1))
            yield cls(problem, sequences, even_size(problem.target.vectors(columns), most))

    @property
    def width(self) -> int:
        return self.problem.outputs[0].shape[3]

    @property
    def columns(self) -> list[int]:
        """Of each stage's matrix, in whole panels."""
        return [round_up(stage.gates * self.width, self.vectors * self.target.lanes) for stage in self.op.stages]

    @property
    def starts(self) -> list[int]:
        """Of each packed matrix, and then their end."""
        return list(accumulate((columns * (1 + self.width) for columns in self.columns), initial=0))

    @property
    def units(self) -> int:
        return ceil_div(self.problem.outputs[0].shape[0], self.sequences)

    @property
    def packed_inputs(self) -> range:
        return range(2, len(self.problem.inputs))

    @property
    def packed_bytes(self) -> int:
        return self.starts[-1] * DType.FLOAT32.size

    @property
    def scratch_bytes(self) -> int:
        return self.sequences * max(self.columns) * DType.FLOAT32.size

    @property
    def title(self) -> str:
        return "recurrent"

    def estimate(self) -> float:
        target, steps = self.target, self.problem.outputs[0].shape[1]
        products = self.sequences * self.starts[-1] / target.lanes * target.fma_cycles
        reading = self.packed_bytes / stream_rate(self.packed_bytes, target)
        formulas = sum(1 + expression_cycles(update) for stage in self.op.stages for update in stage.updates)
        return self.units * steps * (max(products, reading) + self.sequences * target.vectors(self.width) * formulas)

    def dimensions(self) -> dict[str, int]:
        (sequence, first, *_), (result,) = self.problem.inputs, self.problem.outputs
        return {
            "BATCH": result.shape[0],
            "LENGTH": result.shape[1],
            "WIDTH": self.width,
            "MR": self.sequences,
            "VECTORS": self.vectors,
            "GATE_ROW": max(self.columns),
            **dict(zip(("IN_SEQUENCE", "IN_TIME", "IN_VECTOR"), sequence.strides)),
            **dict(zip(("FIRST_SEQUENCE", "FIRST_STATE"), first.strides)),
            **dict(zip(("OUT_SEQUENCE", "OUT_TIME", "OUT_STATE"), result.strides)),
        }

    def describe(self) -> str:
        return f"tiles of {self.sequences}x{self.vectors * self.target.lanes}"


ALGORITHMS = (RecurrentTiles,)
