"""Moves a constant border into the window that slides over it, where no result changes."""

from dataclasses import replace
from itertools import chain

from layergen import ops
from layergen.common.limits import MAX_WINDOW
from layergen.common.sizes import is_open
from layergen.graph import Node
from layergen.passes.editor import Editor

_NO_WIDTH = (0, 0)


def fold_padding(editor: Editor) -> None:
    for node in editor.nodes((ops.Conv, ops.AvgPool, ops.MaxPool)):
        padded = node.inputs[0]
        pad = editor.writer(padded)
        if pad and isinstance(pad.op, ops.Pad) and (op := _folded(node.op, pad.op, editor.writer(pad.inputs[0]))):
            editor.replace(node, replace(node, op=op, inputs=(pad.inputs[0], *node.inputs[1:])))


def _folded(op: ops.Op, pad: ops.Pad, source: Node | None) -> ops.Op | None:
    assert isinstance(op, ops.Conv | ops.AvgPool | ops.MaxPool)
    margins = pad.widths[2:]
    sides = [(axis.before + before, axis.after + after) for axis, (before, after) in zip(op.window, margins)]
    if pad.widths[:2] != (_NO_WIDTH, _NO_WIDTH) or any(is_open(width) or width > MAX_WINDOW for width in chain(*sides)):
        return None
    window = op.window.with_margins(sides)
    match op:
        case ops.Conv() if pad.value == (op.zero_point if isinstance(op, ops.IntegerConv) else 0):
            return replace(op, window=window)
        case ops.AvgPool() if pad.value == 0:
            rows, columns = ((old[0] + new[0], old[1] + new[1]) for old, new in zip(op.counted, margins))
            return ops.AvgPool(window, (rows, columns))
        case ops.MaxPool(indices=False) if pad.value <= op.floor:
            return replace(op, window=window)
        case ops.MaxPool(indices=False, skip_nan=False) if pad.value == 0 and _rectified(source):
            # No cell is below the border, so it matters only to windows that hold nothing else.
            return None if op.window.padded else replace(op, window=window, floor=0.0)
    return None


def _rectified(node: Node | None) -> bool:
    """Whether the node ends in a function that is never negative."""
    return node is not None and isinstance(node.op, ops.Elementwise) and node.op.expr.function in ("relu", "to_byte")
