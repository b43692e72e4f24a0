"""Element-wise operators."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, converts
from layergen.graph import Tensor
from layergen.ops import FLT_MAX, Expr, X, Y, Z, call, formulas
from layergen.ops.elementwise import broadcast
from layergen.ops.expr import PLAIN

SAME_NAME = [*PLAIN, "neg", "round", "erf", "relu", "sigmoid", "softplus", "mish"]
UNARY = {
    **{name.capitalize(): call(name, X) for name in SAME_NAME},
    "Reciprocal": 1 / X,
    "Softsign": X / (call("abs", X) + 1),
    "HardSwish": formulas.hard_swish(),
    "Not": 1 - X,
}
BINARY = {"Add": X + Y, "Sub": X - Y, "Mul": X * Y, "PRelu": call("leaky_relu", X, Y)}
VARIADIC = {"Sum": X + Y, "Max": call("max", X, Y), "Min": call("min", X, Y)}
POWERS = {1: X, 2: X * X, 3: X * X * X, 0.5: call("sqrt", X), -1: 1 / X}

_NEITHER_IS_NAN = call("if_greater", call("abs", call("max", X, Y)), -1, 1, 0)
COMPARISONS: dict[str, tuple[Callable[..., np.ndarray], Expr]] = {
    "Greater": (np.greater, call("if_greater", X, Y, 1, 0)),
    "Less": (np.less, call("if_greater", Y, X, 1, 0)),
    "GreaterOrEqual": (np.greater_equal, call("if_greater", Y, X, 0, _NEITHER_IS_NAN)),
    "LessOrEqual": (np.less_equal, call("if_greater", X, Y, 0, _NEITHER_IS_NAN)),
    "Equal": (np.equal, call("if_greater", call("max", X, Y), call("min", X, Y), 0, _NEITHER_IS_NAN)),
    "And": (np.logical_and, X * Y),
    "Or": (np.logical_or, call("max", X, Y)),
    "Xor": (np.logical_xor, call("abs", X - Y)),
}


@converts(*UNARY)
def unary(scope: Scope, x: Value, /) -> Value:
    return scope.formula(UNARY[scope.node.operator], x)


@converts(*BINARY)
def binary(scope: Scope, a: Value, b: Value, /) -> Value:
    return scope.formula(BINARY[scope.node.operator], a, b)


@converts(*VARIADIC)
def variadic(scope: Scope, /, *inputs: Value) -> Value:
    return reduce(lambda a, b: scope.formula(VARIADIC[scope.node.operator], a, b), inputs)


@converts("Mean")
def mean(scope: Scope, /, *inputs: Value) -> Value:
    return scope.formula(X / len(inputs), reduce(lambda a, b: scope.formula(X + Y, a, b), inputs))


@converts("Div")
def div(scope: Scope, a: Value, b: Value, /) -> Value:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype.kind != "f":
        return (a - np.asarray(mod(scope, a, b, fmod=1))) // b  # integers round towards zero
    return scope.formula(X / Y, a, b)


@converts("Mod")
def mod(scope: Scope, a: Value, b: Value, /, *, fmod: Flag = 0) -> Value:
    if isinstance(b, np.ndarray) and b.dtype.kind != "f" and not b.all():
        raise ZeroDivisionError("it divides an integer by zero")
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        rest = call("fmod", X, Y)
        return scope.formula(rest if fmod else rest + call("if_greater", 0, rest * call("sign", Y), Y, 0), a, b)
    scope.reserve(broadcast(a.shape, b.shape))
    return np.fmod(a, b) if fmod else np.mod(a, b)


@converts("Pow")
def power(scope: Scope, base: Value, exponent: Value, /) -> Value:
    known = exponent.item() if isinstance(exponent, np.ndarray) and exponent.size == 1 else None
    return scope.formula(POWERS.get(known, call("pow", X, Y)), base, exponent)  # type: ignore[arg-type]


@converts(*COMPARISONS)
def compare(scope: Scope, a: Value, b: Value, /) -> Value:
    function, expr = COMPARISONS[scope.node.operator]
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return scope.formula(expr, a, b)
    scope.reserve(broadcast(a.shape, b.shape))
    return function(a, b)


@converts("IsNaN")
def is_nan(scope: Scope, x: Value, /) -> Value:
    return scope.formula(call("if_greater", call("abs", X), -1, 0, 1), x, dtype=np.dtype(bool))


@converts("IsInf")
def is_infinite(scope: Scope, x: Value, /, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Value:
    negative = call("if_greater", -FLT_MAX, X, detect_negative, 0)
    return scope.formula(call("if_greater", X, FLT_MAX, detect_positive, negative), x, dtype=np.dtype(bool))


@converts("Where")
def where(scope: Scope, condition: Value, chosen: Value, otherwise: Value, /) -> Value:
    return scope.formula(call("if_greater", Z, 0, X, Y), chosen, otherwise, condition)


@converts("Clip")
def clip(scope: Scope, x: Value, /, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    bounds = [np.asarray(bound) if isinstance(bound, float) else bound for bound in (min, max) if bound is not None]
    if len(bounds) == 2:
        return scope.formula(call("clamp", X, Y, Z), x, *bounds)
    return scope.formula(call("min" if min is None else "max", X, Y), x, *bounds) if bounds else x


@converts("LeakyRelu")
def leaky_relu(scope: Scope, x: Tensor, /, *, alpha: float = 0.01) -> Tensor:
    return scope.map(call("leaky_relu", X, alpha), x)


@converts("ThresholdedRelu")
def thresholded_relu(scope: Scope, x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return scope.map(call("if_greater", X, alpha, X, 0), x)


@converts("Elu")
def elu(scope: Scope, x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return scope.map(formulas.elu(alpha), x)


@converts("Selu")
def selu(scope: Scope, x: Tensor, /, *, alpha: float = 1.67326319217681884, gamma: float = 1.05070102214813) -> Tensor:
    return scope.map(formulas.selu(alpha, gamma), x)


@converts("Celu")
def celu(scope: Scope, x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return scope.map(call("if_greater", X, 0, X, alpha * call("expm1", X / alpha)), x)


@converts("HardSigmoid")
def hard_sigmoid(scope: Scope, x: Tensor, /, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return scope.map(formulas.hard_sigmoid(alpha, beta), x)


@converts("Swish")
def swish(scope: Scope, x: Tensor, /, *, alpha: float = 1.0) -> Tensor:
    return scope.map(call("silu", X) if alpha == 1 else X * call("sigmoid", X * alpha), x)


@converts("Gelu")
def gelu(scope: Scope, x: Tensor, /, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return scope.map(formulas.gelu_tanh() if approximate == "tanh" else call("gelu", X), x)


@converts("Shrink")
def shrink(scope: Scope, x: Tensor, /, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return scope.map(call("if_greater", -lambd, X, X + bias, call("if_greater", X, lambd, X - bias, 0)), x)
