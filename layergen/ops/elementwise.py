"""A formula applied to every element, with broadcasting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod

import numpy as np

from layergen.common.sizes import Condition, is_open
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.expr import Expr


def broadcast(*shapes: Shape) -> Shape:
    """Open sizes do not stretch: `broadcasting` requires them to be equal."""
    result = []
    for sizes in _lined_up(shapes):
        if not is_open(*sizes) and len(sizes) > 1:
            raise SpecError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
        result.append(sizes[0] if sizes else 1)
    return tuple(result)


def broadcasting(*shapes: Shape) -> Iterator[Condition]:
    for axis, sizes in enumerate(_lined_up(shapes)):
        yield from matching(axis, sizes)


def matching(axis: int, sizes: Sequence[int]) -> Iterator[Condition]:
    return (Condition(f"the size of an input along axis {axis}", size, "==", sizes[0]) for size in sizes[1:])


def _lined_up(shapes: Sequence[Shape]) -> list[list[int]]:
    """For each axis, the different sizes other than 1."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return [[size for size in dict.fromkeys(sizes) if size != 1] for sizes in columns][::-1]


@dataclass(frozen=True)
class Elementwise(Op):
    """`expr` of inputs that have the rank of `shape` and stretch to it. With `expr` = X it is a copy."""

    expr: Expr
    shape: Shape

    def infer(self, *shapes: Shape) -> Shape:
        if broadcast(self.shape, *shapes) != self.shape or any(len(shape) != len(self.shape) for shape in shapes):
            raise SpecError(f"shapes {shapes} do not stretch to {self.shape}")
        return self.shape

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        return broadcasting(self.shape, *shapes)

    def flops(self, *shapes: Shape) -> int:
        return prod(self.shape) * self.expr.size

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.broadcast_to(self.expr.evaluate(arrays), self.shape),)
