"""Operators that make constants, change types or choose a branch: all settled before any C is made."""

from collections.abc import Iterator
from math import ceil
from typing import Any, Literal

import numpy as np

from layergen.common.reals import real
from layergen.common.sizes import Condition, typical
from layergen.errors import ModelError
from layergen.formats.onnx.element_types import storage_of, wrapped
from layergen.formats.onnx.network import Block, Node
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.shape_arithmetic import Sizes, numbers, objects
from layergen.formats.onnx.signatures import Flag, Floats, Ints, converts
from layergen.formats.onnx.storage import NUMBER_TYPES, type_name
from layergen.graph import Tensor, composites
from layergen.ops import X, call
from layergen.ops.reduce import normalize_axis

Number = np.ndarray | Sizes
Rounding = Literal["up", "down", "nearest"]  # this and `saturate` bear only on 8-bit floats


@converts("Constant")
def constant(
    scope: Scope,
    /,
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> np.ndarray:
    if len(scope.node.attributes) != 1:
        raise ModelError(f"it has {len(scope.node.attributes)} values; expected 1")
    if value is not None:
        return value
    if value_float is None and value_floats is None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    return np.array(value_floats if value_float is None else value_float, np.float32)


@converts("Shape", values=0)
def shape_of(scope: Scope, x: Value | Sizes, /, *, start: int = 0, end: int | None = None) -> np.ndarray | Sizes:
    return numbers(x.shape[start:end], np.int64)


@converts("Size", values=0)
def size_of(scope: Scope, x: Value | Sizes, /) -> np.ndarray | Sizes:
    return numbers(x.size, np.int64)


@converts("ConstantOfShape", typed=True)
def constant_of_shape(scope: Scope, shape: Ints, /, *, value: np.ndarray | None = None) -> Value:
    return scope.expanded(np.zeros((), np.float32) if value is None else value.reshape(()), shape)


@converts("Range", typed=True)
def arange(scope: Scope, start: Number, limit: Number, delta: np.ndarray, /, *, stash_type: int = 1) -> Value:
    first, last, step = (objects(each).item() for each in (start, limit, delta))
    if isinstance(start, Sizes) or isinstance(limit, Sizes):
        length = ceil((real(last) - first) / step) if step > 0 else ceil((real(first) - last) / -step)
        return scope.counted(first, length, step, start.dtype)
    return (first + np.arange(*scope.reserve([max(0, ceil((last - first) / step))])) * step).astype(start.dtype)


@converts("CumSum")
def cumulative_sum(scope: Scope, x: Value, axis: int, /, *, exclusive: Flag = 0, reverse: Flag = 0) -> Value:
    axis = normalize_axis(axis, x.shape)
    order = {axis: slice(None, None, -1 if reverse else 1)}
    terms, widths = scope.sliced(x, order), [(exclusive * (other == axis), 0) for other in range(len(x.shape))]
    if isinstance(terms, Tensor):
        sums: Value = scope.pad(composites.cumulative_sum(scope, terms, axis), widths)
    else:
        scope.reserve(x.shape)
        sums = np.pad(np.cumsum(terms, axis, terms.dtype), widths)
    return scope.sliced(scope.sliced(sums, {axis: slice(x.shape[axis])}), order)


def _cast_faults(node: Node, stored: list[Any], computed: bool) -> Iterator[str]:
    to = type_name(np.asarray(node.attributes["to"]).item())
    if to not in NUMBER_TYPES:
        yield f"to is {to}, which is not supported"


@converts("Cast", check=_cast_faults)
def cast(scope: Scope, x: Value, /, *, to: int, saturate: Flag = 1, round_mode: Rounding = "up") -> Value:
    return _converted(scope, x, np.dtype(NUMBER_TYPES[type_name(to)][0]))


@converts("CastLike", values=1)
def cast_like(scope: Scope, x: Value, like: Value, /, *, saturate: Flag = 1, round_mode: Rounding = "up") -> Value:
    return _converted(scope, x, np.dtype(like.dtype))


def _converted(scope: Scope, x: Value, dtype: np.dtype) -> Value:
    if np.dtype(x.dtype) == dtype:
        return x
    if isinstance(x, np.ndarray):
        scope.reserve(x.shape)
        return x.astype(dtype)
    expr = X
    if dtype == np.bool_:
        expr = call("if_greater", 1 if x.dtype.whole else np.finfo(np.float32).tiny.item(), call("abs", X), 0, 1)
    elif dtype == np.float16:
        expr = call("to_half", X)
    elif dtype.kind != "f" and not np.can_cast(x.dtype.value, dtype):
        expr = call("trunc", X) if np.dtype(x.dtype.value).kind == "f" else X
        expr = wrapped(expr, dtype) if dtype.itemsize < 4 else expr
    return scope.map(expr, x, dtype=storage_of(dtype))


@converts("Identity")
def identity(scope: Scope, x: Value | list[Value], /) -> Value | list[Value]:
    return x


@converts("Dropout")
def dropout(scope: Scope, x: Tensor, /, ratio: float = 0.5, training_mode: int = 0, *, seed: int = 0) -> Tensor:
    if training_mode and ratio:
        raise ModelError("training_mode is set; export the model for inference")
    return x


@converts("If", outputs=None)
def choose(scope: Scope, condition: int, /, *, then_branch: Block, else_branch: Block) -> Block:
    """An open size is then required to lead the way that the typical one does."""
    scope.require(Condition("its condition", condition, "==", typical(condition)))
    return then_branch if typical(condition) else else_branch
