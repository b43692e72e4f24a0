"""The backward pass of a pooling layer, derived from its forward graph."""

from dataclasses import replace
from functools import reduce

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import is_open
from layergen.graph.builder import Builder
from layergen.graph.core import Graph, Node, Tensor
from layergen.ops import Axis, Taps, Window, X, Y
from layergen.ops.scatter import Scatter
from layergen.ops.spread import Spread

IMAGE_AXES = (2, 3)
SPREAD_KERNEL, SPREAD_STRIDE = 9, 2  # the most for which sums in registers beat tables


def gradient(forward: Graph, *, accumulate: bool) -> Graph:
    """From "dy", and "indices" if there is a maximum, to "dx". An input "dx" is the output's own buffer, as it was.

    `forward` is a global average, or else at most one maximum and then any number of averages over windows.
    """
    (x,), y = forward.inputs.values(), next(iter(forward.outputs.values()))
    builder = Builder()
    builder.label = next((node.label for node in forward.nodes), "")
    flowing = builder.input("dy", y.shape)
    averages = [node for node in reversed(forward.nodes) if isinstance(node.op, ops.AvgPool)]
    maxima = [node.op for node in forward.nodes if isinstance(node.op, ops.MaxPool | ops.ChannelMax)]

    if averages:
        adds = accumulate and not maxima
        if spread := _spread(averages, adds):
            flowing = builder.apply(spread, flowing)
        elif not is_open(*x.shape[2:]):
            flowing = builder.apply(_resample(averages, adds), flowing)
        else:
            for average in averages:
                flowing = _shared_out(builder, average, flowing, adds and average is averages[-1])
    if maxima:
        builder.inputs["indices"] = Tensor(flowing.shape, DType.INT32)
        window = maxima[0].window if isinstance(maxima[0], ops.MaxPool) else None
        flowing = builder.apply(Scatter(x.shape, window, accumulate), flowing, builder.inputs["indices"])
    elif not averages:
        if is_open(cells := x.size // y.size):
            flowing, share = builder.map(X / Y, flowing, builder.count(cells)), X
        else:
            share = X * (1 / cells)
        earlier = [builder.input("dx", x.shape)] if accumulate else []
        flowing = builder.apply(ops.Elementwise(share + Y if accumulate else share, x.shape), flowing, *earlier)
    return builder.finish({"dx": flowing})


def _spread(averages: list[Node], accumulate: bool) -> Spread | None:
    """The averages, last first, as one small window that weighs its cells alike everywhere, if they are that."""
    axes, weights = zip(*(_as_one_window(averages, axis) for axis in IMAGE_AXES))
    if None in axes or any(axis.kernel > SPREAD_KERNEL or axis.stride > SPREAD_STRIDE for axis in axes):
        return None
    return Spread(averages[-1].inputs[0].shape, Window(*axes), weights, accumulate)


def _as_one_window(averages: list[Node], axis: int) -> tuple[Axis | None, tuple[float, ...]]:
    """Along one axis. Only the first average may be padded, and only the last may have a stride."""
    whole, weights = None, np.ones(1)
    for average in reversed(averages):
        assert isinstance(average.op, ops.AvgPool)
        window, size = average.op.window[axis - 2], average.inputs[0].shape[axis]
        if not is_open(size):
            divisors = average.op.counts(axis - 2, size, range(window.output_size(size)))
        elif average.op.counted[axis - 2] == (window.before, window.after):
            divisors = np.array([window.kernel])
        else:
            return None, ()
        if np.ptp(divisors) or window.kernel > SPREAD_KERNEL:
            return None, ()
        if is_open(window.before, window.after) or (whole and (whole.stride > 1 or window.before or window.after)):
            return None, ()
        weights = np.convolve(weights, np.full(window.kernel, 1 / max(divisors[0], 1)))
        whole = replace(whole or window, kernel=len(weights), stride=window.stride)
    return whole, tuple(weights.tolist())


def _shared_out(builder: Builder, average: Node, flowing: Tensor, accumulate: bool) -> Tensor:
    """One average's gradient at an open size: each value over its window's divisor, spread over that window."""
    assert isinstance(average.op, ops.AvgPool)
    window, shape = average.op.window, average.inputs[0].shape
    counts = []
    for axis, size, (before, after) in zip(window, shape[2:], average.op.counted):
        outputs, ends = builder.count(0, axis.output_size(size)), builder.count(size + after + axis.before)
        start, starts = X * axis.stride, builder.count(axis.before - before)
        count = ops.call("min", start + axis.kernel, Y) - ops.call("max", start, ops.Z)
        counts.append(builder.map(ops.call("max", count, 1), outputs, ends, starts))
    shares = builder.map(X / (Y * ops.Z), flowing, builder.reshape(counts[0], (counts[0].size, 1)), counts[1])
    return builder.apply(Spread(shape, window, tuple((1.0,) * axis.kernel for axis in window), accumulate), shares)


def _resample(averages: list[Node], accumulate: bool) -> ops.Resample:
    tables = tuple(reduce(_then, (_transposed(node, axis) for node in averages)) for axis in IMAGE_AXES)
    return ops.Resample(tables, accumulate=accumulate)


def _transposed(average: Node, axis: int) -> Taps:
    """For each input position along an axis: the outputs whose windows hold it, each over its divisor."""
    assert isinstance(average.op, ops.AvgPool)
    shape, window = average.inputs[0].shape, average.op.window[axis - 2]
    assert window.dilation == 1, "averages are not dilated"
    divisors = average.op.divisors(shape)[axis - 2]
    padded = np.arange(shape[axis])[:, None] + window.before
    first = np.maximum(0, (padded - window.kernel) // window.stride + 1)
    last = np.minimum(padded // window.stride, len(divisors) - 1)
    outputs = first + np.arange(max(1, (last - first).max() + 1))
    shares = 1 / np.maximum(divisors, 1)  # a window that counts no cell holds none either
    return Taps.of(axis, outputs, np.where(outputs <= last, shares.take(outputs, mode="clip"), 0))


def _then(first: Taps, second: Taps) -> Taps:
    """One table that does the work of two in turn."""
    middle = np.array(second.indices)
    weights = np.array(first.weights)[middle] * np.array(second.weights)[:, :, None]
    indices = np.array(first.indices)[middle]
    return Taps.of(first.axis, indices.reshape(len(middle), -1), weights.reshape(len(middle), -1))
