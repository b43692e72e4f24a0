"""Merges consecutive rearrangements, and drops those that change nothing."""

from dataclasses import replace

from layergen import ops
from layergen.graph import Graph, Node, Tensor


def simplify_movement(graph: Graph) -> Graph:
    outputs = set(graph.outputs.values())
    same: dict[Tensor, Tensor] = {}
    writers: dict[Tensor, Node] = {}
    for node in graph.nodes:
        if any(tensor in same for tensor in node.inputs):
            node = replace(node, inputs=tuple(same.get(tensor, tensor) for tensor in node.inputs))
        node = _as_reshape(node)
        while node.inputs and (writer := writers.get(node.inputs[0])) and (op := _composed(writer.op, node.op)):
            node = _as_reshape(replace(node, op=op, inputs=writer.inputs))
        output = node.outputs[0]
        if isinstance(node.op, ops.Reshape) and node.inputs[0].shape == output.shape and output not in outputs:
            same[output] = node.inputs[0]
        else:
            writers[output] = node
    named = {name: same.get(tensor, tensor) for name, tensor in graph.named.items()}
    return replace(graph, nodes=tuple(writers.values()), named=named).pruned()


def _as_reshape(node: Node) -> Node:
    """A node that keeps every element, in the same order, is a `Reshape`."""
    shape = node.outputs[0].shape
    match node.op:
        case ops.Transpose(order):
            wide = [axis for axis, size in zip(order, shape) if size != 1]
            in_order = wide == sorted(wide)
        case ops.Slice():
            in_order = node.op == ops.Slice.whole(node.inputs[0].shape)
        case ops.Elementwise(ops.X):
            in_order = [(tensor.shape, tensor.dtype) for tensor in node.inputs] == [(shape, node.outputs[0].dtype)]
        case _:
            in_order = False
    return replace(node, op=ops.Reshape(shape)) if in_order else node


def _composed(first: ops.Op, second: ops.Op) -> ops.Op | None:
    match first, second:
        case ops.Reshape(), ops.Reshape():
            return second
        case ops.Transpose(inner), ops.Transpose(outer):
            return ops.Transpose(tuple(inner[axis] for axis in outer))
        case ops.Slice(wide), ops.Slice(narrow):
            return ops.Slice(tuple(map(ops.Cut.then, wide, narrow)))
    return None
