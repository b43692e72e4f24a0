"""Moves element-wise nodes back past rearrangements, up to the convolutions that can absorb them.

That covers an activation after `linear`, after a transposed convolution, or after a concatenation of convolutions.
"""

from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import TiedError, is_open
from layergen.graph import Node, Tensor
from layergen.ops import Cut, Expr, Shape
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula

_MAX_DEPTH = 10  # a grouped transposed convolution takes eight steps
_MAX_OPERAND = 2**16  # a larger constant is unlikely to come down to one value for each channel

# A formula's inputs: None for the tensor that is being followed back, and the others as they line up with it.
_Operands = list[Tensor | None]


class _BlockedError(Exception):
    """The formula cannot reach a convolution along some path."""


def hoist_elementwise(editor: Editor, goal: type[ops.Op] = ops.Conv) -> bool:
    """Up to operations of the `goal`'s kind. Returns whether anything moved."""
    return sum(_hoist(editor, node, goal) for node in editor.nodes(ops.Elementwise)) > 0


def _hoist(editor: Editor, node: Node, goal: type[ops.Op]) -> bool:
    expr, inputs = Formula.of(node)
    for tensor in sorted(inputs, key=editor.written_at, reverse=True):
        writer = editor.writer(tensor)
        if tensor.shape != node.outputs[0].shape or not writer or isinstance(writer.op, goal):
            continue
        move = _Move(editor, goal, expr, node.label)
        try:
            move.apply(tensor, [None if other is tensor else other for other in inputs], node.outputs[0])
        except (_BlockedError, TiedError):
            continue
        for passed in move.passed:
            editor.replace(passed)
        editor.replace(node, *move.nodes)
        return True
    return False


@dataclass
class _Move:
    """One attempt: `nodes` would replace the element-wise node and the rearrangements that it has `passed`."""

    editor: Editor
    goal: type[ops.Op]
    expr: Expr
    label: str
    nodes: list[Node] = field(default_factory=list)
    passed: list[Node] = field(default_factory=list)

    def apply(self, tensor: Tensor, operands: _Operands, output: Tensor, depth: int = 0) -> None:
        """Adds nodes that write the formula of `tensor` to `output`."""
        writer = self.editor.private_writer(tensor)
        if not writer or depth > _MAX_DEPTH or len(set(writer.inputs)) < len(writer.inputs):
            raise _BlockedError
        if isinstance(writer.op, self.goal):
            inputs = tuple(_for_epilogue(operand, tensor) if operand else tensor for operand in operands)
            self.nodes.append(Formula(self.expr, inputs).node(output, self.label))
            return
        if not isinstance(writer.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Concat):
            raise _BlockedError
        results = tuple(Tensor(source.shape, output.dtype) for source in writer.inputs)
        start = 0
        for source, result in zip(writer.inputs, results):
            lined_up = [operand and self._before(writer, source, start, operand) for operand in operands]
            self.apply(source, lined_up, result, depth + 1)
            start += source.shape[writer.op.axis] if isinstance(writer.op, ops.Concat) else 0
        self.passed.append(writer)
        self.nodes.append(replace(writer, inputs=results, outputs=(output,)))

    def _before(self, writer: Node, source: Tensor, start: int, operand: Tensor) -> Tensor:
        """`operand`, which lines up with the writer's output, lined up with `source`, which begins at `start` there."""
        shape = writer.outputs[0].shape
        match writer.op, operand.data:
            case ops.Reshape(), None if operand.shape == shape and source.shape[2:] == (1, 1):
                # The residual of a `linear`. With one pixel, reshaping moves nothing in any layout.
                return self._view(ops.Reshape(source.shape), operand)
            case ops.Transpose(order), None if operand.shape == shape and operand.dtype == DType.UINT8:
                # Most often this undoes a transposition, and bytes are cheap to move if it does not.
                return self._view(ops.Transpose(tuple(np.argsort(order).tolist())), operand)
            case ops.Concat(axis), None if operand.shape == shape:
                return self._view(ops.Slice.whole(shape).along(axis, Cut(start, source.shape[axis])), operand)
            case ops.Reshape(), np.ndarray() as data:
                data = _reshaped(data, shape, source.shape)
            case ops.Transpose(order), np.ndarray() as data:
                data = data.transpose(np.argsort(order))
            case ops.Concat(axis), np.ndarray() as data:
                data = data.take(range(start, start + source.shape[axis]), axis) if data.shape[axis] > 1 else data
            case ops.Slice(ranges), np.ndarray() as data:
                if any(
                    size > 1 and kept != Cut(0, whole) for size, kept, whole in zip(data.shape, ranges, source.shape)
                ):
                    raise _BlockedError
            case _:
                raise _BlockedError
        return Tensor(data.shape, operand.dtype, data)

    def _view(self, op: ops.Op, operand: Tensor) -> Tensor:
        result = Tensor(op.infer(operand.shape), operand.dtype)
        self.nodes.append(Node(op, (operand,), (result,), self.label))
        return result


def _for_epilogue(operand: Tensor, image: Tensor) -> Tensor:
    """`operand` in one of the two shapes that an epilogue takes."""
    if operand.data is None:
        return operand
    if len(image.shape) != 4 or operand.size != operand.shape[1]:
        raise _BlockedError
    shape = (1, image.shape[1], 1, 1)
    return Tensor(shape, operand.dtype, np.broadcast_to(operand.data, shape).copy())


def _reshaped(data: np.ndarray, old: Shape, new: Shape) -> np.ndarray:
    """`data` stretched to `old` and reshaped to `new`, but left unstretched along outer axes where it is constant."""
    varying = [axis for axis, size in enumerate(data.shape) if size > 1]
    if not varying:
        return data.reshape((1,) * len(new))
    first, last = varying[0], varying[-1] + 1
    # In C order each value repeats `run` times, and the whole pattern repeats every `period` elements.
    run, period = prod(old[last:]), prod(old[first:])
    end = min(axis for axis in range(len(new) + 1) if run % prod(new[axis:]) == 0)
    begin = max((axis for axis in range(end) if prod(new[axis:]) % period == 0), default=0)
    if is_open(*new[begin:end]) or prod(new[begin:end]) > _MAX_OPERAND:
        raise _BlockedError
    values = np.broadcast_to(data.reshape(data.shape[first:last]), old[first:last])
    pattern = np.tile(values.repeat(run // prod(new[end:])), prod(new[begin:]) // period)
    return pattern.reshape((1,) * begin + new[begin:end] + (1,) * (len(new) - end))
