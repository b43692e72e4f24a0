"""What the algorithms share that move along one axis by themselves, inside loops over the others."""

from dataclasses import replace

from layergen.kernels.base import Problem
from layergen.kernels.nest import Loop, output_loops
from layergen.kernels.view import View
from layergen.ops.indexing import with_size


def without_axis(view: View, axis: int) -> View:
    """Its first position along that axis, which then broadcasts."""
    return View.of(with_size(view.shape, axis, 1), view.strides, view.dtype)


def loops_around(problem: Problem, axis: int, *, outputs_too: bool) -> list[Loop]:
    """The problem's loops, in which input 0, and perhaps the output, stay at the start of the axis."""
    first, *others = problem.inputs
    outputs = tuple(without_axis(view, axis) if outputs_too else view for view in problem.outputs)
    return output_loops(replace(problem, inputs=(without_axis(first, axis), *others), outputs=outputs))
