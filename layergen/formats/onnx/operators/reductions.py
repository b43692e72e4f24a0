"""Reductions, selections, global pooling and softmax."""

from collections.abc import Sequence

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.errors import SpecError
from layergen.formats.onnx.operators.indexing import gather_elements
from layergen.formats.onnx.scope import Scope, Value, settled
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.graph import Tensor, composites
from layergen.ops import FLT_MAX, X, Y, call
from layergen.ops.reduce import REDUCERS, normalize_axis

# What is applied to each element, the reduction, and what is applied to its result.
REDUCTIONS = {
    "ReduceSum": (X, "sum", X),
    "ReduceMean": (X, "mean", X),
    "ReduceMax": (X, "max", X),
    "ReduceMin": (X, "min", X),
    "ReduceProd": (X, "prod", X),
    "ReduceL1": (call("abs", X), "sum", X),
    "ReduceL2": (X * X, "sum", call("sqrt", X)),
    "ReduceSumSquare": (X * X, "sum", X),
    "ReduceLogSum": (X, "sum", call("log", X)),
}


@converts(*REDUCTIONS, "ReduceLogSumExp")
def reduce(scope: Scope, x: Value, /, axes: Ints = (), *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0) -> Value:
    if not x.size and scope.node.operator != "ReduceProd":  # the product of a scalar's shape is 1
        raise SpecError(f"its input, of shape {x.shape}, is empty")
    everything = () if noop_with_empty_axes else range(len(x.shape))
    reduced = tuple({normalize_axis(axis, x.shape) for axis in axes or everything})
    result: Value
    if scope.node.operator == "ReduceLogSumExp":
        total = _log_sum_exp(scope, scope.tensor(x), reduced)
        result = total if total.data is None else total.data.astype(x.dtype)
    else:
        before, kind, after = REDUCTIONS[scope.node.operator]
        terms = scope.formula(before, x)
        if isinstance(terms, Tensor):
            result = scope.map(after, scope.reduce(kind, terms, reduced))
        else:
            result = scope.formula(after, np.asarray(REDUCERS[kind](terms, reduced, keepdims=True)), dtype=terms.dtype)
    return scope.reshaped(result, [size for axis, size in enumerate(result.shape) if keepdims or axis not in reduced])


@converts("ArgMax", "ArgMin", typed=True)
def arg_extreme(scope: Scope, x: Value, /, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0) -> Value:
    axis, largest = normalize_axis(axis, x.shape), scope.node.operator == "ArgMax"
    x = scope.sliced(x, {axis: slice(None, None, -1 if select_last_index else 1)})
    position: Value
    if isinstance(x, np.ndarray):
        position = (np.argmax if largest else np.argmin)(x, axis, keepdims=True)
    else:
        position = scope.apply(ops.TopK(axis), scope.map(X if largest else -X, x))
    if select_last_index:
        last = settled(scope.reshape(scope.number(x.shape[axis] - 1), ()))
        position = scope.formula(Y - X, position, last)
    position = scope.stored(position, DType.INT64) if isinstance(position, Tensor) else position
    return position if keepdims else scope.reshaped(position, x.shape[:axis] + x.shape[axis + 1 :])


@converts("TopK", outputs=2, typed=True)
def top_k(
    scope: Scope, x: Value, /, k: int, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> tuple[Value, Value]:
    axis = normalize_axis(axis, x.shape)
    merit = X if largest else call("if_greater", np.inf, X, -X, -np.inf)  # NaN is not among the smallest
    positions = settled(scope.apply(ops.TopK(axis, k), scope.map(merit, scope.tensor(x)), dtype=DType.INT64))
    return gather_elements(scope, x, positions, axis=axis), positions


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(scope: Scope, x: Tensor, /) -> Tensor:
    return scope.reduce("max" if scope.node.operator == "GlobalMaxPool" else "mean", x, range(2, len(x.shape)))


@converts("Softmax")
def softmax(scope: Scope, x: Tensor, /, *, axis: int | None = None) -> Tensor:
    return composites.softmax(scope, x, _softmax_axes(scope, x, axis))


@converts("LogSoftmax")
def log_softmax(scope: Scope, x: Tensor, /, *, axis: int | None = None) -> Tensor:
    axes = _softmax_axes(scope, x, axis)
    shifted = scope.map(X - Y, x, scope.reduce("max", x, axes))
    return scope.map(X - call("log", Y), shifted, scope.reduce("sum", scope.map(call("exp", X), shifted), axes))


def _softmax_axes(scope: Scope, x: Tensor, axis: int | None) -> Sequence[int]:
    """Before opset 13, everything from `axis` on is one row."""
    if scope.opset < 13:
        return range(normalize_axis(1 if axis is None else axis, x.shape), len(x.shape))
    return [-1 if axis is None else axis]


def _log_sum_exp(scope: Scope, x: Tensor, axes: Sequence[int]) -> Tensor:
    # The peak is kept finite, so that an infinite input does not turn into NaN.
    peak = scope.map(call("clamp", X, -FLT_MAX, FLT_MAX), scope.reduce("max", x, axes))
    return scope.map(call("log", X) + Y, scope.reduce("sum", scope.map(call("exp", X - Y), x, peak), axes), peak)
