"""The rules behind resizing, adaptive averages and non-constant borders. `size` is the input's along `axis`."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from layergen.common.limits import MAX_IMAGE_SIDE, MAX_TABLE_ENTRIES
from layergen.common.reals import POSITION, Real, real
from layergen.common.sizes import Condition, greater
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.resample import Resample, Taps

USUAL_CUBIC = -0.75
MAX_OPEN_TAPS = 2**24  # in a table that is made at run time, and so takes no room in the C


@dataclass(frozen=True)
class Sampling:
    """How a table follows from the sizes. Each kind is a function below, and `source` gives its coordinates."""

    kind: Literal["nearest", "linear", "filtered", "average"]
    axis: int
    size: int
    outputs: int
    source: Real = POSITION
    coefficient: float | None = None
    stretch: Real = real(1)  # noqa: RUF009 (immutable)
    exclude_outside: bool = False

    @property
    def taps(self) -> int:
        """The most that an output has."""
        if self.kind == "filtered":
            return 2 * ceil(self.stretch if self.coefficient is None else self.stretch * 2)
        return (self.size - 1) // self.outputs + 2 if self.kind == "average" else 1 + (self.kind == "linear")

    def table(self) -> Taps:
        if self.kind == "average":
            return adaptive_average(self.axis, self.size, self.outputs)
        coordinates = np.broadcast_to(self.source.at(position=positions(self.outputs)), self.outputs)
        if self.kind != "filtered":
            return (nearest if self.kind == "nearest" else linear)(self.axis, self.size, coordinates)
        shape = self.coefficient, float(self.stretch.at())
        return filtered(self.axis, self.size, coordinates, *shape, exclude_outside=self.exclude_outside)


@dataclass(frozen=True)
class Resize(Op):
    """A `Resample` along open axes, whose tables are made at run time."""

    tables: tuple[Sampling, ...]

    accumulate = False

    @property
    def exact(self) -> bool:
        return all(sampling.kind == "nearest" for sampling in self.tables)

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        for each in self.tables:
            yield Condition(f"the size of axis {each.axis}", each.size, "<=", MAX_IMAGE_SIDE)
            yield Condition(f"the new size of axis {each.axis}", each.outputs, ">=", 1)
            yield Condition(f"the number of taps along axis {each.axis}", each.outputs * each.taps, "<=", MAX_OPEN_TAPS)

    def infer(self, *shapes: Shape) -> Shape:
        outputs = {sampling.axis: sampling.outputs for sampling in self.tables}
        return tuple(outputs.get(axis, size) for axis, size in enumerate(shapes[0]))

    def flops(self, *shapes: Shape) -> int:
        return 2 * prod(self.infer(*shapes)) * prod(sampling.taps for sampling in self.tables)

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return Resample(tuple(sampling.table() for sampling in self.tables)).evaluate(*arrays)


def positions(outputs: int, taps: int = 1) -> np.ndarray:
    """0 to `outputs` - 1, once a table that large is known to be within the limit."""
    if outputs < 1 or outputs * taps > MAX_TABLE_ENTRIES:
        raise SpecError(f"an axis is resampled to size {outputs}; expected 1 to {MAX_TABLE_ENTRIES // taps}")
    return np.arange(outputs)


def nearest(axis: int, size: int, sources: ArrayLike) -> Taps:
    """Output o is input `sources[o]`, or the nearest edge."""
    return Taps.of(axis, np.clip(sources, 0, size - 1))


def linear(axis: int, size: int, coordinates: ArrayLike) -> Taps:
    """Interpolates at `coordinates`, where input i lies at i and the edges repeat."""
    inside = np.clip(np.asarray(coordinates, np.float64), 0, size - 1)[:, None]
    cells = np.floor(inside) + np.arange(2)
    return Taps.of(axis, np.minimum(cells, size - 1), 1 - np.abs(cells - inside))


def filtered(
    axis: int,
    size: int,
    coordinates: ArrayLike,
    coefficient: float | None,
    stretch: float = 1,
    *,
    exclude_outside: bool,
) -> Taps:
    """Keys's cubic, or with no `coefficient` a triangle, made `stretch` times as wide against aliasing.

    A tap past an edge reads the edge, or with `exclude_outside` leaves its share to the others.
    """
    centres = np.asarray(coordinates, np.float64)[:, None]
    reach = ceil(stretch * (1 if coefficient is None else 2))
    positions(len(centres), 2 * reach)
    cells = np.floor(centres) + np.arange(1 - reach, 1 + reach)
    distance = np.abs(cells - centres) / stretch
    if coefficient is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near = (distance - 1) * ((coefficient + 2) * distance**2 - distance - 1)
        far = coefficient * (distance - 1) * np.minimum(distance - 2, 0) ** 2
        weights = np.where(distance <= 1, near, far)
    if exclude_outside:
        weights = np.where((cells >= 0) & (cells < size), weights, 0)
    if exclude_outside or stretch > 1:
        total = weights.sum(axis=1, keepdims=True)
        weights /= np.where(total == 0, 1, total)
    return Taps.of(axis, np.clip(cells, 0, size - 1), weights)


def adaptive_average(axis: int, size: int, outputs: int) -> Taps:
    """Output o is the mean of inputs floor(o * size / outputs) up to ceil((o + 1) * size / outputs)."""
    index = positions(outputs, size // max(outputs, 1) + 2)[:, None]
    starts, stops = index * size // outputs, -(-(index + 1) * size // outputs)
    cells = starts + np.arange((stops - starts).max())
    return Taps.of(axis, cells, (cells < stops) / (stops - starts))


def border(axis: int, size: int, before: int, after: int, mode: str) -> Sampling:
    """Padding in one of NumPy's modes "edge", "reflect" and "wrap". A negative width cuts."""
    cell = POSITION - before
    if mode != "edge":
        period = size if mode == "wrap" else greater(2 * (size - 1), 1)
        cell -= (cell / period).floor() * period
        cell = cell if mode == "wrap" else cell.at_most(real(period) - cell)
    return Sampling("nearest", axis, size, before + size + after, cell)


def adaptive_windows(axis: int, size: int, outputs: int) -> Sampling:
    """The windows of `adaptive_average` side by side, each as long as the longest. A short one repeats its last."""
    length = (size + outputs - 2) // outputs + 1
    window = (POSITION / length).floor()
    first, last = (window * size / outputs).floor(), ((window + 1) * size / outputs).ceil() - 1
    return Sampling("nearest", axis, size, outputs * length, (first + POSITION - window * length).at_most(last))
