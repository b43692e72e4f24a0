"""Recognises named functions in the longer ways that exporters spell them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from layergen.ops import Expr, X, Y, Z, call

# In a pattern X stands for any expression, and Y and Z for constants. A meaning takes what they stood for.
Meaning = Callable[..., Expr]
Bindings = dict[float, Expr]
_COMMUTATIVE = {"add", "mul", "max", "min"}


def _spellings() -> Iterator[tuple[Expr, Meaning]]:
    for power in call("exp", -X), call("exp", X * -1):
        yield 1 / (1 + power), lambda x: call("sigmoid", x)
        yield X / (1 + power), lambda x: call("silu", x)
    yield X * call("sigmoid", X), lambda x: call("silu", x)
    for softplus in call("softplus", X), call("log1p", call("exp", X)), call("log", 1 + call("exp", X)):
        yield X * call("tanh", softplus), lambda x: call("mish", x)
    for scaled in X / math.sqrt(2), X * math.sqrt(0.5):
        gate = 1 + call("erf", scaled)
        for gelu in X * gate * 0.5, X * 0.5 * gate, X * (gate * 0.5), X * gate / 2, X / 2 * gate, X * (gate / 2):
            yield gelu, lambda x: call("gelu", x)
    yield call("clamp", X, 0, math.inf), lambda x: call("relu", x)
    yield call("min", call("max", X, Y), Z), lambda x, low, high: call("clamp", x, low, high)
    yield call("min", call("relu", X), Z), lambda x, high: call("clamp", x, 0, high)
    yield call("max", call("min", X, Z), Y), lambda x, low, high: call("clamp", x, low, max(low.value, high.value))
    yield call("relu", call("min", X, Z)), lambda x, high: call("clamp", x, 0, max(0, high.value))
    yield call("max", X, 0), lambda x: call("relu", x)
    yield call("pow", X, 2), lambda x: x * x
    yield call("pow", X, 3), lambda x: x * x * x


def _functions(expr: Expr) -> frozenset[str]:
    return frozenset(part.function for part in expr.walk() if part.operands)


_SPELLINGS = [(pattern, meaning, _functions(pattern)) for pattern, meaning in _spellings()]


@lru_cache(maxsize=1024)  # a network repeats a few formulas many times
def recognise(expr: Expr) -> Expr:
    """`expr` with every spelling replaced by its name."""
    if not expr.operands:
        return expr
    expr = Expr(expr.function, tuple(map(recognise, expr.operands)))
    present = _functions(expr)
    for pattern, meaning, needed in _SPELLINGS:
        if needed <= present and (found := next(_matches([pattern], [expr], {}), None)):
            return meaning(*(found[index] for index in sorted(found)))
    return expr


def _matches(patterns: Sequence[Expr], exprs: Sequence[Expr], bound: Bindings) -> Iterator[Bindings]:
    """Every way to extend `bound` so that each pattern fits its expression."""
    if not patterns:
        yield bound
        return
    (pattern, *other_patterns), (expr, *other_exprs) = patterns, exprs
    if pattern.function == "arg":
        allowed = pattern == X or (expr.function == "const" and not math.isnan(expr.value))
        if allowed and bound.get(pattern.value, expr) == expr:
            yield from _matches(other_patterns, other_exprs, bound | {pattern.value: expr})
    elif (pattern.function, pattern.value) == (expr.function, expr.value):
        orders = [expr.operands, expr.operands[::-1]] if expr.function in _COMMUTATIVE else [expr.operands]
        for operands in orders:
            yield from _matches([*pattern.operands, *other_patterns], [*operands, *other_exprs], bound)
