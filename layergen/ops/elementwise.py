"""A formula applied to every element, with broadcasting."""

from dataclasses import dataclass
from math import prod

import numpy as np

from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.expr import Expr


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise SpecError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


@dataclass(frozen=True)
class Elementwise(Op):
    """`expr` of inputs that have the rank of `shape` and stretch to it. With `expr` = X it is a copy."""

    expr: Expr
    shape: Shape

    def infer(self, *shapes: Shape) -> Shape:
        if broadcast(self.shape, *shapes) != self.shape or any(len(shape) != len(self.shape) for shape in shapes):
            raise SpecError(f"shapes {shapes} do not stretch to {self.shape}")
        return self.shape

    def flops(self, *shapes: Shape) -> int:
        return prod(self.shape) * self.expr.size

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.broadcast_to(self.expr.evaluate(arrays), self.shape),)
