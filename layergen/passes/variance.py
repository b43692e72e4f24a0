"""Recognises a variance along any axes, so that neither the deviations nor their squares are stored."""

from layergen import ops
from layergen.graph import Node
from layergen.ops import X, Y
from layergen.passes.editor import Editor
from layergen.passes.merge import merge_elementwise


def fuse_variances(editor: Editor) -> None:
    """Runs after `fuse_normalizations`, which does better where it can."""
    found = [(node, variance) for node in editor.nodes(ops.Reduce) if (variance := _variance(editor, node))]
    for node, variance in found:
        squaring = editor.writer(node.inputs[0])
        assert squaring
        editor.replace(squaring)
        editor.replace(node, variance)
    if found:
        merge_elementwise(editor)


def _variance(editor: Editor, node: Node) -> Node | None:
    assert isinstance(node.op, ops.Reduce)
    shape, squaring = node.inputs[0].shape, editor.private_writer(node.inputs[0])
    if node.op.kind != "mean" or not squaring or squaring.op != ops.Elementwise(X * X, shape):
        return None
    centring = editor.writer(squaring.inputs[0])
    if not centring or centring.op != ops.Elementwise(X - Y, shape):
        return None
    x, mean = centring.inputs[:2]
    averaging = editor.writer(mean)
    if not averaging or (averaging.op, averaging.inputs, x.shape) != (node.op, (x,), shape):
        return None
    return Node(ops.Reduce("variance", node.op.axes), (x,), node.outputs, node.label)
