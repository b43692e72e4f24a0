"""What the algorithms for a window over each channel share, forwards and backwards."""

from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from layergen.common.sizes import bounds, is_open
from layergen.kernels.base import LINE_FLOATS, Schedule, ceil_div, image_dimensions
from layergen.kernels.convolution.common import window_dimensions, window_title
from layergen.kernels.view import View
from layergen.ops import AvgPool, Axis, Conv, MaxPool, Window

WindowOp = TypeVar("WindowOp", bound=Conv | MaxPool | AvgPool, covariant=True)

MOST_UNROLLED = 16  # as far as the C's UNROLL goes
FOLLOWED_ROWS, UNFOLLOWED_CYCLES = 13, 4  # how many rows the prefetcher follows, and what each further one costs
TILE_CYCLES = 4  # to locate a tile


class Windowed(Schedule[WindowOp]):
    @property
    def window(self) -> Window:
        return self.op.window

    @property
    def image(self) -> View:
        return self.problem.inputs[0]

    @property
    def result(self) -> View:
        return self.problem.outputs[0]

    @property
    def tile_rows(self) -> int:
        return max(1, getattr(self, "height", 1))

    @property
    def row_groups(self) -> int:
        return ceil_div(self.result.shape[2], self.tile_rows)

    @property
    def kind(self) -> str:
        return "depthwise" if isinstance(self.op, Conv) else type(self.op).__name__.lower()

    @property
    def title(self) -> str:
        return window_title(self.kind, self.window)

    @property
    def exact(self) -> bool:
        return isinstance(self.op, MaxPool)

    def dimensions(self) -> dict[str, int]:
        sizes = image_dimensions("IN", self.image) | image_dimensions("OUT", self.result)
        return sizes | window_dimensions(self.window) | {"TILE_H": self.tile_rows, "ROW_GROUPS": self.row_groups}


def crowding_cycles(rows: int, row_floats: int) -> float:
    """For a step along that many rows at once. Rows of a few cache lines run together into one."""
    return UNFOLLOWED_CYCLES * max(0, rows - FOLLOWED_ROWS) if row_floats > 4 * LINE_FLOATS else 0


def always_meets(axis: Axis, size: int) -> bool:
    """Whether every window has a cell of the image, and no gaps."""
    last = axis.position(axis.output_size(size) - 1)
    starts_inside = bounds(last - size)[1] < 0 or bounds(axis.after)[1] < axis.kernel
    return axis.dilation == 1 and bounds(axis.before)[1] < axis.kernel and starts_inside


@dataclass(frozen=True)
class Sweep:
    """Along a row, a `step` at a time. Positions from `inner_from` up to `inner_to` are clear of its ends."""

    length: int
    step: int
    inner_from: int
    inner_to: int

    @property
    def is_open(self) -> bool:
        return is_open(self.length, self.inner_from, self.inner_to)

    @property
    def stretches(self) -> list[tuple[range, bool]]:
        """Runs of its steps, and for each whether all that it steps over is inner."""
        starts = range(0, self.length, self.step)
        groups = groupby(starts, lambda start: self.inner_from <= start <= self.inner_to - self.step)
        runs = [(list(run), whole) for whole, run in groups]
        return [(range(run[0], run[-1] + self.step, self.step), whole) for run, whole in runs]
