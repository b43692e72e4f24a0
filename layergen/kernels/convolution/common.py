"""What the convolution algorithms share: operands, the epilogue, panels of output channels and weight prefetching."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

from layergen.common.dtypes import DType
from layergen.common.sizes import greater, is_open, lesser, typical
from layergen.kernels.base import Problem, Schedule, ceil_div, image_dimensions, round_up
from layergen.kernels.convolution.register_tile import FLOAT32
from layergen.kernels.costs import expression_cycles, weight_rate
from layergen.kernels.view import View
from layergen.ops import Conv, Expr, IntegerConv, Window, X

ScheduleT = TypeVar("ScheduleT", bound=Schedule)

AXES = {"channels": 1, "pixels": 3}  # that vectors can run along
FLOAT = DType.FLOAT32.size
OVERLAPPED_SHARE = 0.6
RESIDENT_SHARE = 0.7  # of L1, for operands that stay there
WINOGRAD_GROWTH = 3  # about how much larger its weights are than plain ones
UNHIDDEN_SHARE = 0.15  # of the lesser of arithmetic and weight traffic, which the greater does not hide
FAR_SHARES = 1 / 2, 1 / 6  # of L3, past which tensors come from memory: alone, and beside more weights than it holds
MINOR_SHARE = 1 / 8  # of a step's traffic, too little to prefetch
SHORT_LEAD = 2048
LONGEST_SUM = 1536  # terms; a longer float32 sum is cut into chunks, to keep its rounding error small


@dataclass(frozen=True)
class Epilogue:
    """What happens to a finished vector on its way to `result`, whose vectors run along `axis`."""

    expr: Expr
    result: View
    extras: tuple[View, ...]
    axis: int

    @property
    def active(self) -> bool:
        return self.expr != X

    @property
    def fits(self) -> bool:
        return all(view.runs_along(self.axis) for view in (self.result, *self.extras))

    @property
    def cycles(self) -> float:
        """For one vector, without its store."""
        return len(self.extras) + expression_cycles(self.expr)

    @property
    def overlapped_cycles(self) -> float:
        """The same where the next tile's sums start meanwhile."""
        return len(self.extras) + OVERLAPPED_SHARE * expression_cycles(self.expr)

    def dimensions(self) -> dict[str, int]:
        dimensions = image_dimensions("OUT", self.result)
        for index, view in enumerate(self.extras):
            dimensions |= image_dimensions(f"EXTRA{index}", view)
        return dimensions


def epilogue_of(problem: Problem, axis: int) -> Epilogue:
    if isinstance(problem.op, Conv):
        return Epilogue(problem.op.epilogue, problem.outputs[0], problem.inputs[problem.op.first_extra :], axis)
    return Epilogue(X, problem.outputs[0], (), axis)


def in_one_row(views: tuple[View, ...], across_images: bool) -> tuple[View, ...]:
    """The views with the pixels of each image, or of all, in one row. It is empty unless all their strides allow it."""
    rows = []
    for view in views:
        batch, channels, height, width = view.shape
        shape = (channels, 1, 1, batch * height * width) if across_images else (channels, batch, 1, height * width)
        if not (merged := view.transposed((1, 0, 2, 3)).reshaped(shape)):
            return ()
        rows.append(merged.transposed((1, 0, 2, 3)))
    return tuple(rows)


def window_dimensions(window: Window) -> dict[str, int]:
    y, x = window
    return {
        "KERNEL_H": y.kernel,
        "KERNEL_W": x.kernel,
        "STRIDE_H": y.stride,
        "STRIDE_W": x.stride,
        "DILATION_H": y.dilation,
        "DILATION_W": x.dilation,
        "PAD_TOP": y.before,
        "PAD_LEFT": x.before,
    }


def window_title(name: str, window: Window) -> str:
    return f"{name}{window.y.kernel}x{window.x.kernel}" + (f"s{window.x.stride}" if window.x.stride > 1 else "")


def likely_packed_bytes(op: Conv, weight_floats: int, precision: str) -> int:
    """Before any schedule is chosen."""
    if isinstance(op, IntegerConv) and op.window.taps == 1:
        return weight_floats
    dtype = DType.FLOAT32 if precision == "float32" and not isinstance(op, IntegerConv) else DType.INT16
    return dtype.size * weight_floats * (WINOGRAD_GROWTH if op.window.taps > 1 else 1)


def useful_parts(threads: int, panels: int) -> set[int]:
    """The ways to share panels of output channels such that the threads divide evenly among the parts."""
    return {parts for parts in range(1, min(threads, panels) + 1) if threads % parts == 0} | {min(threads, panels)}


