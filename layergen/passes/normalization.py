"""Recognises a softmax, a layer norm or an RMS norm along the last axis as one node."""

from dataclasses import replace
from typing import Any

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import typical
from layergen.graph import Node, Tensor
from layergen.ops import Expr, X, Y, call
from layergen.passes.affine import as_line
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula

LENGTHS = range(16, 2**16 + 1)  # shorter rows leave lanes empty, and longer ones leave L2


def fuse_normalizations(editor: Editor) -> None:
    for node in editor.nodes(ops.Elementwise):
        shape = node.outputs[0].shape
        if shape and typical(shape[-1]) in LENGTHS and (fused := normalization(editor, node)):
            editor.replace(node, _on_codes(editor, fused))


def _on_codes(editor: Editor, node: Node) -> Node:
    """A layer norm of dequantised bytes reads the bytes: their zero point cancels, and their scale moves outwards."""
    assert isinstance(node.op, ops.Normalize)
    writer = editor.writer(node.inputs[0])
    if node.op.kind != "layer" or not writer or not isinstance(writer.op, ops.Elementwise):
        return node
    if [(tensor.shape, tensor.dtype) for tensor in writer.inputs] != [(writer.op.shape, DType.UINT8)]:
        return node
    if not (line := as_line(Formula.of(writer), writer.inputs[0])):
        return node
    scale = line[0].item()
    op = replace(node.op, factor=node.op.factor.substitute([X * scale**2]))
    return replace(
        node, op=replace(op, epilogue=op.epilogue.replacing(X, X * scale)), inputs=(*writer.inputs, *node.inputs[1:])
    )


def normalization(editor: Editor, last: Node) -> Node | None:
    """The one node for all the steps that end in an element-wise node, if nothing else needs their results."""
    return next(filter(None, (_with_factor(editor, last, tensor) for tensor in last.inputs)), None)


def _with_factor(editor: Editor, last: Node, factor: Tensor) -> Node | None:
    assert isinstance(last.op, ops.Elementwise)
    shape, step = last.op.shape, editor.private_writer(factor)
    formula = X
    if step and isinstance(step.op, ops.Elementwise) and [t.shape for t in step.inputs] == [factor.shape]:
        formula, step = step.op.expr, editor.private_writer(step.inputs[0])
    if not step or not isinstance(step.op, ops.Reduce) or step.inputs[0].shape != shape:
        return None
    kind: Any
    if step.op == _along_rows("sum", step.inputs[0]):
        terms = step.inputs[0]
        kind, x = "softmax", _shifted(editor, terms, call("exp", X - Y), "max")
    elif step.op == _along_rows("mean", step.inputs[0]) and (step := editor.private_writer(step.inputs[0])):
        if step.op != ops.Elementwise(X * X, shape) or step.inputs[0].shape != shape:
            return None
        terms = step.inputs[0]
        kind, x = "layer", _shifted(editor, terms, X - Y, "mean")
    else:
        return None
    if not x or editor.uses(terms) > 2:
        kind, x = ("rms", terms) if kind == "layer" else (kind, None)
    if not x or terms not in last.inputs:
        return None
    operands = list(dict.fromkeys([terms, factor, *last.inputs]))
    epilogue = last.op.expr.substitute([ops.arg(operands.index(tensor)) for tensor in last.inputs])
    if kind == "softmax" and formula == X and list(epilogue.walk()).count(Y) == list(epilogue.walk()).count(X / Y):
        formula, epilogue = 1 / X, epilogue.replacing(X / Y, X * Y)  # the sum is at least 1, so its inverse is safe
    return Node(ops.Normalize(kind, formula, epilogue), (x, *operands[2:]), last.outputs, last.label)


def _along_rows(kind: str, tensor: Tensor) -> ops.Reduce:
    return ops.Reduce(kind, (len(tensor.shape) - 1,))


def _shifted(editor: Editor, terms: Tensor, expr: Expr, kind: str) -> Tensor | None:
    """The tensor for which the terms are `expr` of it and of that reduction of its rows."""
    writer = editor.writer(terms)
    if not writer or writer.op != ops.Elementwise(expr, terms.shape) or writer.inputs[0].shape != terms.shape:
        return None
    x, shift = writer.inputs[:2]
    reducing = editor.private_writer(shift)
    return x if reducing and (reducing.op, reducing.inputs) == (_along_rows(kind, x), (x,)) else None
