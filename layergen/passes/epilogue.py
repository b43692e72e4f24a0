"""Fuses element-wise nodes, such as activations and residual sums, into the convolution or product that feeds them."""

from collections.abc import Sequence
from dataclasses import replace

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Node, Tensor
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula, per_channel


def fuse_epilogues(editor: Editor) -> None:
    for node in editor.nodes(ops.Elementwise):
        # The last convolution to run finds the other inputs ready.
        for tensor in sorted(node.inputs, key=editor.written_at, reverse=True):
            conv = editor.private_writer(tensor)
            if conv and (fused := _fused(conv, node)):
                ready = max(map(editor.written_at, fused.inputs)) < editor.written_at(tensor)
                kept, dropped = (conv, node) if ready else (node, conv)
                editor.replace(dropped)
                editor.replace(kept, fused)
                break


def _fused(conv: Node, node: Node) -> Node | None:
    image, output = conv.outputs[0], node.outputs[0]
    if image.shape != output.shape:
        return None
    if isinstance(conv.op, ops.Normalize) and output.dtype == DType.UINT8:
        inner = Formula(conv.op.epilogue, (Tensor(image.shape), Tensor(image.shape), *conv.inputs[1:]))
        outer = Formula.of(node).inline(image, inner)
        fused = Node(replace(conv.op, epilogue=outer.expr), (conv.inputs[0], *outer.inputs[2:]), (output,), conv.label)
        return fused if outer.fusable else None
    if not isinstance(conv.op, ops.Conv | ops.MatMul):
        return None
    operands, extras = conv.inputs[: conv.op.first_extra], conv.inputs[conv.op.first_extra :]
    epilogue = Formula.of(node).inline(image, Formula(conv.op.epilogue, (Tensor(image.shape), *extras)))
    extras = epilogue.inputs[1:]
    fitting = (extra.shape == image.shape or per_channel(extra, image) for extra in extras)
    if not epilogue.fusable or not (isinstance(conv.op, ops.MatMul) or all(fitting)):
        return None
    op = replace(conv.op, epilogue=epilogue.expr)
    return Node(op, (*operands, *extras), node.outputs, conv.label) if _takes_types(op, extras, output) else None


def _takes_types(op: ops.Conv | ops.MatMul, extras: Sequence[Tensor], output: Tensor) -> bool:
    if isinstance(op, ops.IntegerConv):
        if any(extra.dtype not in (DType.FLOAT32, DType.UINT8) for extra in extras):
            return False
        if output.dtype == DType.INT32:
            return op.epilogue == ops.X
    return output.dtype == DType.FLOAT32 or (output.dtype == DType.UINT8 and op.epilogue.function == "to_byte")
