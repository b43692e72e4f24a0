"""The bounds on a graph's outputs, where its types round them.

A value that lies near the middle of two steps may be quantised to either, and that difference spreads through the
layers after it. How far is found by evaluating the graph again, with every such rounding nudged.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layergen.common.dtypes import DType
from layergen.graph import Graph, Node
from layergen.graph.accuracy import Expected
from layergen.ops import Expr, IntegerConv, call

NUDGE = 1 / 16  # of a step
SPREAD = 3  # times the effect of that nudge, for differences that fall in any pattern
HALF_ROUNDING = 2.0**-10
ROUNDINGS = ("to_byte", "round")


def is_quantised(graph: Graph) -> bool:
    return any(isinstance(node.op, IntegerConv) for node in graph.nodes) or "to_byte" in _functions(graph)


def expected_of_model(graph: Graph, inputs: Sequence[np.ndarray], precision: str) -> list[Expected]:
    """Integers and booleans must be exact. Images are NCHW."""
    bounds = []
    for tensor, value in zip(graph.outputs.values(), graph.evaluate(inputs)):
        expected = Expected(value.astype(np.int64)) if tensor.dtype.whole else Expected.of_model(value, precision)
        bounds.append(replace(expected, rounding=HALF_ROUNDING) if tensor.dtype == DType.FLOAT16 else expected)
    return bounds


def expected_of_quantised(graph: Graph, inputs: Sequence[np.ndarray], precision: str) -> list[Expected]:
    """The same, widened by what may spread. For a single layer, that is one step of its result."""
    nudged = [_nudged(graph, nudge).evaluate(inputs) for nudge in (-NUDGE, NUDGE)]
    bounds = []
    for tensor, exact, *others in zip(graph.outputs.values(), expected_of_model(graph, inputs, precision), *nudged):
        with np.errstate(invalid="ignore"):
            moves = np.abs(np.array(others, np.float64) - exact.value)
        spread = moves.max(initial=0, where=np.isfinite(moves)) * (SPREAD if len(graph.nodes) > 1 else 1)
        stepped = tensor.dtype.whole and _functions(replace(graph, outputs={"": tensor}).pruned()) & {*ROUNDINGS}
        allowed = max(spread, 1 if stepped else 0) + np.max(exact.tolerance * exact.scale)
        scale = max(np.abs(exact.value).max(initial=0, where=np.isfinite(exact.value)), allowed)
        bounds.append(replace(exact, scale=scale, tolerance=allowed / scale * (1 + 1e-9)) if allowed else exact)
    return bounds


def _formulas(node: Node) -> dict[str, Expr]:
    return {name: value for name, value in vars(node.op).items() if isinstance(value, Expr)}


def _functions(graph: Graph) -> set[str]:
    return {part.function for node in graph.nodes for expr in _formulas(node).values() for part in expr.walk()}


def _nudged(graph: Graph, nudge: float) -> Graph:
    def moved(expr: Expr) -> Expr:
        operands = tuple(map(moved, expr.operands))
        rounds = expr.function in ROUNDINGS
        return call(expr.function, operands[0] + nudge) if rounds else replace(expr, operands=operands)

    def changed(node: Node) -> Node:
        formulas = {name: moved(expr) for name, expr in _formulas(node).items()}
        return replace(node, op=replace(node.op, **formulas))  # type: ignore[type-var]

    return replace(graph, nodes=tuple(map(changed, graph.nodes)))
