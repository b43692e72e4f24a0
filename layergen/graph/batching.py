"""Rewrites a graph for another batch: as several calls side by side, or image by image where that is proven right."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.limits import MAX_RANK
from layergen.common.sizes import TiedError, greater, is_open
from layergen.graph.builder import Builder
from layergen.graph.core import Graph, Node, Tensor
from layergen.ops import Op, Shape


def joined(shape: Shape, calls: int) -> Shape:
    """The shape of that many tensors, one after another along axis 0."""
    return calls * prod(shape[:1]), *shape[1:]


def repeated(graph: Graph, batched: Collection[str], calls: int) -> Graph:
    """What that many calls compute, whatever the graph does. The inputs not in `batched` are the same for all."""
    builder = Builder()
    new = {
        t: builder.input(n, joined(t.shape, calls) if n in batched else t.shape, t.dtype)
        for n, t in graph.inputs.items()
    }
    builder.inherit(graph)
    varying = {graph.inputs[name] for name in batched}

    def for_each_call(tensor: Tensor) -> Tensor:
        if tensor in varying:
            return new[tensor]
        copies = builder.map(ops.X, new.get(tensor, tensor), shape=(calls, *tensor.shape), dtype=tensor.dtype)
        return builder.reshape(copies, joined(tensor.shape, calls))

    for node in graph.nodes:
        builder.label = node.label
        inputs = [new.get(tensor, tensor) for tensor in node.inputs]
        if varying.isdisjoint(node.inputs):
            results = builder.add(node.op, *inputs, dtype=node.outputs[0].dtype)
        else:
            copies = [calls if tensor in varying else 1 for tensor in node.inputs]
            if isinstance(node.op, ops.Concat | ops.GridSample | ops.Recurrent):  # which do not broadcast
                operands = _operands(node)
                inputs[: len(operands)] = map(for_each_call, operands)
                copies[: len(operands)] = [calls] * len(operands)
            results = _repeat(builder, node, inputs, copies, calls)
            varying.update(node.outputs)
        new.update(zip(node.outputs, results))
    builder.named.update({name: new.get(tensor, tensor) for name, tensor in graph.named.items()})
    return builder.finish({name: for_each_call(tensor) for name, tensor in graph.outputs.items()})


def _repeat(
    builder: Builder, node: Node, inputs: Sequence[Tensor], copies: Sequence[int], calls: int
) -> tuple[Tensor, ...]:
    """Each of `inputs` is either as the node had it, or so many `copies` joined."""
    op, shape, dtype = node.op, node.outputs[0].shape, node.outputs[0].dtype
    if isinstance(op, ops.Reshape):
        return (builder.reshape(inputs[0], joined(shape, calls)),)
    if shape and _keeps_apart(node, 0):
        pairs = zip(_operands(node), copies)
        if all(tensor.shape[0] == (shape[0] if count != 1 else 1) for tensor, count in pairs):
            return _resized(builder, op, inputs, joined(shape, calls), 0, dtype)
    if len(shape) < MAX_RANK and (lifted := _behind_an_axis(op)):
        stacks = [builder.reshape(new, (n, *old.shape)) for new, old, n in zip(inputs, node.inputs, copies)]
        (result,) = _resized(builder, lifted, stacks, (calls, *shape), 0, dtype)
        return (builder.reshape(result, joined(shape, calls)),)

    if is_open(calls):
        raise TiedError(f"{node.label!r} takes one batch at a time, so it needs the value of {calls}")

    def part(new: Tensor, old: Tensor, call: int) -> Tensor:
        return new if new.size == old.size else builder.slice(new, {0: slice(*(old.shape[0] * (call + np.arange(2))))})

    each = [
        builder.add(op, *map(part, inputs, node.inputs, [call] * len(inputs)), dtype=dtype) for call in range(calls)
    ]
    results = tuple(Tensor(joined(shape, calls), tensor.dtype) for tensor in node.outputs)
    builder.nodes += [Node(ops.Concat(0), parts, (whole,), node.label) for whole, parts in zip(results, zip(*each))]
    return results


def _behind_an_axis(op: Op) -> Op | None:
    """The operation on tensors that have gained a first axis, if it takes any rank."""
    match op:
        case ops.MatMul():
            return op
        case ops.Elementwise():
            return replace(op, shape=(1, *op.shape))
        case ops.Transpose():
            return ops.Transpose((0, *(axis + 1 for axis in op.order)))
        case ops.Slice():
            return ops.Slice((ops.Cut(0, 1), *op.ranges))
        case ops.Concat() | ops.TopK() | ops.Gather():
            return replace(op, axis=op.axis + 1)
        case ops.Pad():
            return replace(op, widths=((0, 0), *op.widths))
        case ops.Reduce():
            return replace(op, axes=tuple(axis + 1 for axis in op.axes))
        case ops.Resample() | ops.Resize():
            return replace(op, tables=tuple(replace(taps, axis=taps.axis + 1) for taps in op.tables))  # type: ignore[arg-type]
    return None


class _Images(NamedTuple):
    """Where a tensor has its images: position `i` along `axis` belongs to image `i // run % batch`."""

    axis: int
    run: int


def rebatched(graph: Graph, batched: Collection[str], batch: int) -> Graph | None:
    """The graph for another number of images, if each is provably computed alone, and all in the same way.

    The `batched` inputs must have several images: with one, a sum over the batch looks like no sum at all.
    """
    (old,) = {graph.inputs[name].shape[0] for name in batched}
    assert old > 1
    builder = Builder()
    new = {
        t: builder.input(n, (batch, *t.shape[1:]) if n in batched else t.shape, t.dtype)
        for n, t in graph.inputs.items()
    }
    builder.inherit(graph)
    places = {graph.inputs[name]: _Images(0, 1) for name in batched}

    def resized(shape: Shape, axis: int) -> Shape:
        return *shape[:axis], shape[axis] // old * batch, *shape[axis + 1 :]

    def alike(tensor: Tensor, place: _Images) -> Tensor | None:
        """A constant for the new batch, if it holds the same for every image."""
        if (
            tensor.data is None
            or not tensor.shape
            or is_open(place.run)
            or tensor.shape[place.axis] % (old * place.run)
        ):
            return None
        images = tensor.data.reshape(-1, old, place.run * prod(tensor.shape[place.axis + 1 :]))
        if not _equal(images[:, 1:], images[:, :-1]):
            return None
        first, shape = builder.constant(images[:, :1], tensor.dtype), (len(images), batch, images.shape[2])
        return builder.reshape(
            builder.map(ops.X, first, shape=shape, dtype=tensor.dtype), resized(tensor.shape, place.axis)
        )

    for node in graph.nodes:
        builder.label = node.label
        inputs = [new.get(tensor, tensor) for tensor in node.inputs]
        found = {places[tensor] for tensor in node.inputs if tensor in places}
        if not found:
            new.update(zip(node.outputs, builder.add(node.op, *inputs, dtype=node.outputs[0].dtype)))
            continue
        if len(found) > 1 or not (place := _place_after(node, found.pop(), old)):
            return None
        if len(_operands(node)) > 1:
            for index, tensor in enumerate(_operands(node)):
                if tensor not in places and tensor.shape[place.axis] != 1:
                    if not (constant := alike(tensor, place)):
                        return None
                    inputs[index] = constant
        (result,) = node.outputs
        (new[result],) = _resized(builder, node.op, inputs, resized(result.shape, place.axis), place.axis, result.dtype)
        places[result] = place

    outputs = {}
    for name, tensor in graph.outputs.items():
        in_turn = _Images(0, greater(1, prod(tensor.shape[:1]) // old))
        if not (output := new[tensor] if places.get(tensor) == in_turn else alike(tensor, in_turn)):
            return None
        outputs[name] = output
    builder.named.update({name: new.get(tensor, tensor) for name, tensor in graph.named.items()})
    return builder.finish(outputs)


def _place_after(node: Node, place: _Images, batch: int) -> _Images | None:
    """Where the node's result has its images, unless it mixes them."""
    if isinstance(node.op, ops.Transpose):
        return place._replace(axis=node.op.order.index(place.axis))
    if not isinstance(node.op, ops.Reshape):
        return place if _keeps_apart(node, place.axis) else None
    stride = place.run * prod(node.inputs[0].shape[place.axis + 1 :])
    for axis, size in enumerate(node.op.shape):
        run, rest = divmod(stride, prod(node.op.shape[axis + 1 :]))
        if not rest and size % (run * batch) == 0:
            return _Images(axis, run)
    return None


