"""Operations that find positions, or read at computed ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.sizes import Condition, typical
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.elementwise import broadcast, broadcasting

LONGEST_AXIS = 2**24  # float32 tells that many positions apart


def check_length(size: int) -> None:
    if typical(size) > LONGEST_AXIS:
        raise SpecError(f"positions are computed along an axis of size {size}; expected at most {LONGEST_AXIS}")


def short_enough(size: int) -> Condition:
    return Condition("the size of the axis along which positions are computed", size, "<=", LONGEST_AXIS)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


@dataclass(frozen=True)
class TopK(Op):
    """The positions of the `count` largest along `axis`, in order. NaN is largest, and the first wins ties."""

    axis: int
    count: int = 1

    dtypes = (DType.INT32,)
    exact = True

    def infer(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        check_length(shape[self.axis])
        if not 1 <= typical(self.count) <= typical(shape[self.axis]):
            raise SpecError(f"cannot select {self.count} values along axis {self.axis} of shape {shape}")
        return with_size(shape, self.axis, self.count)

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        yield short_enough(shapes[0][self.axis])
        yield Condition("the number of values to select from", shapes[0][self.axis], ">=", self.count)

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        x = arrays[0].astype(np.float64)
        order = np.lexsort((-x, ~np.isnan(x)), self.axis)
        return (order.take(range(self.count), self.axis).astype(np.int32),)


@dataclass(frozen=True)
class Gather(Op):
    """Input 0 at the positions along `axis` that input 1 holds. They have one rank, and their other axes broadcast.

    A negative position counts from the end. One that lies outside the axis gives 0.
    """

    axis: int

    exact = True

    def infer(self, *shapes: Shape) -> Shape:
        table, positions = shapes
        if len(table) != len(positions):
            raise SpecError(f"indices of shape {positions} do not fit shape {table}")
        check_length(table[self.axis])
        return broadcast(with_size(table, self.axis, 1), positions)

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        table, positions = shapes
        if len(table) == len(positions):
            yield short_enough(table[self.axis])
            yield from broadcasting(with_size(table, self.axis, 1), positions)

    def flops(self, *shapes: Shape) -> int:
        return prod(self.infer(*shapes))

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        table, positions = arrays
        inside = (positions >= -table.shape[self.axis]) & (positions < table.shape[self.axis])
        picked = np.take_along_axis(table, np.where(inside, positions, 0).astype(np.intp), self.axis)
        return (np.where(inside, picked, 0),)
