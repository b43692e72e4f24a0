"""Operations that only rearrange elements. The planner turns most of them into strides, at no cost."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from layergen.common.sizes import Condition, OpenAxis, axes_of, greater, lesser, positive, settled, typical, whole
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.elementwise import matching


class Movement(Op):
    exact = True

    def flops(self, *shapes: Shape) -> int:
        return 0


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        """Sizes that share no open axis are matched apart, since that is what a model means."""
        (given,) = shapes
        if prod(given) == prod(self.shape):
            return
        groups: list[set[OpenAxis]] = []
        for axes in filter(None, map(axes_of, given + self.shape)):
            groups = [*(each for each in groups if not each & axes), axes.union(*filter(axes.intersection, groups))]
        for axes in groups:
            old, new = (prod(size for size in shape if axes_of(size) & axes) for shape in (given, self.shape))
            common = gcd(typical(old), typical(new))
            subject = f"axis {given.index(old)} of the input" if old in given else "the number of elements"
            if typical(prod(given)) != typical(prod(self.shape)):
                yield Condition("the number of elements", prod(given), "==", prod(self.shape))
            yield Condition(subject, old * (typical(new) // common), "==", new * (typical(old) // common))

    def infer(self, *shapes: Shape) -> Shape:
        if typical(prod(shapes[0])) != typical(prod(self.shape)):
            raise SpecError(f"cannot reshape {shapes[0]} to {self.shape}")
        return self.shape

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (arrays[0].reshape(self.shape),)


@dataclass(frozen=True)
class Transpose(Movement):
    order: tuple[int, ...]

    def infer(self, *shapes: Shape) -> Shape:
        if sorted(self.order) != list(range(len(shapes[0]))):
            raise SpecError(f"{self.order} is not an order of the axes of {shapes[0]}")
        return tuple(shapes[0][axis] for axis in self.order)

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (arrays[0].transpose(self.order),)


class Cut(NamedTuple):
    """Evenly spaced positions along an axis. The step may be negative. The start and the length may be open."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(cut: slice, size: int, extents: Container[int] = ()) -> Cut:
        """As Python slices a sequence of this size. The length is 0 or less if nothing is left.

        `extents` are open sizes that are known to be positive.
        """
        step = 1 if cut.step is None else int(cut.step)

        def place(index: int | None, default: int) -> int:
            if index is None:
                return default
            index = whole(index)
            return index + size * (0 if index in extents else 1 if -index in extents else positive(-index))

        if step > 0:
            start, stop = place(cut.start, 0), place(cut.stop, size)
            # No axis is empty, so its first and last positions exist.
            start = start if start in extents or start == size - 1 else greater(start, 0)
            stop = stop if stop == 1 else lesser(stop, size)
        else:
            start, stop = lesser(place(cut.start, size - 1), size - 1), greater(place(cut.stop, -1), -1)
        length = -((start - stop) // step)
        return Cut(start, length, 1 if length == 1 else step)

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step

    def then(self, other: Cut) -> Cut:
        return Cut(
            self.start + other.start * self.step, other.length, 1 if other.length == 1 else self.step * other.step
        )


@dataclass(frozen=True)
class Slice(Movement):
    """The positions kept along each axis."""

    ranges: tuple[Cut, ...]

    @staticmethod
    def whole(shape: Shape) -> Slice:
        return Slice(tuple(Cut(0, size) for size in shape))

    def along(self, axis: int, cut: Cut) -> Slice:
        return Slice((*self.ranges[:axis], cut, *self.ranges[axis + 1 :]))

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        for axis, kept in enumerate(self.ranges):
            yield Condition(f"what is left of axis {axis}", kept.length, ">=", 1)

    def infer(self, *shapes: Shape) -> Shape:
        for kept, size in zip(settled(self.ranges), settled(shapes[0]), strict=True):
            if kept.length < 1 or not (0 <= kept.start < size and 0 <= kept.last < size):
                positions = range(kept.start, kept.last + kept.step, kept.step)
                raise SpecError(f"{positions} is empty or leaves an axis of size {size}")
        return tuple(kept.length for kept in self.ranges)

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        onwards = arrays[0][tuple(slice(kept.start, None, kept.step) for kept in self.ranges)]
        return (onwards[tuple(slice(kept.length) for kept in self.ranges)],)


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        for axis, sizes in enumerate(zip(*shapes)):
            yield from matching(axis, () if axis == self.axis else sizes)

    def infer(self, *shapes: Shape) -> Shape:
        others = {(len(shape), shape[: self.axis], shape[self.axis + 1 :]) for shape in shapes}
        if len(others) != 1 or not 0 <= self.axis < len(shapes[0]):
            raise SpecError(f"cannot join shapes {', '.join(map(str, shapes))} along axis {self.axis}")
        _, before, after = others.pop()
        return *before, sum(shape[self.axis] for shape in shapes), *after

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.concatenate(arrays, self.axis),)


@dataclass(frozen=True)
class Pad(Movement):
    """`widths` holds the cells of `value` to add before and after each axis."""

    widths: tuple[tuple[int, int], ...]
    value: float = 0.0

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        for axis, pair in enumerate(self.widths):
            yield from (Condition(f"the padding of axis {axis}", width, ">=", 0) for width in pair)

    def infer(self, *shapes: Shape) -> Shape:
        if len(self.widths) != len(shapes[0]) or any(min(pair) < 0 for pair in settled(self.widths)):
            raise SpecError(f"cannot pad shape {shapes[0]} by {self.widths}")
        return tuple(size + sum(pair) for size, pair in zip(shapes[0], self.widths))

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.pad(arrays[0], self.widths, constant_values=np.float32(self.value)),)
