"""Lists of sizes that a layer computes from its inputs' shapes, such as "-1,*(0h,2),+(1c,2)"."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from layergen.common.reals import arithmetic, real, varies
from layergen.errors import ModelError, SpecError
from layergen.formats.ncnn.kind import Step, sizes
from layergen.formats.ncnn.param import Layer, excerpt

Number = int | np.float32  # ncnn tells the two apart
_SIZE = re.compile(r"[0-9][whdc]")
_NUMBER = re.compile(r"[+-]?([0-9]{1,10}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_IN_NUMPY = "sqrt reciprocal exp log log10 sin asin cos acos tan atan sinh asinh cosh acosh tanh atanh"


def _floor_divide(a: Number, b: Number) -> Number:
    """Integers divide as they do in C."""
    return math.trunc(a / b) if isinstance(a, int) and isinstance(b, int) else np.floor(a / b)


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: np.float32(function(*map(np.float32, operands)))


_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in ("trunc", "ceil", "floor")},
    **{name: _on_floats(getattr(np, name)) for name in _IN_NUMPY.split()},
    "round": lambda a: math.trunc(float(a) + math.copysign(0.5, a)),
    "abs": abs,
    "neg": operator.neg,
    "sign": lambda a: type(a)(np.sign(a)),
    "square": lambda a: a * a,
    "rsqrt": _on_floats(lambda a: 1 / np.sqrt(a)),
    "erf": _on_floats(math.erf),
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _on_floats(np.divide), "//": _floor_divide},
    **{name: _on_floats(getattr(np, name)) for name in ("pow", "fmod", "remainder", "atan2", "logaddexp")},
    **{"max": max, "min": min, "and": operator.and_, "or": operator.or_, "xor": operator.xor},
    "lshift": lambda a, b: a << min(b, 32),
    "rshift": operator.rshift,
}
_SYMBOLS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "truncdiv"}


def check_expressions(layer: Layer, *keys: int) -> Iterator[str]:
    for key in filter(layer.values.get, keys):
        depth = 0
        for token in reversed(_tokens(layer, key)):
            depth -= 2 if token in _BINARY else token in _UNARY
            operand = _NUMBER.fullmatch(token) or (_SIZE.fullmatch(token) and int(token[0]) < len(layer.inputs))
            if depth < 0 or not (operand or token in _UNARY or token in _BINARY):
                expected = "a function with its operands, a number, or a size of one of its inputs"
                yield f"id {key} has {excerpt(token)!r} in its expression; expected {expected}"
                break
            depth += 1


def evaluate(step: Step, key: int) -> Sequence[int]:
    """Operators come before their operands, so it runs backwards with a stack."""
    stack: list[Number] = []
    try:
        with np.errstate(all="raise", under="ignore"):
            for token in reversed(_tokens(step.layer, key)):
                count = 2 if token in _BINARY else token in _UNARY
                if count and varies(*stack[-count:]):
                    stack.append(_on_open_sizes(token, *(stack.pop() for _ in range(count))))
                elif token in _BINARY:
                    stack.append(_BINARY[token](stack.pop(), stack.pop()))
                elif token in _UNARY:
                    stack.append(_UNARY[token](stack.pop()))
                elif _SIZE.fullmatch(token):
                    stack.append(sizes(step.inputs[int(token[0])]).get(token[1], 1))
                else:
                    stack.append(int(float(token)) if float(token).is_integer() else np.float32(token))
                if not varies(stack[-1]) and abs(float(stack[-1])) > 2**31:
                    raise OverflowError("a number is too large")
    except (ArithmeticError, ValueError, TypeError) as error:
        raise SpecError(f"the expression of id {key} has no value: {error}") from None
    return [arithmetic("trunc", number, single=True) for number in reversed(stack)]


def _on_open_sizes(token: str, *operands: Any) -> Any:
    if token == "round":
        return arithmetic("floor", real(operands[0]) + 0.5)
    name, operands = ("mul", operands * 2) if token == "square" else (_SYMBOLS.get(token, token), operands)
    return arithmetic(name, *operands, single=True)


def _tokens(layer: Layer, key: int) -> list[str]:
    text = layer.values.get(key, "")
    if not isinstance(text, str):
        raise ModelError(f"id {key} is {excerpt(repr(text))}; expected an expression in quotes")
    return re.findall(r"[^(),\s]+", text)