def busiest_part(panels: int, parts: int) -> float:
    """How much more than an even share the part with the most panels has."""
    return ceil_div(panels, parts) * parts / panels


@dataclass(frozen=True)
class Panel:
    """Output channels that one register tile computes. A group has `count` such panels."""

    count: int
    channels: int
    width: int  # the floats in one row of its packed weights


def cut_panels(channels: int, width: int, multiple: int) -> list[Panel]:
    full, rest = divmod(channels, width)
    panels = [Panel(full, width, width), Panel(1, rest, round_up(rest, multiple))]
    return [panel for panel in panels if panel.count and panel.channels]


@dataclass(frozen=True)
class ConvSchedule(Schedule[Conv]):
    def settings_from(self, search: Callable[[Self], Iterable[ScheduleT]]) -> Iterator[ScheduleT]:
        """Schedules of this problem, with the settings that `search` finds at its typical size."""
        found = search(self.typical)
        return (replace(each, problem=self.problem) for each in found) if self.problem.is_open else iter(found)

    @property
    def open_width(self) -> bool:
        return is_open(self.epilogue.result.shape[3])

    def rows_like(self, rows: int) -> int:
        """That many at the typical width, and fewer of wider ones, so that they take no more room."""
        width = self.epilogue.result.shape[3]
        return greater(1, lesser(rows, rows * typical(width) // width))

    @property
    def window(self) -> Window:
        return self.op.window

    @property
    def image(self) -> View:
        return self.problem.inputs[0]

    @cached_property
    def epilogue(self) -> Epilogue:
        return epilogue_of(self.problem, AXES["channels"])

    @property
    def group_inputs(self) -> int:
        return self.problem.inputs[1].shape[1]

    @property
    def group_outputs(self) -> int:
        return self.problem.inputs[1].shape[0] // self.op.groups

    @property
    def longest_sum(self) -> int:
        """Equal terms all round the same way, while a window's bound grows only as the root of their number."""
        terms = self.group_inputs * self.window.taps
        return max(LONGEST_SUM // 8, int(LONGEST_SUM * min(1, LONGEST_SUM / terms) ** 0.5))

    @property
    def title(self) -> str:
        return window_title("conv", self.window)

    @property
    def words(self) -> tuple[str, ...]:
        return FLOAT32.words

    @property
    def packed_inputs(self) -> range:
        return range(1, self.op.first_extra)

    @property
    def streamed_bytes(self) -> int:
        """Of the packed weights that a run reads."""
        return self.packed_bytes

    @cached_property
    def cold_rate(self) -> float:
        """Bytes a cycle at which the weights arrive the first time."""
        problem = self.problem
        others = problem.all_weight_bytes - likely_packed_bytes(self.op, problem.inputs[1].size, problem.precision)
        return weight_rate(others + self.streamed_bytes, self.target, self.problem.threads)

    @property
    def fetched(self) -> list[bool]:
        """Whether to prefetch the input, and the output, while multiplying. It pays only if they come from memory."""
        sizes, l3 = self.problem.outer_bytes, self.target.cpu.l3
        far = sum(sizes) > FAR_SHARES[self.problem.all_weight_bytes > l3] * l3
        return [far and size > MINOR_SHARE * sum(sizes) for size in sizes]

    def with_weight_traffic(self, cycles: float, passes: int, working_set: float) -> float:
        """Adds what prefetching cannot hide of reading the weights `passes` times."""
        warm_rate = weight_rate(working_set, self.target, self.problem.threads)

        def overlapped(rate: float) -> float:
            traffic = self.streamed_bytes / rate if rate < self.target.cpu.l2_rate else 0
            return max(cycles / passes, traffic) + UNHIDDEN_SHARE * min(cycles / passes, traffic)

        return overlapped(min(self.cold_rate, warm_rate)) + (passes - 1) * overlapped(warm_rate)

    def prefetch_step(self, row_floats: int, uses: int) -> int:
        """Floats to fetch ahead for each row of weights read, so that `uses` passes over a panel fetch the next."""
        return ceil_div(row_floats, uses) if self.cold_rate < self.target.cpu.l2_rate else 0

    def lead(self, panel_floats: int, uses: int) -> int:
        """Floats by which that runs ahead: a panel, unless it is read just once and might be gone by then."""
        return panel_floats if uses > 1 else min(panel_floats, SHORT_LEAD)

    def dimensions(self) -> dict[str, int]:
        return {
            **image_dimensions("IN", self.image),
            **self.epilogue.dimensions(),
            **window_dimensions(self.window),
            "GROUP_IN": self.group_inputs,
            "GROUP_OUT": self.group_outputs,
        }
