"""Merges chains and diamonds of element-wise nodes into single nodes."""

from layergen import ops
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula
from layergen.passes.spellings import recognise


def merge_elementwise(editor: Editor) -> None:
    """Goes backwards, so that the two sides of a diamond have become one reader by the time its top is reached."""
    for node in reversed(editor.nodes(ops.Elementwise)):
        (output,) = node.outputs
        formula = _recognised(Formula.of(node))
        reader = editor.sole_reader(output)
        # A smaller tensor stays apart, or its values would be computed again for each element that they stretch over.
        if reader and isinstance(reader.op, ops.Elementwise) and reader.op.shape == output.shape:
            merged = _recognised(Formula.of(reader).inline(output, formula))
            if merged.fusable:
                editor.replace(node)
                editor.replace(reader, merged.node(reader.outputs[0], reader.label))
                continue
        if formula != Formula.of(node):
            editor.replace(node, formula.node(output, node.label))


def _recognised(formula: Formula) -> Formula:
    return Formula(recognise(formula.expr), formula.inputs)
