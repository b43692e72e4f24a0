"""A concatenation that begins with all of an earlier one's parts takes that one's result, as in DenseNet.

The planner can then lay the earlier one inside the later, and copies no part twice.
"""

from dataclasses import replace

from layergen import ops
from layergen.graph import Node, Tensor
from layergen.passes.editor import Editor


def nest_concatenations(editor: Editor) -> None:
    latest: dict[tuple[ops.Op, Tensor], Node] = {}  # as written, by the first part
    for node in editor.nodes(ops.Concat):
        earlier, latest[node.op, node.inputs[0]] = latest.get((node.op, node.inputs[0])), node
        if earlier and node.inputs[:-1][: len(earlier.inputs)] == earlier.inputs:
            editor.replace(node, replace(node, inputs=(*earlier.outputs, *node.inputs[len(earlier.inputs) :])))
