"""Formulas over the inputs' shapes, such as `input.shape[2] // 2 + 1`, which need neither PyTorch nor SymPy."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any, Literal

from layergen.common.reals import Real, arithmetic, real, varies
from layergen.common.sizes import Condition, is_open, whole
from layergen.errors import SpecError
from layergen.ops import Shape

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, max, min, round)},
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc", "log2")},
    "torch.sym_float": float,
    "torch._sym_sqrt": math.sqrt,
}
RELATIONS: dict[type, Literal["==", ">=", "<="]] = {ast.Eq: "==", ast.GtE: ">=", ast.LtE: "<="}


@dataclass(frozen=True)
class Formula:
    """A size, a number or a condition, in the Python that PyTorch prints. It is interpreted, never executed."""

    text: str

    def __str__(self) -> str:
        return self.text

    def at(self, shapes: Mapping[str, Shape]) -> Any:
        return _value(_parsed(self.text), shapes)

    def condition(self, shapes: Mapping[str, Shape]) -> Condition:
        """That it is true."""
        match _parsed(self.text):
            case ast.Compare(left, [symbol], [right]) if type(symbol) in RELATIONS:
                found, expected = _value(left, shapes), _value(right, shapes)
                if not any(isinstance(side, float | Real) for side in (found, expected)):
                    return Condition(ast.unparse(left), whole(found), RELATIONS[type(symbol)], whole(expected))
        return Condition(f"the truth of {self}", whole(self.at(shapes)), ">=", 1)


@lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _value(node: ast.expr, shapes: Mapping[str, Shape]) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int() as axis)):
            return shapes[name][axis]
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return _applied(OPERATORS[type(sign)], _value(operand, shapes))
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]) if type(symbol) in OPERATORS:
            return _applied(OPERATORS[type(symbol)], _value(left, shapes), _value(right, shapes))
        case ast.BoolOp(connective, parts):
            return _joined(isinstance(connective, ast.And), (_value(part, shapes) for part in parts))
        case ast.IfExp(test, chosen, otherwise):
            if not is_open(flag := _value(test, shapes)):
                return _value(chosen if flag else otherwise, shapes)
            a, b = _value(chosen, shapes), _value(otherwise, shapes)
            return arithmetic("add", arithmetic("mul", a, flag), arithmetic("mul", b, 1 - flag))
        case ast.Call(function, arguments) if ast.unparse(function) in FUNCTIONS:
            return _applied(FUNCTIONS[ast.unparse(function)], *(_value(argument, shapes) for argument in arguments))
    raise SpecError(f"the size {ast.unparse(node)} cannot be worked out")


def _joined(every: bool, truths: Iterable[Any]) -> Any:
    """Whether every one holds, or else any. As in Python, one that decides it ends the search."""
    result: Any = int(every)
    for truth in truths:
        result = arithmetic("min" if every else "max", result, truth if varies(truth) else int(bool(truth)))
        if result == (not every):
            break
    return result


def _applied(function: Callable[..., Any], *operands: Any) -> Any:
    if not varies(*operands):
        return function(*(x.at() if isinstance(x, Real) else x for x in operands))
    call: tuple[Any, ...] = function.__name__, *operands
    match call:
        case "float", x:
            return real(x)
        case "not_", x:
            return 1 - x
        case "pow", x, int() | float() as power if power in (1, 2, 3):
            return reduce(partial(arithmetic, "mul"), [x] * int(power))
        case "max" | "min" as name, *_:
            return reduce(partial(arithmetic, name), operands)
    return arithmetic(function.__name__.replace("truediv", "div"), *operands)
