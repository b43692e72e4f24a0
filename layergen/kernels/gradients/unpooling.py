"""What pooling's backward passes share: dx cut up by plane, so that no two threads add to one cell."""

from math import prod
from typing import Any, TypeVar

from layergen.common.shapes import CHANNELS_LAST
from layergen.kernels.base import Problem, Schedule, ceil_div
from layergen.ops import Shape
from layergen.ops.scatter import Scatter
from layergen.ops.spread import Spread

BackwardOp = TypeVar("BackwardOp", bound=Scatter | Spread, covariant=True)

PAGE_FLOATS = 1024


class Planes(Schedule[BackwardOp]):
    """A "plane" is the part of dx that a gradient is confined to. For a maximum over channels that is a whole image."""

    @staticmethod
    def dense(problem: Problem[Any]) -> bool:
        views = (*problem.inputs, *problem.outputs)
        return any(all(view == view.compact(order) for view in views) for order in (None, CHANNELS_LAST))

    @property
    def dy_shape(self) -> Shape:
        return self.problem.inputs[0].shape

    @property
    def channels_last(self) -> bool:
        return any(view != view.compact() for view in (*self.problem.inputs, *self.problem.outputs))

    @property
    def interleaved(self) -> bool:
        """Whether an image's planes take turns in memory."""
        return self.channels_last and self.op.window is not None

    @property
    def cells(self) -> int:
        """In one plane of dx."""
        return prod(self.op.shape[2 if self.op.window else 1 :])

    @property
    def outputs(self) -> int:
        """In one plane of dy."""
        return prod(self.dy_shape[2 if self.op.window else 1 :])

    @property
    def planes(self) -> int:
        return prod(self.op.shape) // self.cells

    @property
    def group(self) -> int:
        """The planes in a unit. Interleaved ones go by whole pages, or cores would prefetch each other's lines."""
        return min(PAGE_FLOATS, self.op.shape[1]) if self.interleaved else 1

    @property
    def groups(self) -> int:
        """In each image if they are interleaved, else in all."""
        return ceil_div(self.op.shape[1] if self.interleaved else self.planes, self.group)

    @property
    def units(self) -> int:
        return self.groups * (self.op.shape[0] if self.interleaved else 1)

    @property
    def title(self) -> str:
        return self.algorithm + "_add" * self.op.accumulate

    def dimensions(self) -> dict[str, int]:
        _, channels, height, width = self.op.shape
        sizes = {"CHANNELS": channels, "HEIGHT": height, "WIDTH": width, "PIXELS": height * width}
        sizes |= {"OUT_H": self.dy_shape[2], "OUT_W": self.dy_shape[3], "PLANES": self.planes}
        return sizes | {"CELLS": self.cells, "OUTPUTS": self.outputs, "GROUP": self.group, "GROUPS": self.groups}
