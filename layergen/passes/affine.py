"""Folds per-channel scales and shifts, such as batch norm, into the weights and bias of the convolution before them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Node, Tensor
from layergen.ops import Expr
from layergen.passes.editor import Editor
from layergen.passes.formula import Formula, per_channel

_Line = tuple[np.ndarray, np.ndarray]  # a scale and a shift: one value each, or one for each channel


def fold_affine(editor: Editor) -> None:
    for conv in editor.nodes(ops.Conv):
        assert isinstance(conv.op, ops.Conv)
        if conv.op.epilogue == ops.X:
            _fold(editor, conv)


def _fold(editor: Editor, conv: Node) -> None:
    """Gathers a whole chain of nodes into one line first, so that the weights are multiplied once."""
    output, line = conv.outputs[0], (np.ones(1), np.zeros(1))
    replacements: dict[Node, list[Node]] = {}
    while (reader := editor.sole_reader(output)) and (split := _split(reader, output, line)):
        line, rest, output = split
        if rest.expr != ops.X or reader.outputs[0].shape != output.shape:
            replacements[reader] = [rest.node(reader.outputs[0], reader.label)]
            break
        replacements[reader], output = [], reader.outputs[0]
    if replacements and (folded := _scaled(conv, line, output)):
        for old, new in replacements.items():
            editor.replace(old, *new)
        editor.replace(conv, folded)


def _split(reader: Node, image: Tensor, line: _Line) -> tuple[_Line, Formula, Tensor] | None:
    """Finds the largest affine part of the reader's formula through which every use of `image` passes.

    Returns `line` followed by that part, the rest of the formula, and the tensor that stands for the part there.
    """
    if not isinstance(reader.op, ops.Elementwise):
        return None
    if reader.outputs[0].dtype != DType.FLOAT32 and reader.op.expr.function != "to_byte":
        return None
    expr, inputs = Formula.of(reader).trimmed()
    if image not in inputs:
        return None
    variable = ops.arg(inputs.index(image))
    parts = list(expr.walk())
    with np.errstate(all="ignore"):
        candidates = list(_affine_parts(expr, variable, _constants(inputs, image), line))
    for part, longer in reversed(candidates):
        if parts.count(part) == parts.count(variable):
            result = Tensor(image.shape)
            inputs = tuple(result if tensor is image else tensor for tensor in inputs)
            return longer, Formula(expr.replacing(part, variable), inputs).trimmed(), result
    return None


def as_line(formula: Formula, image: Tensor) -> _Line | None:
    """The scale and the shift, if that is all that the formula does to `image`."""
    expr, inputs = formula
    variable, line = ops.arg(inputs.index(image)), (np.ones(1), np.zeros(1))
    if list(expr.walk()).count(variable) != 1:
        return None
    with np.errstate(all="ignore"):
        return {variable: line, **dict(_affine_parts(expr, variable, _constants(inputs, image), line))}.get(expr)


def _constants(inputs: Sequence[Tensor], image: Tensor) -> dict[int, np.ndarray]:
    return {
        index: tensor.data.ravel().astype(np.float64)
        for index, tensor in enumerate(inputs)
        if tensor.data is not None and (tensor.size == 1 or per_channel(tensor, image))
    }


def _affine_parts(
    expr: Expr, variable: Expr, constants: Mapping[int, np.ndarray], line: _Line
) -> Iterator[tuple[Expr, _Line]]:
    """The ever larger subexpressions around the first use of `variable` that only scale and shift it."""
    inner, (scale, shift) = variable, line
    for part in _ancestors(expr, variable) or []:
        others = [_constant(operand, constants) for operand in part.operands if operand != inner]
        match part.function, part.operands[0] == inner, others:
            case "neg", _, _:
                scale, shift = -scale, -shift
            case "add", _, [np.ndarray() as other]:
                shift = shift + other
            case "sub", True, [np.ndarray() as other]:
                shift = shift - other
            case "sub", False, [np.ndarray() as other]:
                scale, shift = -scale, other - shift
            case "mul", _, [np.ndarray() as other]:
                scale, shift = scale * other, shift * other
            case "div", True, [np.ndarray() as other]:
                scale, shift = scale / other, shift / other
            case _:
                return
        inner = part
        yield part, (scale, shift)


def _ancestors(expr: Expr, leaf: Expr) -> list[Expr] | None:
    """The subexpressions that hold the first `leaf`, innermost first."""
    for operand in expr.operands:
        if (path := _ancestors(operand, leaf)) is not None:
            return [*path, expr]
    return [] if expr == leaf else None


def _constant(expr: Expr, constants: Mapping[int, np.ndarray]) -> np.ndarray | None:
    """The value of an expression that reads nothing but `constants`."""
    read = [int(part.value) for part in expr.walk() if part.function == "arg"]
    if not all(index in constants for index in read):
        return None
    return np.asarray(expr.evaluate([constants.get(index, np.zeros(1)) for index in range(max(read, default=0) + 1)]))


def _scaled(conv: Node, line: _Line, output: Tensor) -> Node | None:
    """A convolution that gives `conv`'s result scaled and shifted, unless its constants would not be finite."""
    assert isinstance(conv.op, ops.Conv)
    scale, shift = line
    integer = isinstance(conv.op, ops.IntegerConv)
    image, weight, *bias = conv.inputs[: 2 + conv.op.has_bias]
    scaled = conv.inputs[3] if integer else weight
    assert scaled.data is not None
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return None
    try:
        with np.errstate(all="ignore", over="raise"):
            if (scale != 1).any():
                factors = scale.astype(np.float32).reshape(-1, *[1] * (scaled.data.ndim - 1))
                scaled = Tensor(scaled.shape, data=scaled.data * factors)
            if bias or shift.any():
                values = (bias[0].data if bias else np.zeros(weight.shape[0])) * scale + shift
                bias = [Tensor(values.shape, data=values.astype(np.float32))]
    except FloatingPointError:
        return None
    op = replace(conv.op, has_bias=bool(bias))
    return Node(op, (image, weight, *bias, scaled) if integer else (image, scaled, *bias), (output,), conv.label)
