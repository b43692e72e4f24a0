"""Table-driven resampling: resizing, gathers, mirrored borders, adaptive averages and the gradients of averages."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from layergen.errors import SpecError
from layergen.ops.base import Op, Shape


@dataclass(frozen=True)
class Taps:
    """Along `axis`, output `o` sums `weights[o][t]` times input `indices[o][t]` over `t`. Index -1 is no tap."""

    axis: int
    indices: tuple[tuple[int, ...], ...]
    weights: tuple[tuple[float, ...], ...]

    def __hash__(self) -> int:
        """The planner hashes an operation many times, and tables are long."""
        return hash((self.axis, len(self.indices), self.indices[-1:]))

    @staticmethod
    def of(axis: int, indices: ArrayLike, weights: ArrayLike = 1.0) -> Taps:
        """From arrays of shape (outputs, taps), or (outputs,) for a gather. Taps of weight zero are dropped."""
        table = np.asarray(indices, np.int64)
        table = table[:, None] if table.ndim == 1 else table
        factors = np.broadcast_to(np.asarray(weights, np.float32), table.shape)
        table = np.where(factors == 0, -1, table)
        return Taps(axis, tuple(zip(*table.T.tolist())), tuple(zip(*factors.T.tolist())))

    @property
    def taps(self) -> int:
        return len(self.indices[0])

    def copies(self, size: int) -> bool:
        """Whether it leaves an axis of this size as it is."""
        return len(self.indices) == size and self == Taps.of(self.axis, np.arange(size))

    def apply(self, array: np.ndarray) -> np.ndarray:
        last = np.moveaxis(array, self.axis, -1)
        taps = zip(np.transpose(self.indices), np.transpose(self.weights))
        total = np.add.reduce([np.where(index >= 0, last[..., index] * weight, 0) for index, weight in taps])
        return np.moveaxis(total, -1, self.axis)


@dataclass(frozen=True)
class Resample(Op):
    """Applies one table, or two along different axes.

    With `accumulate` a step adds the result to what its output already holds. `evaluate` gives what is added.
    """

    tables: tuple[Taps, ...]
    accumulate: bool = False

    def infer(self, *shapes: Shape) -> Shape:
        shape = list(shapes[0])
        for taps in self.tables:
            if not taps.indices or not all(-1 <= index < shape[taps.axis] for row in taps.indices for index in row):
                raise SpecError(f"positions along axis {taps.axis} are missing or lie outside shape {shapes[0]}")
            shape[taps.axis] = len(taps.indices)
        return tuple(shape)

    @property
    def exact(self) -> bool:
        return not self.accumulate and all(set(taps.weights) == {(1.0,)} for taps in self.tables)

    def flops(self, *shapes: Shape) -> int:
        return 2 * prod(self.infer(*shapes)) * prod(taps.taps for taps in self.tables)

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        (array,) = arrays
        for taps in self.tables:
            array = taps.apply(array)
        return (array,)
