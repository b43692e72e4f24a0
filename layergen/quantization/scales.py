"""Chooses the scales of a tensor from its range, and rounds a layer's weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.graph import Node
from layergen.quantization.calibration import Statistics

# How far each channel's range follows its own values: 0 is not at all, and 1 is in full.
SMOOTHINGS = 0.5, 0.75, 1
NARROWEST = 1 / 32  # of the tensor's range: what a channel counts as if the samples left it dead
# A channel's range is this many times what was seen, or more where few values were: other images excite other channels.
LEAST_ROOM, ROOM_OF_ONE_VALUE = 2, 250
WORTHWHILE = 0.6  # of the noise under one scale, since scales by channel cost a load
SMALLEST_SCALE = 1e-30


class Grid(NamedTuple):
    """A tensor's values are (code - zero_point) * scale, with one scale or one for each channel."""

    scale: np.ndarray
    zero_point: int

    def codes(self, image: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(image / self.scale[:, None, None]) + self.zero_point, 0, 255)

    def nearest(self, image: np.ndarray) -> np.ndarray:
        return (self.codes(image) - self.zero_point) * self.scale[:, None, None]


class Rounded(NamedTuple):
    """A layer in int8. Its weights have taken in the scales of its image, so `scale` is all that its sums need."""

    image: Grid
    codes: np.ndarray
    scale: np.ndarray
    correction: np.ndarray  # of the bias

    def operands(self, layer: Node) -> tuple[ops.IntegerConv, np.ndarray]:
        """The operation, without its epilogue, and its bias."""
        assert isinstance(layer.op, ops.Conv)
        op = ops.IntegerConv(layer.op.window, layer.op.groups, zero_point=self.image.zero_point)
        return op, self.correction + (layer.inputs[2].data if layer.op.has_bias else 0)


def grids_for(seen: Statistics, readers: Sequence[tuple[Node, Statistics]]) -> list[Grid]:
    """One of a single scale, and then one with a scale for each channel if that is much less noisy.

    That spares the quiet channels, but roughens the weights that take their scales in.
    """
    plain = _grid(seen, 0)
    grids = [_grid(seen, smoothing) for smoothing in SMOOTHINGS if len(seen.low) > 1]
    with np.errstate(all="ignore"):
        gains = np.nan_to_num([np.mean(_noises(grid, readers) / _noises(plain, readers)) for grid in grids], nan=1)
    return [plain, grids[gains.argmin()]] if grids and gains.min() < WORTHWHILE else [plain]


def _grid(seen: Statistics, smoothing: float) -> Grid:
    room = max(LEAST_ROOM, ROOM_OF_ONE_VALUE / seen.size**0.5)

    def reach(extremes: np.ndarray) -> np.ndarray:
        most = max(float(extremes.max()), 0)
        shares = np.clip(room * extremes / most, NARROWEST, 1) if most and smoothing else np.ones(1)
        return most * shares.astype(np.float64) ** smoothing

    below, above, zero_points = reach(-seen.low), reach(seen.high), np.arange(256)[:, None]
    with np.errstate(all="ignore"):
        scales = np.fmax(np.fmax(below / zero_points, above / (255 - zero_points)), 0)
    zero_point = int(np.square(scales).sum(1).argmin())
    scale = scales[zero_point] if scales[zero_point].any() else np.ones(1)
    return Grid(np.maximum(scale, SMALLEST_SCALE).astype(np.float32), zero_point)


def _noises(grid: Grid, readers: Sequence[tuple[Node, Statistics]]) -> np.ndarray:
    """For each reader, 12 times the variance that rounding its image and its weights adds to its results."""
    if not readers:
        return np.square(grid.scale, dtype=np.float64).mean(keepdims=True)
    noises = []
    for layer, image in readers:
        weight = _by_group(layer) * _by_channel(layer, grid.scale.astype(np.float64))
        spread = _by_channel(layer, image.variance / np.square(grid.scale, dtype=np.float64)).sum((2, 3))
        steps = np.abs(weight).max((2, 3)) / 127
        noises.append(np.square(weight).sum() + (np.square(steps) * spread).sum() * weight.shape[3])
    return np.array(noises)


def rounded(layer: Node, grid: Grid, image: Statistics) -> Rounded:
    """The bias makes up for what rounding does to the mean of each output."""
    weight = _by_group(layer) * _by_channel(layer, grid.scale.astype(np.float64))
    peaks = np.abs(weight).max((2, 3), keepdims=True)
    scale = np.where(peaks > 0, np.maximum(peaks / 127, np.finfo(np.float32).tiny), 1).astype(np.float32)
    codes = np.rint(weight / scale)
    means = _by_channel(layer, image.mean / grid.scale) * _coverage(layer)
    correction = ((weight - codes * scale) * means).sum((2, 3))
    return Rounded(grid, codes.astype(np.int8).reshape(layer.inputs[1].shape), scale.ravel(), correction.ravel())


def _by_group(layer: Node) -> np.ndarray:
    """The weights, by group, filter, channel and tap."""
    weight = layer.inputs[1].data
    assert isinstance(layer.op, ops.Conv) and weight is not None
    return weight.reshape(layer.op.groups, -1, weight.shape[1], layer.op.window.taps)


def _by_channel(layer: Node, values: np.ndarray) -> np.ndarray:
    """One value, or one for each of the image's channels, lined up with `_by_group`."""
    return np.broadcast_to(values, layer.inputs[0].shape[1:2]).reshape(-1, 1, layer.inputs[1].shape[1], 1)


def _coverage(layer: Node) -> np.ndarray:
    """For each tap, the share of the outputs at which it meets the image and not its padding."""
    assert isinstance(layer.op, ops.Conv)
    shares = []
    for axis, size, outputs in zip(layer.op.window, layer.inputs[0].shape[2:], layer.outputs[0].shape[2:]):
        positions = np.add.outer(np.arange(axis.kernel) * axis.dilation, np.arange(outputs) * axis.stride) - axis.before
        shares.append(((positions >= 0) & (positions < size)).mean(1))
    return np.outer(*shares).ravel()
