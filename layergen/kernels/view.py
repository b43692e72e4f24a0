"""Where the elements of a tensor lie, relative to its first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from layergen.common.dtypes import DType
from layergen.common.sizes import bounds, settled
from layergen.ops import Shape


@dataclass(frozen=True)
class View:
    """Strides count elements, and may be negative. An axis of size 1 has stride 0, so it broadcasts as it is."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: DType = DType.FLOAT32

    @staticmethod
    def of(shape: Sequence[int], strides: Sequence[int], dtype: DType = DType.FLOAT32) -> View:
        return View(tuple(shape), tuple(stride if size != 1 else 0 for size, stride in zip(shape, strides)), dtype)

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None, dtype: DType = DType.FLOAT32) -> View:
        """Without gaps. `order` lists the axes from slowest to fastest; the default is row-major."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = step
            step *= shape[axis]
        return View.of(shape, strides, dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def typical(self) -> View:
        return View.of(settled(self.shape), settled(self.strides), self.dtype)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from slowest to fastest, those of size 1 first."""
        reaches = [max(map(abs, bounds(stride))) for stride in self.strides]
        return tuple(sorted(range(len(self.shape)), key=lambda a: (self.shape[a] != 1, -reaches[a])))

    def compact(self, order: Sequence[int] | None = None) -> View:
        """A dense view of the same shape and type."""
        return View.dense(self.shape, order, self.dtype)

    def typed(self, dtype: DType) -> View:
        """This view if it has that type, and else that of a dense copy in the same order."""
        return self if dtype == self.dtype else replace(self.compact(self.order), dtype=dtype)

    def runs_along(self, axis: int) -> bool:
        """Whether neighbours along `axis` are neighbours in memory."""
        return self.shape[axis] == 1 or self.strides[axis] == 1

    @property
    def channels_last(self) -> bool:
        return self.runs_along(1)

    @property
    def planar(self) -> bool:
        return self.runs_along(3)

    def transposed(self, order: Sequence[int]) -> View:
        return View(tuple(self.shape[axis] for axis in order), tuple(self.strides[axis] for axis in order), self.dtype)

    def reshaped(self, shape: Shape) -> View | None:
        """The same memory under another shape, or None if that takes a copy."""
        runs: list[tuple[int, int]] = []  # the size and stride of each evenly spaced stretch of axes
        for size, stride in zip(self.shape, self.strides):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            if left % size and runs:  # open sizes need not show that the last run holds the rest
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return View.of(shape, strides[::-1], self.dtype)
