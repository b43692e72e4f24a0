"""Gives a concatenation a whole tensor in place of its pieces, so that the planner can lay that inside it."""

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
        axis, parts = node.op.axis, list[Tensor]()
        whole, first, covered = None, 0, 0
        for part in node.inputs:
            parts.append(part)
            cutting = editor.writer(part)
            source = cutting.inputs[0] if cutting and isinstance(cutting.op, ops.Slice) else None
            if source is not whole or not covered:
                whole, first, covered = source, len(parts) - 1, 0
            follows = cutting and whole and cutting.op == _piece(whole, axis, covered, part.shape[axis])
            covered = covered + part.shape[axis] if follows else 0
            if whole and covered == whole.shape[axis]:
                parts[first:], covered = [whole], 0
        if len(parts) < len(node.inputs):
            editor.replace(node, replace(node, inputs=tuple(parts)))


def _piece(whole: Tensor, axis: int, start: int, length: int) -> ops.Slice:
    return ops.Slice.whole(whole.shape).along(axis, ops.Cut(start, length))
