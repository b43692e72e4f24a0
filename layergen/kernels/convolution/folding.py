"""Adds up a transposed convolution's patches, a row of the output at a time."""

from collections.abc import Iterator
from math import prod
from typing import Any

from layergen.kernels.base import Problem, Schedule, ceil_div, image_dimensions
from layergen.kernels.convolution.common import window_dimensions, window_title
from layergen.kernels.moves import CALL_CYCLES, loading_cycles, storing_cycles
from layergen.ops import Fold


class Folding(Schedule[Fold]):
    algorithm = "fold"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Folding"]:
        if isinstance(problem.op, Fold) and not problem.band_rows:
            (patches, bias), (result,) = problem.inputs, problem.outputs
            if patches.planar and result.planar and bias == bias.compact():
                yield cls(problem)

    @property
    def title(self) -> str:
        return window_title("fold", self.op.window)

    @property
    def units(self) -> int:
        return prod(self.problem.outputs[0].shape[:3])

    def estimate(self) -> float:
        (y, x), target = self.op.window, self.target
        each = y.kernel + self.op.window.taps / y.stride * loading_cycles(target) + x.stride * storing_cycles(target)
        return self.units * (CALL_CYCLES + each * target.vectors(ceil_div(self.problem.outputs[0].shape[3], x.stride)))

    def dimensions(self) -> dict[str, int]:
        (top, _), (left, _) = self.op.crop
        sizes = image_dimensions("IN", self.problem.inputs[0]) | image_dimensions("OUT", self.problem.outputs[0])
        return sizes | window_dimensions(self.op.window) | {"CROP_TOP": top, "CROP_LEFT": left}

    def describe(self) -> str:
        return "adds up the patches that cover each row"


ALGORITHMS = [Folding]
