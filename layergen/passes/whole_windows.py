"""An average whose one window covers the image is a reduction, which vectorises better."""

from dataclasses import replace

from layergen import ops
from layergen.passes.editor import Editor


def reduce_whole_windows(editor: Editor) -> None:
    for node in editor.nodes(ops.AvgPool):
        assert isinstance(node.op, ops.AvgPool)
        window, shape = node.op.window, node.inputs[0].shape
        if not window.padded and (window.y.kernel, window.x.kernel) == shape[2:] and window.taps > 1:
            editor.replace(node, replace(node, op=ops.Reduce("mean", tuple(a for a in (2, 3) if shape[a] > 1))))
