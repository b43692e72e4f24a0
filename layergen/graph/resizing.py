"""The tables behind resizing, adaptive averages and non-constant borders. `size` is the input's along `axis`."""

from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from layergen.common.limits import MAX_TABLE_ENTRIES
from layergen.errors import SpecError
from layergen.ops import Taps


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


def cubic(axis: int, size: int, coordinates: ArrayLike) -> Taps:
    return filtered(axis, size, coordinates, -0.75, exclude_outside=False)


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


def border(axis: int, size: int, before: int, after: int, mode: str) -> Taps:
    """Padding in one of NumPy's modes "edge", "reflect" and "wrap". A negative width cuts."""
    cells = positions(before + size + after) - before
    if mode == "wrap":
        cells %= size
    elif mode == "reflect":
        period = max(2 * (size - 1), 1)
        cells = np.minimum(cells % period, -cells % period)
    else:
        assert mode == "edge", mode
    return nearest(axis, size, cells)
