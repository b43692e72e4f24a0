"""Recognises a softmax between two matrix products as attention."""

from dataclasses import replace

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import is_open, typical
from layergen.graph import Node, Tensor
from layergen.ops import Expr, X, Y
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula
from layergen.passes.normalization import normalization

SOFTMAX = ops.Normalize("softmax", 1 / X, X * Y)
FEWEST_QUERIES = 8  # its vectors lie along them
SCALES = 2.0**-20, 2.0**20  # a factor beyond these stays where it is, since moving it could overflow


def fuse_attention(editor: Editor) -> None:
    for mixing in editor.nodes(ops.MatMul):
        _put_weights_first(editor, mixing)
    for mixing in editor.nodes(ops.MatMul):
        weights = mixing.inputs[0]
        if weights in mixing.inputs[1:] or not (softmax := _softmax(editor, weights)):
            continue
        if is_open(mixing.outputs[0].shape[-1]):
            continue
        if editor.uses(softmax.inputs[0]) == 2 and (scoring := editor.writer(softmax.inputs[0])):
            windows = _in_windows(editor, scoring) if weights.shape[:-2] == mixing.outputs[0].shape[:-2] else None
            scoring, masking = windows or (scoring, None)
            if isinstance(scoring.op, ops.MatMul) and not is_open(scoring.inputs[0].shape[-1]):
                editor.replace(mixing, *_fused(editor, scoring, masking, mixing))


def _softmax(editor: Editor, weights: Tensor) -> Node | None:
    """The one node that would give them, if they are a softmax that only one node needs, for enough queries."""
    last = editor.private_writer(weights)
    softmax = normalization(editor, last) if last and isinstance(last.op, ops.Elementwise) else None
    return softmax if softmax and softmax.op == SOFTMAX and typical(weights.shape[-2]) >= FEWEST_QUERIES else None


def _flip(tensor: Tensor) -> ops.Transpose:
    """Swaps its last two axes."""
    rank = len(tensor.shape)
    return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))


def _put_weights_first(editor: Editor, mixing: Node) -> None:
    """YOLO11 multiplies the values by the transposed weights. That is the transpose of the usual product."""
    assert isinstance(mixing.op, ops.MatMul)
    (values, flipped, *extras), (output,), label = mixing.inputs, mixing.outputs, mixing.label
    flipping = editor.private_writer(flipped)
    if not flipping or flipping.op != _flip(flipped) or not _softmax(editor, flipping.inputs[0]):
        return
    if flipped in (values, *extras) or output.dtype != DType.FLOAT32:
        return
    rows, product = (Tensor(_flip(t).infer(t.shape), t.dtype) for t in (values, output))
    plain = output if mixing.op.epilogue == X else Tensor(output.shape)
    editor.replace(flipping)
    editor.replace(
        mixing,
        Node(_flip(values), (values,), (rows,), label),
        Node(ops.MatMul(), (flipping.inputs[0], rows), (product,), label),
        Node(_flip(product), (product,), (plain,), label),
        *([] if plain is output else [Formula(mixing.op.epilogue, (plain, *extras)).node(output, label)]),
    )


def _in_windows(editor: Editor, joining: Node) -> tuple[Node, Node] | None:
    """Swin splits the scores' first axis to mask each window. These are the nodes that score and that mask."""
    masking = editor.private_writer(joining.inputs[0]) if isinstance(joining.op, ops.Reshape) else None
    if not masking or not isinstance(masking.op, ops.Elementwise) or not masking.inputs:
        return None
    splitting, shape = editor.private_writer(masking.inputs[0]), joining.outputs[0].shape
    if not splitting or splitting.op != ops.Reshape(masking.op.shape) or masking.op.shape[2:] != shape[1:]:
        return None
    scoring = editor.private_writer(splitting.inputs[0])
    return (scoring, masking) if scoring and len(shape) > 2 and scoring.outputs[0].shape == shape else None


def _fused(editor: Editor, scoring: Node, window_masking: Node | None, mixing: Node) -> list[Node]:
    assert isinstance(scoring.op, ops.MatMul) and isinstance(mixing.op, ops.MatMul)
    nodes: list[Node] = []

    def apply(op: ops.Op, *inputs: Tensor) -> Tensor:
        dtype = inputs[0].dtype if op.exact else DType.FLOAT32
        nodes.append(Node(op, inputs, (Tensor(op.infer(*(t.shape for t in inputs)), dtype),), mixing.label))
        return nodes[-1].outputs[0]

    (queries, query_scale), (columns, key_scale) = (_unscaled(editor, tensor) for tensor in scoring.inputs[:2])
    keys = apply(_flip(columns), columns)
    operands, masking = [queries, keys, mixing.inputs[1], *scoring.inputs[2:]], scoring.op.epilogue
    if window_masking:
        split = window_masking.outputs[0].shape[:2]
        operands = [apply(ops.Reshape((split if t.shape[0] != 1 else (1, 1)) + t.shape[1:]), t) for t in operands]
        scores = window_masking.inputs[0]
        masking, inputs = Formula.of(window_masking).inline(scores, Formula(masking, (scores, *operands[3:])))
        operands[3:] = inputs[1:]
    masking, scale = _without_scale(masking)
    mixed, (output,) = apply(ops.Attention(query_scale * key_scale * scale, masking), *operands), mixing.outputs
    if window_masking:
        mixed = apply(ops.Reshape(output.shape), mixed)
    if mixing.op.epilogue == X and output.dtype == mixed.dtype:
        return [*nodes[:-1], replace(nodes[-1], outputs=(output,))]
    return [*nodes, Formula(mixing.op.epilogue, (mixed, *mixing.inputs[2:])).node(output, mixing.label)]


def _unscaled(editor: Editor, tensor: Tensor) -> tuple[Tensor, float]:
    """The tensor that this is a multiple of, and the factor."""
    writer = editor.private_writer(tensor)
    if not writer or not isinstance(writer.op, ops.Elementwise) or [t.shape for t in writer.inputs] != [tensor.shape]:
        return tensor, 1
    factor = _factor(writer.op.expr)
    return (writer.inputs[0], factor) if factor else (tensor, 1)


def _without_scale(expr: Expr) -> tuple[Expr, float]:
    """A formula of the scaled score, and the scale."""
    parts = list(expr.walk())
    scaled = next(filter(_factor, parts), None)
    return (expr.replacing(scaled, X), _factor(scaled)) if scaled and parts.count(X) == 1 else (expr, 1)


def _factor(expr: Expr) -> float:
    """The moderate constant that the formula multiplies input 0 by, or 0 if it does something else."""
    for constant in expr.operands:
        moderate = constant.function == "const" and SCALES[0] <= abs(constant.value) <= SCALES[1]
        if moderate and expr in (X * constant, constant * X, X / constant):
            return constant.value if expr.function == "mul" else 1 / constant.value
    return 0
