"""Activations, arithmetic and per-channel layers."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from layergen.common.dtypes import DType
from layergen.errors import SpecError
from layergen.formats.ncnn.kind import (
    ANY,
    NEAR_ONE,
    NEAR_ZERO,
    ONE_OR_TWO,
    Kind,
    Step,
    Stored,
    check_inputs,
    check_reading,
)
from layergen.formats.ncnn.param import AUTO, Layer
from layergen.graph import Tensor
from layergen.ops import FLT_MAX, Expr, X, Y, Z, call, formulas


def _of_x(*functions: str) -> list[Expr]:
    return [call(function, X) for function in functions]


def _both_ways(expr: Expr) -> list[Expr]:
    return [expr, expr.substitute([Y, X])]


# Both are in the order of id 0.
_UNARY = [
    *_of_x("abs", "neg", "floor", "ceil"),
    X * X,
    call("sqrt", X),
    1 / call("sqrt", X),
    *_of_x("exp", "log", "sin", "cos", "tan", "asin", "acos", "atan"),
    1 / X,
    call("tanh", X),
    call("log", X) * math.log10(math.e),
    *_of_x("round", "trunc", "sign", "expm1", "sinh", "asinh", "cosh", "acosh", "atanh", "log1p"),
]
_BINARY = [
    *(call(function, X, Y) for function in ("add", "sub", "mul", "div", "max", "min", "pow")),
    *(call(function, Y, X) for function in ("sub", "div", "pow")),
    *_both_ways(call("atan2", X, Y)),
    *_both_ways(call("fmod", X, Y)),
    call("max", X, Y) + call("softplus", -call("abs", X - Y)),
    *_both_ways(call("floor", X / Y)),
    *_both_ways(call("remainder", X, Y)),
]

_ACTIVATIONS: dict[str, Callable[[Layer], Expr]] = {
    "ReLU": lambda layer: call("leaky_relu", X, layer.number(0)) if layer.number(0) else call("relu", X),
    "Clip": lambda layer: call("clamp", X, layer.number(0, -FLT_MAX), layer.number(1, FLT_MAX)),
    "Sigmoid": lambda _: call("sigmoid", X),
    "TanH": lambda _: call("tanh", X),
    "Swish": lambda _: call("silu", X),
    "Mish": lambda _: call("mish", X),
    "HardSigmoid": lambda layer: formulas.hard_sigmoid(layer.number(0, 0.2), layer.number(1, 0.5)),
    "HardSwish": lambda layer: formulas.hard_swish(layer.number(0, 0.2), layer.number(1, 0.5)),
    "GELU": lambda layer: formulas.gelu_tanh() if layer.integer(0) else call("gelu", X),
    "ELU": lambda layer: formulas.elu(layer.number(0, 0.1)),
    "Dropout": lambda layer: X * layer.number(0, 1),
}


def activation(formula: Callable[[Layer], Expr], step: Step) -> Tensor:
    expr = formula(step.layer)
    keeps_codes = step.x.dtype == DType.INT8 and expr == call("relu", X)
    return step.builder.map(expr, step.x, dtype=DType.INT8 if keeps_codes else DType.FLOAT32)


def unary_op(step: Step) -> Tensor:
    return step.builder.map(_UNARY[step.layer.integer(0)], step.x)


def binary_op(step: Step) -> Tensor:
    expr = _BINARY[step.layer.integer(0)]
    if step.layer.integer(1):
        return step.builder.map(expr, step.x, step.builder.constant(step.layer.number(2)))
    a, b = step.inputs
    return step.builder.map(expr, _raised(step, a, b), _raised(step, b, a))


def _raised(step: Step, x: Tensor, other: Tensor) -> Tensor:
    """`x` with the rank of `other`. Axes are appended, unless it is a vector that does not fit the first axis."""
    ones, shape = (1,) * (len(other.shape) - len(x.shape)), x.shape[1:]
    return step.reshape(
        x,
        ones + shape if len(shape) == 1 and ones and not step.builder.agree(shape, other.shape[1:2]) else shape + ones,
    )


def eltwise(step: Step) -> Tensor:
    if not all(step.builder.agree((1, *x.shape[1:]), (1, *step.x.shape[1:])) for x in step.inputs):
        raise SpecError(f"the inputs' shapes are {', '.join(str(x.shape) for x in step.inputs)}; expected one shape")
    operation, terms = step.layer.integer(0), list(step.inputs)
    if operation == 1:
        for index, factor in enumerate(step.layer.numbers(1)):
            terms[index] = step.builder.map(X * factor, terms[index])
    return reduce(partial(step.builder.map, [X * Y, X + Y, call("max", X, Y)][operation]), terms)


def batch_norm(step: Step) -> Tensor:
    gamma, mean, variance, beta = np.array(step.arrays, np.float64)
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance + step.layer.number(1))
        factor = gamma / np.where(deviation == 0, 1e-4, deviation)
        return _per_channel(step, X * Y + Z, factor, beta - mean * factor)


def scale(step: Step) -> Tensor:
    if step.arrays:
        return _per_channel(step, X * Y + Z if len(step.arrays) == 2 else X * Y, *step.arrays)
    return step.builder.map(X * Y, step.x, _along_channels(step, step.inputs[1]))


def bias(step: Step) -> Tensor:
    step.ranked(3, 4)
    return _per_channel(step, X + Y, *step.arrays)


def prelu(step: Step) -> Tensor:
    (slopes,) = step.arrays
    if slopes.size == 1:
        return step.builder.map(call("leaky_relu", X, slopes.item()), step.x)
    return _per_channel(step, call("leaky_relu", X, Y), slopes)


def _per_channel(step: Step, expr: Expr, *arrays: np.ndarray) -> Tensor:
    operands = [_along_channels(step, step.builder.constant(array[None])) for array in arrays]
    return step.builder.map(expr, step.x, *operands)


def _along_channels(step: Step, values: Tensor) -> Tensor:
    channels, count = step.x.shape[1], values.size // values.shape[0]
    if count != channels:
        raise SpecError(f"the input's shape is {step.x.shape}; expected {count} channels")
    return step.reshape(values, (channels,) + (1,) * (len(step.x.shape) - 2))


def _stored(layer: Layer, *typical: tuple[float, float]) -> list[Stored]:
    return [Stored(layer.integer(0, least=1), values) for values in typical]


def _stored_batch_norm(layer: Layer) -> list[Stored]:
    return _stored(layer, NEAR_ONE, NEAR_ZERO, NEAR_ONE, NEAR_ZERO)


def _stored_scale(layer: Layer) -> list[Stored]:
    return [] if layer.integer(0) == AUTO else _stored(layer, NEAR_ONE, NEAR_ZERO)[: 2 if layer.integer(1) else 1]


def _check_eltwise(layer: Layer) -> Iterator[str]:
    if layer.integer(0) == 1 and len(layer.numbers(1)) not in (0, len(layer.inputs)):
        yield f"id 1 holds {len(layer.numbers(1))} coefficients; expected {len(layer.inputs)}"


KINDS = {
    **{
        name: Kind(partial(activation, formula), check=partial(check_reading, formula))
        for name, formula in _ACTIVATIONS.items()
    },
    "UnaryOp": Kind(unary_op, choices={0: range(len(_UNARY))}),
    "BinaryOp": Kind(
        binary_op,
        inputs=ONE_OR_TWO,
        choices={0: range(len(_BINARY))},
        check=lambda layer: check_inputs(layer, two=not layer.integer(1)),
        numbers=[2],
    ),
    "Eltwise": Kind(eltwise, inputs=ANY[1:], choices={0: range(3)}, check=_check_eltwise),
    "BatchNorm": Kind(batch_norm, stored=_stored_batch_norm, numbers=[1]),
    "Scale": Kind(
        scale,
        inputs=ONE_OR_TWO,
        stored=_stored_scale,
        check=lambda layer: check_inputs(layer, two=layer.integer(0) == AUTO),
    ),
    "Bias": Kind(bias, stored=lambda layer: _stored(layer, NEAR_ZERO)),
    "PReLU": Kind(prelu, stored=lambda layer: _stored(layer, (0, 0.3))),
}
