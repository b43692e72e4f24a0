"""The backward pass of a pooling layer, derived from its forward graph."""

from functools import reduce

import numpy as np

from layergen import ops
from layergen.graph.builder import Builder
from layergen.graph.core import Graph, Node, Tensor
from layergen.ops import Taps, X, Y
from layergen.ops.scatter import Scatter

IMAGE_AXES = (2, 3)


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
        tables = tuple(reduce(_then, (_transposed(node, axis) for node in averages)) for axis in IMAGE_AXES)
        flowing = builder.apply(ops.Resample(tables, accumulate=accumulate and not maxima), flowing)
    if maxima:
        builder.inputs["indices"] = Tensor(flowing.shape, "int32")
        window = maxima[0].window if isinstance(maxima[0], ops.MaxPool) else None
        flowing = builder.apply(Scatter(x.shape, window, accumulate), flowing, builder.inputs["indices"])
    elif not averages:
        share = X * (y.size / x.size)
        earlier = [builder.input("dx", x.shape)] if accumulate else []
        flowing = builder.apply(ops.Elementwise(share + Y if accumulate else share, x.shape), flowing, *earlier)
    return builder.finish({"dx": flowing})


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
