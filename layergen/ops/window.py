"""The geometry of a window that slides over an image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from layergen.common.limits import MAX_IMAGE_SIDE, MAX_WINDOW
from layergen.common.sizes import Condition, greater, is_open, typical
from layergen.errors import SpecError
from layergen.ops.base import Shape

Margins = tuple[tuple[int, int], tuple[int, int]]  # before and after the rows, then the columns


@dataclass(frozen=True)
class Axis:
    """Along one axis, tap `k` of output `o` reads input `o * stride + k * dilation - before`.

    The padding is open only where `same` has a stride above 1 and an open size.
    """

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        for name, value, least in [
            ("kernel size", self.kernel, 1),
            ("stride", self.stride, 1),
            ("dilation", self.dilation, 1),
            ("dilated kernel size", self.extent, 1),
            ("padding", self.before, 0),
            ("padding", self.after, 0),
        ]:
            if not least <= typical(value) <= MAX_WINDOW:
                raise SpecError(f"{name} is {value}; expected {least} to {MAX_WINDOW}")
        if self.kernel == 1:  # so that equal windows compare equal
            object.__setattr__(self, "dilation", 1)

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, size: int) -> int:
        return (size + self.before + self.after - self.extent) // self.stride + 1

    def position(self, output: int, tap: int = 0) -> int:
        return output * self.stride + tap * self.dilation - self.before

    def same(self, size: int, *, lower: bool = False) -> Axis:
        """Padded to give ceil(size / stride) outputs. The odd cell goes after, or before if `lower`."""
        total = self.extent - 1 - (size - 1) % self.stride
        total = total if self.extent >= self.stride else greater(0, total)
        before = (total + lower) // 2
        if is_open(total) and (max(0, self.extent - self.stride) + lower) // 2 == (self.extent - 1 + lower) // 2:
            total = self.extent - 1  # the most that any size needs, which adds no window at the others
            before = (total + lower) // 2
        return replace(self, before=before, after=total - before)

    def rounded_up(self, size: int, *, keep_empty: bool = False) -> Axis:
        """Padded so that the output size rounds up. A window that starts past the image is left out unless kept."""
        if is_open(size):  # the same windows at every size, with more padding than most of them reach
            most = self.after + self.stride - 1
            return replace(self, after=most if keep_empty else max(self.after, min(most, self.extent - 1)))
        tail = -(size + self.before + self.after - self.extent) % self.stride
        grown = replace(self, after=self.after + tail)
        return grown if keep_empty or grown.position(grown.output_size(size) - 1) < size else self

    def overlaps(self, size: int, outputs: int, shift: int = 0) -> Iterator[tuple[int, slice, slice]]:
        """For each tap that meets the image: the tap, the outputs for which it does, and the inputs that they read.

        `shift` is more padding before it, of either sign.
        """
        for tap in range(self.kernel):
            start = self.position(0, tap) - shift
            first, last = max(0, -(start // self.stride)), min(outputs - 1, (size - 1 - start) // self.stride)
            if first <= last:
                inputs = slice(start + first * self.stride, start + last * self.stride + 1, self.stride)
                yield tap, slice(first, last + 1), inputs


def require_image(shape: Shape) -> None:
    if len(shape) != 4:
        raise SpecError(f"the input's shape is {shape}; expected 4 axes: batch, channels, height and width")


class Window(NamedTuple):
    y: Axis = Axis()
    x: Axis = Axis()

    @property
    def taps(self) -> int:
        return self.y.kernel * self.x.kernel

    @property
    def padded(self) -> bool:
        return any(axis.before or axis.after for axis in self)

    @property
    def margins(self) -> Margins:
        return (self.y.before, self.y.after), (self.x.before, self.x.after)

    def with_margins(self, margins: Iterable[tuple[int, int]]) -> Window:
        return Window(*(replace(axis, before=before, after=after) for axis, (before, after) in zip(self, margins)))

    def unpadded(self) -> Window:
        return self.with_margins([(0, 0), (0, 0)])

    def same(self, shape: Shape, *, lower: bool) -> Window:
        return Window(*(axis.same(size, lower=lower) for axis, size in zip(self, shape[2:])))

    def rounded_up(self, shape: Shape) -> Window:
        return Window(*map(Axis.rounded_up, self, shape[2:]))

    def conditions(self, shape: Shape) -> Iterator[Condition]:
        require_image(shape)
        for name, axis, size in zip(("height", "width"), self, shape[2:]):
            yield Condition(f"the input's {name}", size, "<=", MAX_IMAGE_SIDE)
            yield Condition(f"the input's {name}", size, ">=", axis.extent - axis.before - axis.after)

    def output_size(self, shape: Shape) -> tuple[int, int]:
        require_image(shape)
        for name, axis, size in zip(("height", "width"), self, shape[2:]):
            if typical(size) > MAX_IMAGE_SIDE:
                raise SpecError(f"the input's {name} is {size}; expected at most {MAX_IMAGE_SIDE}")
            if typical(axis.output_size(size)) < 1:
                padded = size + axis.before + axis.after
                raise SpecError(
                    f"the input's {name} is {size} ({padded} with padding); "
                    f"expected at least the kernel's {axis.extent}"
                )
        return self.y.output_size(shape[2]), self.x.output_size(shape[3])

    def overlaps(self, shape: Shape) -> Iterator[tuple[tuple, tuple]]:
        """In scan order, for each tap that meets the image: an index into the output, and the matching input index."""
        height, width = self.output_size(shape)
        columns = list(self.x.overlaps(shape[3], width))
        for _, out_rows, in_rows in self.y.overlaps(shape[2], height):
            for _, out_columns, in_columns in columns:
                yield (..., out_rows, out_columns), (..., in_rows, in_columns)
