"""Puts cheaper forms of activations in place of the exact ones, for a precision that allows their error."""

from dataclasses import replace

from layergen import ops
from layergen.graph import Graph, Node
from layergen.ops.expr import ROUGH, Expr

STEADY = "add", "mul", "exact_fma", "max", "clamp", "to_byte"  # these may follow a rough form


def roughen(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(map(_node, graph.nodes)))


def _node(node: Node) -> Node:
    match node.op:
        case ops.Elementwise(expr=expr):
            return replace(node, op=replace(node.op, expr=_formula(expr)))
        case ops.Conv(epilogue=expr) | ops.MatMul(epilogue=expr):
            return replace(node, op=replace(node.op, epilogue=_formula(expr)))
    return node


def _formula(expr: Expr) -> Expr:
    """Other functions, such as floor or log, can magnify the error of a rough form."""
    operands = tuple(map(_formula, expr.operands)) if expr.function in STEADY else expr.operands
    return Expr(ROUGH.get(expr.function, expr.function), operands, expr.value)
