"""Small constants that hold open sizes, and the operators that compute with them without leaving them to run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import ceil, floor, trunc
from typing import Any

import numpy as np

from layergen.common.reals import Real, arithmetic, real, varies
from layergen.common.sizes import differs, is_open, settled, typical, whole
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.storage import NUMBER_TYPES, type_name
from layergen.graph import Builder

MOST_SIZES = 64  # a larger array is no shape, but a tensor to compute
BOOL = np.dtype(np.bool_)


@dataclass(frozen=True, eq=False)
class Sizes:
    """`values` are objects: `Size` or `int`, or for a type of floats `Real` or `float`. Some are open."""

    values: np.ndarray
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def size(self) -> int:
        return self.values.size


def numbers(values: Any, dtype: Any) -> Any:
    """An array of this type, or `Sizes` if any is open."""
    array = np.array(values, object)
    if varies(*array.flat):
        return Sizes(array, np.dtype(dtype))
    return np.array([x.at() if isinstance(x, Real) else x for x in array.flat]).astype(dtype).reshape(array.shape)


def objects(value: Sizes | np.ndarray) -> np.ndarray:
    if isinstance(value, Sizes):
        return value.values
    return (value.astype(np.int64) if value.dtype == BOOL else value).astype(object)


# By their names in `arithmetic`.
FUNCTIONS = {
    name: name.lower()
    for name in ["Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Max", "Min", "Floor", "Ceil", "Mod"]
}
FUNCTIONS |= {"Sum": "add", "And": "mul", "Or": "max", "ReduceProd": "mul", "ReduceSum": "add"}
FUNCTIONS |= {"ReduceMax": "max", "ReduceMin": "min"}
COMPARISONS = {"Greater": "gt", "Less": "lt", "GreaterOrEqual": "ge", "LessOrEqual": "le", "Equal": "eq", "Xor": "ne"}


def computed(builder: Builder, node: Node, inputs: Sequence[Any]) -> Any:
    """The node's result, if it is arithmetic that has one before run time. Otherwise None."""
    operator = node.operator
    if operator == "CastLike":
        return cast(inputs[0], np.dtype(inputs[1].dtype)) if isinstance(inputs[0], Sizes) else None
    if operator == "Clip":
        return _clipped(builder, node, *inputs)
    if not all(isinstance(x, Sizes | np.ndarray) and x.size <= MOST_SIZES for x in inputs):
        return None
    if operator == "Cast":
        return cast(inputs[0], np.dtype(NUMBER_TYPES[type_name(node.attributes["to"])][0]))
    dtype = inputs[-1 if operator == "Where" else 0].dtype
    if not (function := _on_elements(builder, node, dtype, inputs)):
        return None
    if operator.startswith("Reduce"):
        if len(inputs[0].shape) != 1:
            return None
        total = function(*objects(inputs[0]))
        return numbers([total] if node.attributes.get("keepdims", 1) else total, dtype)
    results = np.frompyfunc(function, len(inputs), 1)(*map(objects, inputs))
    return numbers(results, BOOL if operator in COMPARISONS else dtype)


def _clipped(builder: Builder, node: Node, x: Any, low: Any = None, high: Any = None) -> Any:
    for operator, bound in ("Max", low), ("Min", high):
        if x is not None and bound is not None:
            x = computed(builder, replace(node, operator=operator), [x, bound])
    return None if node.attributes else x  # old opsets have the bounds as attributes, and clip only floats


def _on_elements(builder: Builder, node: Node, dtype: np.dtype, inputs: Sequence[Any]) -> Callable[..., Any] | None:
    operator, floats, single = node.operator, dtype.kind == "f", dtype != np.float64
    name = FUNCTIONS.get(operator) or COMPARISONS.get(operator, "")
    apply = partial(arithmetic, name, single=single)

    def compared(a: Any, b: Any) -> int:
        """The size of a tensor exceeds any number below 1, as the typical one does."""
        known = any(
            x in builder.extents and not varies(y) and typical(y) < 1 for x, y in ((a, b), (b, a)) if not floats
        )
        return apply(*settled((a, b))) if known else apply(a, b)

    def divided(a: int, b: int) -> int:
        if not (builder.at_least("the divisor", b, 1) if is_open(b) else b):
            raise ZeroDivisionError("it divides an integer by zero, or by a negative size")
        floored = (operator == "Mod" and not node.attributes.get("fmod")) or (a in builder.extents and typical(b) > 0)
        quotient = arithmetic("floordiv" if floored else "truncdiv", a, b)
        return a - quotient * b if operator == "Mod" else quotient

    match operator:
        case _ if dtype == np.float16 or (floats and operator == "Mod"):
            return None
        case _ if operator in COMPARISONS:
            return compared
        case "Where":
            return lambda flag, a, b: real(b, single).unless(flag, a) if floats else b + flag * (a - b)
        case "Not":
            return lambda a: 1 - a
        case "Reciprocal":
            return lambda a: 1 / real(a, single)
        case "Pow" if isinstance(inputs[1], np.ndarray) and np.isin(inputs[1], (1, 2, 3)).all():
            return lambda base, exponent: reduce(partial(arithmetic, "mul", single=single), [base] * int(exponent))
        case "Pow" if floats:
            return partial(arithmetic, "pow", single=single)
        case "Div" | "Mod" if not floats:
            return divided
        case "Neg" | "Abs" | "Sqrt" | "Floor" | "Ceil":
            return lambda a: real(apply(a), single) if floats else apply(a)
    return (lambda *values: reduce(apply, values)) if name else None


def cast(x: Sizes, dtype: np.dtype) -> Any:
    """None for a type that may not hold a size."""

    def element(value: Any) -> Any:
        if dtype.kind == "f":
            return real(value, dtype != np.float64)
        if dtype == BOOL:
            return differs(ceil(value) + floor(value) if x.dtype.kind == "f" else value, 0)
        return whole(trunc(value) if x.dtype.kind == "f" else value)

    if dtype != BOOL and dtype.itemsize < 4:
        return None
    return numbers(np.frompyfunc(element, 1, 1)(x.values), dtype)
