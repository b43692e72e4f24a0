"""The backward pass of a pooling layer, derived from its forward graph."""

from functools import reduce
from itertools import takewhile

import numpy as np

from layergen import ops
from layergen.errors import SpecError
from layergen.graph.core import Graph, Node, Tensor
from layergen.ops import Axis, Taps
from layergen.ops.scatter import Scatter

IMAGE_AXES = (2, 3)


def gradient(forward: Graph, *, accumulate: bool) -> Graph:
    """From "dy", and "indices" if there is a maximum, to "dx". `forward` is at most one maximum, then averages."""
    (x,), y = forward.inputs.values(), next(iter(forward.outputs.values()))
    averages = list(takewhile(lambda node: isinstance(node.op, ops.AvgPool | ops.Reduce), reversed(forward.nodes)))
    maximum = forward.nodes[0] if len(averages) < len(forward.nodes) else None
    label = forward.nodes[0].label if forward.nodes else ""
    inputs, nodes = {"dy": Tensor(y.shape)}, []
    flowing = inputs["dy"]

    if averages or not maximum:
        tables = [
            reduce(_then, (_transposed(node, axis) for node in averages)) if averages else _identity(axis, x)
            for axis in IMAGE_AXES
        ]
        spread = ops.Resample(tuple(tables), accumulate=accumulate and not maximum)
        nodes.append(Node(spread, (flowing,), (Tensor(spread.infer(flowing.shape)),), label))
        flowing = nodes[-1].outputs[0]
    if maximum:
        inputs["indices"] = Tensor(flowing.shape, "int32")
        scatter = _scatter(maximum, accumulate)
        nodes.append(Node(scatter, (flowing, inputs["indices"]), (Tensor(x.shape),), label))
    return Graph(inputs, {"dx": nodes[-1].outputs[0]}, tuple(nodes))


def _scatter(maximum: Node, accumulate: bool) -> Scatter:
    op, shape = maximum.op, maximum.inputs[0].shape
    if not isinstance(op, ops.MaxPool | ops.ChannelMax):
        raise SpecError("backward is for pooling; this layer or model has no backward pass")
    return Scatter(shape, op.window if isinstance(op, ops.MaxPool) else None, accumulate)


def _identity(axis: int, x: Tensor) -> Taps:
    return Taps.of(axis, np.arange(x.shape[axis]))


def _transposed(average: Node, axis: int) -> Taps:
    """For each input position along an axis: the outputs whose windows hold it, each over its divisor."""
    shape = average.inputs[0].shape
    if not isinstance(average.op, ops.AvgPool):
        return Taps.of(axis, np.zeros(shape[axis]), 1 / shape[axis])
    window: Axis = average.op.window[axis - 2]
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
