"""Interpolation at computed points: their taps are found a vector of points at a time, and summed along channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layergen.kernels.base import Problem, Schedule, ceil_div
from layergen.kernels.moves import loading_cycles, storing_cycles
from layergen.ops import GridSample

TAP_CYCLES = 2  # to find a tap's address and weight


@dataclass(frozen=True)
class GridSampler(Schedule[GridSample]):
    """A unit is a vector of points."""

    algorithm = "grid_sample"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["GridSampler"]:
        if isinstance(problem.op, GridSample) and not problem.band_rows:
            yield cls(problem)

    @property
    def rank(self) -> int:
        return self.problem.inputs[1].shape[2]

    @property
    def units(self) -> int:
        batch, points, _ = self.problem.outputs[0].shape
        return batch * ceil_div(points, self.target.lanes)

    @property
    def title(self) -> str:
        return f"grid_sample_{self.op.mode}"

    def estimate(self) -> float:
        image, result = self.problem.inputs[0], self.problem.outputs[0]
        batch, points, channels = result.shape
        filled = min(1, channels / self.target.lanes)  # lanes that move one by one cost only if they are used

        def share(step: int) -> float:
            return 1 if step == 1 else filled

        load = loading_cycles(self.target, image.strides[-1]) * share(image.strides[-1])
        store = storing_cycles(self.target, result.strides[-1]) * share(result.strides[-1])
        taps = len(self.op.weights) ** self.rank
        return batch * points * self.target.vectors(channels) * (taps * (TAP_CYCLES + load) + store)

    def dimensions(self) -> dict[str, int]:
        (image, grid), (result,) = self.problem.inputs, self.problem.outputs
        return {
            "POINTS": result.shape[1],
            "IN_C": result.shape[2],
            "TAPS": len(self.op.weights),
            "IN_IMAGE": image.strides[0],
            "IN_CHANNEL": image.strides[-1],
            **dict(zip(("GRID_IMAGE", "GRID_POINT", "GRID_AXIS"), grid.strides)),
            **dict(zip(("OUT_IMAGE", "OUT_PIXEL", "OUT_CHANNEL"), result.strides)),
        }

    def describe(self) -> str:
        return f"{len(self.op.weights) ** self.rank} taps, {self.op.outside} outside"


ALGORITHMS = (GridSampler,)