def _keeps_apart(node: Node, axis: int) -> bool:
    """Whether each position along an axis of the result depends on that position of the operands alone."""
    op, shape = node.op, node.inputs[0].shape
    match op:
        case ops.Elementwise():
            return True
        case ops.Conv() | ops.Fold() | ops.AvgPool() | ops.MaxPool() | ops.ChannelMax():
            return axis == 0 and len(node.outputs) == 1  # indices count through the batch
        case ops.GridSample() | ops.Recurrent():
            return axis == 0
        case ops.MatMul():
            return axis < len(shape) - 2
        case ops.Transpose():
            return op.order[axis] == axis
        case ops.Slice():
            return op.ranges[axis] == ops.Cut(0, shape[axis])
        case ops.Concat() | ops.TopK() | ops.Gather():
            return op.axis != axis
        case ops.Pad():
            return not any(op.widths[axis])
        case ops.Reduce():
            return axis not in op.axes
        case ops.Resample() | ops.Resize():
            return all(taps.axis != axis for taps in op.tables)
    return False


def _operands(node: Node) -> tuple[Tensor, ...]:
    """The inputs whose axes line up with the result's."""
    if isinstance(node.op, ops.Conv | ops.Fold):
        return node.inputs[:1]
    return node.inputs[: 2 if isinstance(node.op, ops.Recurrent) else None]


