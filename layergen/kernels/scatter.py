"""Max pooling's backward pass: a scatter, cut up by plane so that no two threads add to one cell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

from layergen.kernels.base import Kernel, Problem, ceil_div
from layergen.kernels.view import CHANNELS_LAST, View
from layergen.ops import Shape
from layergen.ops.scatter import Scatter

LINE_FLOATS = 16
CLEARED_FLOATS = 2048  # zeroed at a time: enough for memset to reach its speed, and well within L1
SIDE_BY_SIDE = 8  # planes, whose independent additions hide the wait when neighbouring windows share a winner


@dataclass(frozen=True)
class IndexRuns:
    """How the indices lie in memory, for checking them: `count` runs of `length`, and the `cells` that each may name.

    Those cells start `step` further on from one index of a run to the next, and `stride` further every `repeat` runs.
    """

    count: int
    length: int
    cells: int
    stride: int
    step: int = 0
    repeat: int = 1


@dataclass(frozen=True)
class PlaneScatter(Kernel[Scatter]):
    """A "plane" is the part of dx that an index is confined to. For a maximum over channels that is a whole image."""

    algorithm = "scatter"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[PlaneScatter]:
        if isinstance(problem.op, Scatter):
            views = (*problem.inputs, *problem.outputs)
            if any(all(view == View.dense(view.shape, order) for view in views) for order in (None, CHANNELS_LAST)):
                yield cls(problem)

    @property
    def dy_shape(self) -> Shape:
        return self.problem.inputs[0].shape

    @property
    def channels_last(self) -> bool:
        return any(view != View.dense(view.shape) for view in (*self.problem.inputs, *self.problem.outputs))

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
        """The planes in a unit. Interleaved ones go by whole cache lines."""
        if self.interleaved:
            return min(LINE_FLOATS, self.op.shape[1])
        overlapping = self.op.window is not None and self.op.window.x.extent > self.op.window.x.stride
        return SIDE_BY_SIDE if overlapping and self.planes >= SIDE_BY_SIDE * self.problem.threads else 1

    @property
    def groups(self) -> int:
        """In each image if they are interleaved, else in all."""
        return ceil_div(self.op.shape[1] if self.interleaved else self.planes, self.group)

    @property
    def units(self) -> int:
        return self.groups * (self.op.shape[0] if self.interleaved else 1)

    @property
    def strip_rows(self) -> int | None:
        """The rows of dy for which dx is zeroed at once, if that is not done for a whole plane."""
        if self.op.accumulate or self.op.window is None:
            return None
        row_floats = self.op.shape[3] * (self.op.shape[1] if self.interleaved else self.group)
        rows = ceil_div(CLEARED_FLOATS, row_floats * self.op.window.y.stride)
        return rows if 2 * rows < self.dy_shape[2] else None

    @property
    def index_runs(self) -> IndexRuns:
        if not self.interleaved:
            return IndexRuns(self.planes, self.outputs, self.cells, stride=self.cells)
        batch, channels = self.op.shape[:2]
        return IndexRuns(batch * self.outputs, channels, self.cells, channels * self.cells, self.cells, self.outputs)

    def estimate(self) -> float:
        zeroing = 0 if self.op.accumulate else prod(self.op.shape) / self.target.lanes
        return 1.75 * prod(self.dy_shape) + zeroing

    def dimensions(self) -> dict[str, int]:
        _, channels, height, width = self.op.shape
        sizes = {"CHANNELS": channels, "PIXELS": height * width, "PLANES": self.planes}
        sizes |= {"CELLS": self.cells, "OUTPUTS": self.outputs, "GROUP": self.group, "GROUPS": self.groups}
        if self.op.window and (rows := self.strip_rows):
            axis = self.op.window.y
            sizes["STRIP_OUTPUTS"] = rows * self.dy_shape[3]
            sizes["STRIP_CELLS"] = rows * axis.stride * width
            sizes["FIRST_REACH"] = max(0, axis.position(rows - 1) + axis.extent) * width
        return sizes

    @property
    def title(self) -> str:
        return "scatter_add" if self.op.accumulate else "scatter"

    def describe(self) -> str:
        planes = "an image's planes together" if self.interleaved else f"{self.group} at a time"
        zeroing = f", zeroing dx {self.strip_rows} rows of dy ahead" if self.strip_rows else ""
        return f"scatter by index into {self.planes} planes of {self.cells} cells, {planes}{zeroing}"


ALGORITHMS = [PlaneScatter]
