"""Works back from outputs and concatenations to where each tensor had best be written."""

from collections import Counter

import numpy as np

from layergen import ops
from layergen.graph import Graph, Node, Tensor
from layergen.kernels.view import CHANNELS_LAST, View
from layergen.ops import Shape
from layergen.planning.steps import Place


def inner_view(shape: Shape) -> View:
    """The layout inside a network: channels last for images, row-major for the rest."""
    return View.dense(shape, CHANNELS_LAST if len(shape) == 4 else None)


def slots(node: Node, whole: Place) -> list[Place]:
    """Where the inputs of a `Concat` or a `Pad` lie in its result."""
    if isinstance(node.op, ops.Pad):
        return [whole.sliced([range(n, n + size) for (n, _), size in zip(node.op.widths, node.inputs[0].shape)])]
    assert isinstance(node.op, ops.Concat)
    places, start = [], 0
    for part in node.inputs:
        ranges = [range(size) for size in part.shape]
        ranges[node.op.axis] = range(start, start + part.shape[node.op.axis])
        places.append(whole.sliced(ranges))
        start += part.shape[node.op.axis]
    return places


def find_homes(graph: Graph, outputs: list[Place]) -> dict[Tensor, Place]:
    """A tensor that is computed straight into its home needs no copy later."""
    homes = dict(zip(reversed(graph.outputs.values()), reversed(outputs)))
    readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        if isinstance(node.op, ops.Concat | ops.Pad):
            whole = homes.setdefault(result, Place.fresh(inner_view(result.shape)))
            for part, slot in zip(node.inputs, slots(node, whole)):
                homes.setdefault(part, slot)
        elif result in homes and node.inputs and readers[node.inputs[0]] == 1:
            source = node.inputs[0]
            if isinstance(node.op, ops.Transpose):
                homes.setdefault(source, homes[result].transposed(np.argsort(node.op.order).tolist()))
            elif isinstance(node.op, ops.Reshape) and (home := homes[result].reshaped(source.shape)):
                homes.setdefault(source, home)
    return homes
