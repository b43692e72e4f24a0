"""Interpolation at computed points: their taps are found a vector of points at a time, and summed along channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

from layergen.kernels.base import Problem, Schedule, ceil_div
from layergen.kernels.moves import LANE_LOAD_CYCLES, LANE_STORE_CYCLES, loading_cycles, storing_cycles
from layergen.kernels.view import View
from layergen.ops import GridSample

TAP_CYCLES = 2  # to find a tap's address and weight


@dataclass(frozen=True)
class GridSampler(Schedule[GridSample]):
    """A unit is a vector of points."""

    algorithm = "grid_sample"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["GridSampler"]:
        if isinstance(problem.op, GridSample) and not problem.band_rows and all(_listed(problem)):
            yield cls(problem)

    @property
    def rank(self) -> int:
        return self.problem.inputs[1].shape[-1]

    @property
    def points(self) -> int:
        return prod(self.problem.outputs[0].shape[2:])

    @property
    def units(self) -> int:
        return self.problem.outputs[0].shape[0] * ceil_div(self.points, self.target.lanes)

    @property
    def title(self) -> str:
        return f"grid_sample_{self.op.mode}"

    def estimate(self) -> float:
        image, result = self.problem.inputs[0], self.problem.outputs[0]
        (batch, channels), target = result.shape[:2], self.target
        vectors = target.vectors(channels)
        loads, stores = (
            vectors * cycles(target) if view.channels_last else channels * each
            for view, cycles, each in [
                (image, loading_cycles, LANE_LOAD_CYCLES),
                (result, storing_cycles, LANE_STORE_CYCLES),
            ]
        )
        return batch * self.points * (len(self.op.weights) ** self.rank * (vectors * TAP_CYCLES + loads) + stores)

    def dimensions(self) -> dict[str, int]:
        image, (grid, result) = self.problem.inputs[0], _listed(self.problem)
        assert grid and result
        return {
            "POINTS": self.points,
            "IN_C": image.shape[1],
            "TAPS": len(self.op.weights),
            "IN_IMAGE": image.strides[0],
            "IN_CHANNEL": image.strides[1],
            **dict(zip(("GRID_IMAGE", "GRID_POINT", "GRID_AXIS"), grid.strides)),
            **dict(zip(("OUT_IMAGE", "OUT_CHANNEL", "OUT_PIXEL"), result.strides)),
        }

    def describe(self) -> str:
        return f"{len(self.op.weights) ** self.rank} taps, {self.op.outside} outside"


def _listed(problem: Problem[Any]) -> tuple[View | None, View | None]:
    """The grid and the result with all points along one axis, if they lie evenly."""
    grid, result = problem.inputs[1], problem.outputs[0]
    batch, points = grid.shape[0], prod(result.shape[2:])
    return grid.reshaped((batch, points, grid.shape[-1])), result.reshaped((batch, result.shape[1], points))


ALGORITHMS = (GridSampler,)