def _resized(
    builder: Builder, op: Op, inputs: Sequence[Tensor], shape: Shape, axis: int, dtype: DType
) -> tuple[Tensor, ...]:
    """Applies an operation whose result now has `shape`, which differs along an axis that it keeps apart."""
    match op:
        case ops.Reshape():
            return (builder.reshape(inputs[0], shape),)
        case ops.Elementwise():
            return (builder.map(op.expr, *inputs, shape=shape, dtype=dtype),)
        case ops.Slice():
            op = op.along(axis, ops.Cut(0, shape[axis]))
    return builder.add(op, *inputs, dtype=dtype)


def same(graph: Graph, other: Graph) -> bool:
    """Whether two graphs do the same operations on the same constants, however they spell their reshapes."""
    (outline, constants), (other_outline, other_constants) = _outline(graph), _outline(other)
    return outline == other_outline and all(map(_equal, constants, other_constants))


def _outline(graph: Graph) -> tuple[list[object], list[np.ndarray]]:
    origins: dict[Tensor, object] = {tensor: name for name, tensor in graph.inputs.items()}
    outline: list[object] = []
    constants = []
    for node in (*graph.nodes, None):
        inputs = node.inputs if node else tuple(graph.outputs.values())
        if node and isinstance(node.op, ops.Reshape):
            origins[node.outputs[0]] = origins[inputs[0]]
            continue
        constants += [tensor.data for tensor in inputs if tensor.data is not None]
        outline.append((node and node.op, [(origins.get(tensor), tensor.shape) for tensor in inputs]))
        origins.update({tensor: (len(outline), index) for index, tensor in enumerate(node.outputs if node else ())})
    return outline, constants


def _equal(array: np.ndarray, other: np.ndarray) -> bool:
    """Bit for bit, so that NaN equals itself."""
    bits = f"u{array.itemsize}"
    return array.dtype == other.dtype and np.array_equal(array.view(bits), other.view(bits))
