"""Collapses the scales and zero points on the way to a byte into as few multiply-adds as can be.

That moves a value by a few of float32's roundings, and so changes a byte only where the value is all but a tie.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Graph, Node, Tensor
from layergen.ops import Expr, X, call, const


class _Line(NamedTuple):
    """A sum of terms, each with a factor, and a constant."""

    terms: dict[Expr, float]
    shift: float = 0

    def times(self, factor: float) -> "_Line":
        return _Line({term: factor * own for term, own in self.terms.items()}, factor * self.shift)

    def plus(self, other: "_Line") -> "_Line":
        terms = {term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in self.terms | other.terms}
        return _Line(terms, self.shift + other.shift)

    def spelled(self) -> Expr:
        total = const(self.shift)
        for term, factor in reversed(self.terms.items()):
            total = term if (factor, total) == (1, const(0)) else call("exact_fma", term, factor, total)
        return total


def simplify_requantizations(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(map(_node, graph.nodes)))


def _node(node: Node) -> Node:
    match node.op:
        case ops.IntegerConv(epilogue=expr):
            return _with_leading_line(node, _formula(expr))
        case ops.MatMul(epilogue=expr) | ops.Normalize(epilogue=expr):
            return replace(node, op=replace(node.op, epilogue=_formula(expr)))
        # A user's floats, and those that a computed scale divides, often lie on a tie.
        case ops.Elementwise(expr) if all(t.dtype == DType.UINT8 or t.data is not None for t in node.inputs):
            return replace(node, op=replace(node.op, expr=_formula(expr)))
    return node


def _formula(expr: Expr) -> Expr:
    operands = tuple(map(_formula, expr.operands))
    if expr.function == "to_byte":
        line = _unbounded(_line(_unrounded(operands[0])))
        if all(np.isfinite(part.value) for part in line.spelled().walk()):
            operands = (line.spelled(),)
    return replace(expr, operands=operands)


def _unrounded(expr: Expr) -> Expr:
    """Without a rounding that only a whole shift and whole bounds part from the next."""
    if expr.function == "round":
        return expr.operands[0]
    others = expr.operands[1:]
    if expr.function in ("add", "clamp") and all(part.function == "const" and part.value % 1 == 0 for part in others):
        return call(expr.function, _unrounded(expr.operands[0]), *others)
    return expr


def _line(expr: Expr) -> _Line:
    lines = [_line(operand) for operand in expr.operands if expr.function in ("add", "sub", "mul", "div")]
    match expr.function, lines:
        case "const", _:
            return _Line({}, expr.value)
        case "add" | "sub", [left, right]:
            return left.plus(right.times(1 if expr.function == "add" else -1))
        case "div", [left, right] if not right.terms and right.shift:
            return left.times(1 / right.shift)
        case "mul", [left, right] if not (left.terms and right.terms):
            return left.times(right.shift) if left.terms else right.times(left.shift)
        case "mul", [left, right] if all(factors := [next(iter(line.terms.values())) for line in lines]):
            product = left.times(1 / factors[0]).spelled() * right.times(1 / factors[1]).spelled()
            return _Line({product: factors[0] * factors[1]})
    return _Line({expr: 1})


def _unbounded(line: _Line) -> _Line:
    """A line of a ReLU or a clamp, with the bounds moved outside it, and left out where a byte's own are tighter."""
    match list(line.terms.items()):
        case [(Expr("relu" | "clamp", (inner, *bounds)), factor)] if factor > 0:
            if any(bound.function != "const" for bound in bounds):
                return line
            low, high = (factor * bound + line.shift for bound in [each.value for each in bounds] or (0, np.inf))
            free = _line(inner).times(factor).plus(_Line({}, line.shift))
            if high < 254.5:
                return _Line({call("clamp", free.spelled(), low, high): 1})
            return free if low <= 0.5 else _Line({call("max", free.spelled(), low): 1})
    return line


def _with_leading_line(conv: Node, epilogue: Expr) -> Node:
    """If the sum is always scaled and shifted the same way, that goes into its own scale and bias."""
    assert isinstance(conv.op, ops.IntegerConv)
    image, weight, bias, scale, *extras = conv.inputs
    match [part for part in dict.fromkeys(epilogue.walk()) if X in part.operands]:
        case [Expr("exact_fma", (_, Expr("const", value=factor), Expr("const", value=shift))) as part]:
            assert bias.data is not None and scale.data is not None
            line = np.stack([bias.data, scale.data]).astype(np.float64) * factor + [[shift], [0]]
            if np.abs(line).max() < ops.FLT_MAX:
                bias, scale = (Tensor(bias.shape, data=values) for values in line.astype(np.float32))
                epilogue = epilogue.replacing(part, X)
    return Node(replace(conv.op, epilogue=epilogue), (image, weight, bias, scale, *extras), conv.outputs, conv.label)
