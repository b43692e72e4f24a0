"""Moves a quantisation back past pooling, resizing and rearrangements, so that those move bytes.

Each part of a concatenation then gets its own, which its producer can absorb.
"""

import numpy as np
from numpy.typing import ArrayLike

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import typical
from layergen.graph import Node, Tensor
from layergen.graph.core import evaluate
from layergen.ops import Expr
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula
from layergen.passes.selection import on_codes

_MAX_DEPTH = 10


def raise_quantizations(editor: Editor) -> None:
    for node in editor.nodes(ops.Elementwise):
        expr, inputs = Formula.of(node)
        (output,) = node.outputs
        quantizes = expr.function == "to_byte" and output.dtype == DType.UINT8 and _rises(expr)
        if quantizes and [tensor.shape for tensor in inputs] == [output.shape]:
            editor.replace(node, *_raised(editor, node, inputs[0], output))


def _rises(expr: Expr) -> bool:
    """Whether it is a function of input 0 alone that never falls."""
    if not expr.operands:
        return expr == ops.X
    inner, *others = expr.operands
    if expr.function in ("mul", "div") and others[0].value <= 0:
        return False
    known = expr.function in ("to_byte", "round", "clamp", "add", "sub", "mul", "div")
    return known and all(other.function == "const" for other in others) and _rises(inner)


def _raised(editor: Editor, quantizing: Node, tensor: Tensor, output: Tensor, depth: int = 0) -> list[Node]:
    """Nodes that write the codes of `tensor` to `output`. Those that they make needless are removed."""
    expr, _ = Formula.of(quantizing)

    def codes_of(values: ArrayLike) -> np.ndarray:
        return evaluate(ops.Elementwise(expr, np.shape(values)), [np.asarray(values)])[0].astype(np.uint8)

    writer = editor.private_writer(tensor) if depth < _MAX_DEPTH else None
    op = writer and _worth_passing(editor, writer) and on_codes(writer.op, lambda value: float(codes_of(value)))
    if not writer or not op:
        return [Formula(expr, (tensor,)).node(output, quantizing.label)]
    nodes, parts = [], {}
    for source in dict.fromkeys(writer.inputs):
        parts[source] = Tensor(source.shape, DType.UINT8, None if source.data is None else codes_of(source.data))
        if source.data is None:
            nodes += _raised(editor, quantizing, source, parts[source], depth + 1)
    editor.replace(writer)
    return [*nodes, Node(op, tuple(map(parts.__getitem__, writer.inputs)), (output,), writer.label)]


def _worth_passing(editor: Editor, node: Node) -> bool:
    """Where the input is the larger, only if its producer may do the quantising."""
    if node.inputs and typical(node.inputs[0].size) <= typical(node.outputs[0].size):
        return True
    return isinstance(node.op, ops.MaxPool) and editor.private_writer(node.inputs[0]) is not None
