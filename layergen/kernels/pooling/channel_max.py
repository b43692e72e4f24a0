"""Darknet's maximum across channels, with or without indices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import Problem, ceil_div, image_dimensions
from layergen.kernels.moves import CALL_CYCLES, loading_cycles, storing_cycles, weaving_cycles
from layergen.kernels.nest import Loop, Nest, NestSchedule, counter_view, even_tile, merged_loops, others
from layergen.kernels.view import View
from layergen.ops import ChannelMax


class ChannelMaximum(NestSchedule[ChannelMax]):
    """Its views are the input, the outputs and, with indices, the input's numbering of its cells."""

    dtypes = (DType.FLOAT32, DType.INT32)
    title = "channel_max"
    exact = True

    @property
    def views(self) -> list[View]:
        (image,) = self.problem.inputs
        return [image, *self.problem.outputs, *[View.dense(image.shape)] * self.op.indices]

    @property
    def operands(self) -> list[tuple[str, str]]:
        indices = [("int32_t *", "indices"), ("ptrdiff_t ", "cell")]
        return [("const float *", "x"), ("float *", "y"), *indices * self.op.indices]

    @property
    def channels(self) -> int:
        return self.problem.inputs[0].shape[1]

    @property
    def run(self) -> Loop:
        return self.nest.inner[0]

    @property
    def tile(self) -> int:
        return self.target.lanes

    @property
    def finishing_cycles(self) -> float:
        """For one vector of results."""
        steps = self.run.strides[1 : 2 + self.op.indices]
        return sum(2 * self.target.fma_cycles + storing_cycles(self.target, step) for step in steps)

    def dimensions(self) -> dict[str, int]:
        names, (_, _, height, width) = ("IN", "OUT", "INDEX", "CELL"), self.problem.inputs[0].shape
        result = {"PLANE": height * width, "TILE": self.tile}
        for name, view, step in zip(names, self.views, self.run.strides):
            result |= image_dimensions(name, view) | {f"{name}_STEP": step}
        return result


@dataclass(frozen=True)
class Across(ChannelMaximum):
    """Vectors lie along the output's fastest axis. A last view counts output channels."""

    running: int

    algorithm = "channel_max_across"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Across"]:
        if isinstance(problem.op, ChannelMax) and not problem.band_rows:
            lanes, most = problem.target.lanes, problem.target.isa.registers // 2 // len(problem.outputs)
            yield cls(problem, even_tile(cls(problem, 1).run.size, most, lanes) // lanes)

    @property
    def operands(self) -> list[tuple[str, str]]:
        return [*super().operands, ("ptrdiff_t ", "first")]

    @property
    def tile(self) -> int:
        return self.running * self.target.lanes

    @cached_property
    def nest(self) -> Nest:
        output = self.problem.outputs[0]
        views = [*self.views, counter_view(output.shape, 1)]
        loops = merged_loops(output.shape, views, output.order) or [Loop(1, (1,) * (len(views) - 1) + (0,))]
        return Nest.of(self.problem, others(loops, loops[-1]), loops[-1:], self.terms, self.tile)

    @property
    def terms(self) -> int:
        return ceil_div(self.channels, self.op.channels)

    @property
    def ragged(self) -> bool:
        """Whether the last term exists for only some of a tile's lanes."""
        return bool(self.run.strides[-1] and self.channels % self.op.channels)

    def estimate(self) -> float:
        waiting = self.target.cpu.fma_latency / 2 / self.running  # a maximum takes half as long as a multiply-add
        each = max(waiting, loading_cycles(self.target, self.run.strides[0])) + self.target.fma_cycles * self.op.indices
        return self.nest.calls * (CALL_CYCLES + self.vectors(self.run) * (self.terms * each + self.finishing_cycles))

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"VECTORS": self.running}

    def describe(self) -> str:
        return f"the largest of {self.terms} channels, {min(self.tile, self.run.size)} results at a time"


class Along(ChannelMaximum):
    """For a few outputs of channels-last pixels: squares are transposed, so that channels still compete in order."""

    algorithm = "channel_max_along"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Along"]:
        few = isinstance(problem.op, ChannelMax) and problem.op.channels <= problem.target.lanes // 2
        if few and problem.inputs[0].channels_last and not problem.band_rows:
            yield cls(problem)

    @property
    def square_channels(self) -> int:
        """The channels in a square: each output has the same lanes in all of them."""
        return self.target.lanes // self.op.channels * self.op.channels

    @cached_property
    def nest(self) -> Nest:
        loops = merged_loops(self.problem.outputs[0].shape, self.views, (0, 2, 3)) or [Loop(1, (1,) * len(self.views))]
        return Nest.of(self.problem, loops[:-1], loops[-1:], self.channels, self.tile)

    def estimate(self) -> float:
        target, lanes = self.target, self.target.lanes
        vector = loading_cycles(target) + weaving_cycles(target, lanes) / 2 + target.fma_cycles * self.op.indices
        each = ceil_div(self.channels, self.square_channels) * lanes * vector + self.op.channels * self.finishing_cycles
        return self.nest.calls * self.vectors(self.run) * each

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"SQUARE_C": self.square_channels}

    def describe(self) -> str:
        return f"the largest of {self.channels} channels into {self.op.channels}, on transposed squares"


ALGORITHMS = (Across, Along)
