"""Max pooling of bytes, with channels last."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import Problem, Rows, ceil_div
from layergen.kernels.pooling.windowed import TILE_CYCLES, Windowed
from layergen.ops import MaxPool


@dataclass(frozen=True)
class ByteMax(Windowed[MaxPool]):
    algorithm = "byte_max"
    dtypes = (DType.UINT8,)

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[ByteMax]:
        op, views = problem.op, problem.inputs + problem.outputs
        if isinstance(op, MaxPool) and op.floor <= 0 and all(view.channels_last for view in views):
            yield cls(problem)

    @property
    def units(self) -> int:
        return self.result.shape[0] * self.result.shape[2]

    @property
    def rows(self) -> Rows:
        return Rows(1, self.window.y)

    def estimate(self) -> float:
        _, channels, _, width = self.result.shape
        vectors = ceil_div(channels, self.target.isa.vector_bytes)
        return self.units * width * (TILE_CYCLES + vectors * (self.window.taps + 2) * self.target.load_cycles)

    def describe(self) -> str:
        return "maxima of bytes, with vectors along channels"


ALGORITHMS = [ByteMax]
