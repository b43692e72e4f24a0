"""Works back from outputs and concatenations to where each tensor had best be written."""

from collections import Counter

import numpy as np

from layergen import ops
from layergen.common.shapes import CHANNELS_LAST
from layergen.graph import Graph, Node, Tensor
from layergen.kernels.view import View
from layergen.planning.steps import MemRef


def inner_view(tensor: Tensor | View) -> View:
    """The layout inside a network: channels last for images, row-major for the rest."""
    return View.dense(tensor.shape, CHANNELS_LAST if len(tensor.shape) == 4 else None, tensor.dtype)


def row_major(tensor: Tensor | View) -> View:
    return View.dense(tensor.shape, None, tensor.dtype)


def slots(node: Node, whole: MemRef) -> list[MemRef]:
    """Where the inputs of a `Concat` or a `Pad` lie in its result."""
    if isinstance(node.op, ops.Pad):
        return [whole.sliced([before for before, _ in node.op.widths], node.inputs[0].shape)]
    assert isinstance(node.op, ops.Concat)
    refs, starts = [], [0] * len(whole.view.shape)
    for part in node.inputs:
        refs.append(whole.sliced(starts, part.shape))
        starts[node.op.axis] += part.shape[node.op.axis]
    return refs


def find_destinations(graph: Graph, outputs: list[MemRef]) -> dict[Tensor, MemRef]:
    """A tensor that is computed straight into its destination needs no copy later."""
    destinations = dict(zip(reversed(graph.outputs.values()), reversed(outputs)))
    readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        if isinstance(node.op, ops.Concat | ops.Pad):
            whole = destinations.setdefault(result, MemRef.fresh(inner_view(result)))
            for part, slot in zip(node.inputs, slots(node, whole)):
                if part.dtype == result.dtype:
                    destinations.setdefault(part, slot)
        elif result in destinations and node.inputs and readers[node.inputs[0]] == 1:
            source = node.inputs[0]
            if source.dtype != result.dtype:
                continue
            if isinstance(node.op, ops.Transpose):
                destinations.setdefault(source, destinations[result].transposed(np.argsort(node.op.order).tolist()))
            elif isinstance(node.op, ops.Reshape) and (destination := destinations[result].reshaped(source.shape)):
                destinations.setdefault(source, destination)
    return destinations
