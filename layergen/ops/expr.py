"""Element-wise formulas, as trees over a fixed set of functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The functions of one operand that NumPy, ONNX and PyTorch all call by these names.
PLAIN = ["abs", "sign", "floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p"]
PLAIN += ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _if_greater(a: np.ndarray, b: np.ndarray, then: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(a > b, then, otherwise)


# Each has a twin in C, named vec_<name>. "max" and "min" propagate NaN.
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in [*PLAIN, "trunc", "pow", "atan2", "fmod"]},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "neg": np.negative,
    "round": np.rint,
    "to_byte": lambda x: np.fmin(np.fmax(np.rint(x), 0), 255),  # NaN gives 0
    "to_half": lambda x: np.asarray(x).astype(np.float16).astype(np.float64),
    "exact_fma": lambda a, b, c: a * b + c,
    "remainder": lambda a, b: a - b * np.rint(a / b),
    "if_greater": _if_greater,
    "erf": _erf,
    "relu": lambda x: np.maximum(x, 0),
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
}
ROUGH = {name: f"rough_{name}" for name in ("sigmoid", "silu", "gelu", "mish")}  # with less exact twins
FUNCTIONS |= {rough: FUNCTIONS[name] for name, rough in ROUGH.items()}


@dataclass(frozen=True)
class Expr:
    """A function of other expressions, a constant ("const"), or the operation's input number `value` ("arg")."""

    function: str
    operands: tuple[Expr, ...] = ()
    value: float = 0

    def __add__(self, other: Expr | float) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: float) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return self if other == 1 else call("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return self if other == 1 else call("mul", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self if other == 1 else call("div", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return call("div", other, self)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __str__(self) -> str:
        if self.function == "arg":
            return f"x{int(self.value)}"
        if self.function == "const":
            return f"{self.value:g}"
        return f"{self.function}({', '.join(map(str, self.operands))})"

    @cached_property
    def size(self) -> int:
        """How many functions it applies, counting repeats."""
        return bool(self.operands) + sum(operand.size for operand in self.operands)

    def walk(self) -> Iterator[Expr]:
        """Every subexpression, operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def substitute(self, args: Sequence[Expr]) -> Expr:
        """This formula with `args[i]` in place of input i."""
        if self.function == "arg":
            return args[int(self.value)]
        return Expr(self.function, tuple(operand.substitute(args) for operand in self.operands), self.value)

    def replacing(self, old: Expr, new: Expr) -> Expr:
        """This formula with `new` in place of every `old`."""
        if self == old:
            return new
        return Expr(self.function, tuple(operand.replacing(old, new) for operand in self.operands), self.value)

    def evaluate(self, args: Sequence[np.ndarray]) -> np.ndarray:
        if self.function == "arg":
            return args[int(self.value)]
        if self.function == "const":
            return np.asarray(self.value, np.float64)
        return FUNCTIONS[self.function](*(operand.evaluate(args) for operand in self.operands))


def arg(index: int) -> Expr:
    return Expr("arg", value=index)


def const(value: float) -> Expr:
    """A constant, rounded to float32 as the C will hold it."""
    with np.errstate(over="ignore"):
        return Expr("const", value=float(np.float32(value)))


def call(function: str, *operands: Expr | float) -> Expr:
    assert function in FUNCTIONS, function
    return Expr(function, tuple(operand if isinstance(operand, Expr) else const(operand) for operand in operands))


X, Y, Z = arg(0), arg(1), arg(2)
