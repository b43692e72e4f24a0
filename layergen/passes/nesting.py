"""Gives a concatenation a whole tensor in place of its pieces, so that the planner can lay that inside it."""

from collections.abc import Sequence
from dataclasses import replace

from layergen import ops
from layergen.graph import Node, Tensor
from layergen.passes.editor import Editor


def nest_concatenations(editor: Editor) -> None:
    """One that begins with all of an earlier one's parts takes that one's result, as in DenseNet."""
    latest: dict[tuple[ops.Op, Tensor], Node] = {}  # as written, by the first part
    for node in editor.nodes(ops.Concat):
        earlier, latest[node.op, node.inputs[0]] = latest.get((node.op, node.inputs[0])), node
        if earlier and node.inputs[:-1][: len(earlier.inputs)] == earlier.inputs:
            editor.replace(node, replace(node, inputs=(*earlier.outputs, *node.inputs[len(earlier.inputs) :])))


def rejoin_splits(editor: Editor) -> None:
    """One that has all the slices of a tensor side by side takes that tensor, as in YOLOv8."""
    for node in editor.nodes(ops.Concat):
        assert isinstance(node.op, ops.Concat)
        parts = list(node.inputs)
        for first in reversed(range(len(parts))):
            if joined := _joined(editor, parts[first:], node.op.axis):
                whole, count = joined
                parts[first : first + count] = [whole]
        if len(parts) < len(node.inputs):
            editor.replace(node, replace(node, inputs=tuple(parts)))


def _joined(editor: Editor, parts: Sequence[Tensor], axis: int) -> tuple[Tensor, int] | None:
    """The tensor whose slices, in order, the parts begin with, and how many those are."""
    whole, covered = None, 0
    for count, part in enumerate(parts, 1):
        cutting = editor.writer(part)
        if not cutting or not isinstance(cutting.op, ops.Slice):
            return None
        whole = whole or cutting.inputs[0]
        piece = ops.Slice.whole(whole.shape).along(axis, ops.Cut(covered, part.shape[axis]))
        if (cutting.op, cutting.inputs) != (piece, (whole,)):
            return None
        covered += part.shape[axis]
        if covered == whole.shape[axis]:
            return whole, count
    return None
