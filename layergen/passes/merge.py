"""Merges chains and diamonds of element-wise nodes into single nodes."""

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Node
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula
from layergen.passes.spellings import recognise


def merge_elementwise(editor: Editor, *, narrowing: bool = False) -> bool:
    """Goes backwards, so that the two sides of a diamond have become one reader by the time its top is reached.

    A node that turns floats into integers is left for their producer, unless `narrowing`. Returns whether any was.
    """
    left = False
    for node in reversed(editor.nodes(ops.Elementwise)):
        (output,) = node.outputs
        formula = _recognised(Formula.of(node))
        reader = editor.sole_reader(output)
        # A smaller tensor stays apart, or its values would be computed again for each element that they stretch over.
        if reader and isinstance(reader.op, ops.Elementwise) and reader.op.shape == output.shape:
            merged = _recognised(Formula.of(reader).inline(output, formula))
            if _narrows(node) and not narrowing:
                left = True
            elif merged.fusable and _stays_exact(node, reader):
                editor.replace(node)
                editor.replace(reader, merged.node(reader.outputs[0], reader.label))
                continue
        if formula != Formula.of(node):
            editor.replace(node, formula.node(output, node.label))
    return left


def _narrows(node: Node) -> bool:
    from_floats = any(tensor.data is None and tensor.dtype == DType.FLOAT32 for tensor in node.inputs)
    return from_floats and node.outputs[0].dtype.whole and node.outputs[0].dtype != DType.BOOL


def _stays_exact(node: Node, reader: Node) -> bool:
    """Arithmetic on wide integers is exact only in a formula that has no floats."""
    types = [[t.dtype for t in (*each.outputs, *each.inputs) if t.data is None] for each in (node, reader)]
    whole = [all(dtype.whole for dtype in dtypes) for dtypes in types]
    return all(whole) or not any(plain and any(d.wide for d in dtypes) for plain, dtypes in zip(whole, types))


def _recognised(formula: Formula) -> Formula:
    return Formula(recognise(formula.expr), formula.inputs)
