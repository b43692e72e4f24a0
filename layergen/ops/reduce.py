"""Reduction along axes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layergen.errors import SpecError
from layergen.ops.base import Op, Shape

REDUCERS: dict[str, Callable[..., np.ndarray]] = {
    "sum": np.sum,
    "mean": np.mean,
    "variance": np.var,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
}


@dataclass(frozen=True)
class Reduce(Op):
    """One of `REDUCERS` over `axes`, which stay, with size 1."""

    kind: str
    axes: tuple[int, ...]

    def infer(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shapes[0]))

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (REDUCERS[self.kind](arrays[0], axis=self.axes, keepdims=True),)


def normalize_axis(axis: int, shape: Shape) -> int:
    """`axis` counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise SpecError(f"axis is {axis}; expected {-len(shape)} to {len(shape) - 1} for shape {shape}")
    return axis % len(shape)
