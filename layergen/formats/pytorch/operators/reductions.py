"""Reductions, softmax and normalisation layers."""

from math import inf, prod
from typing import Any

import numpy as np

from layergen.common.reals import arithmetic
from layergen.formats.onnx.operators.reductions import top_k
from layergen.formats.onnx.scope import Value
from layergen.formats.pytorch.operators.arithmetic import cast, differ, power
from layergen.formats.pytorch.scope import AtenScope, Ints, converts
from layergen.graph import Tensor
from layergen.graph.composites import cumulative_sum, standardized
from layergen.ops import X, Y, Z, call

Axes = int | Ints | None  # none stands for all
REDUCTIONS = {
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "prod": "ReduceProd",
    "logsumexp": "ReduceLogSumExp",
    **dict.fromkeys(["amax", "max.default", "max.dim", "any"], "ReduceMax"),
    **dict.fromkeys(["amin", "min.default", "min.dim", "all"], "ReduceMin"),
}
NORMS = {1: "ReduceL1", 2: "ReduceL2"}


def _reduce(scope: AtenScope, operator: str, x: Value, axes: Axes, keep: bool) -> Value:
    return scope.onnx(operator, x, () if axes is None or not x.shape else np.ravel(axes), keepdims=int(keep))


@converts(*REDUCTIONS)
def reduce(scope: AtenScope, x: Value, axes: Axes = None, keep: bool = False) -> Value | list[Value]:
    x = differ(scope, x, 0) if scope.operator in ("any", "all") else cast(scope, x)
    result = _reduce(scope, REDUCTIONS[scope.operator], x, axes, keep)
    if not scope.operator.endswith(".dim"):
        return result
    assert isinstance(axes, int)
    return [result, _position(scope, scope.operator.startswith("max"), x, axes, keep)]


@converts("argmax", "argmin")
def arg_extreme(scope: AtenScope, x: Value, axis: int | None, keep: bool) -> Value:
    return scope.reshaped(_position(scope, scope.operator == "argmax", x, axis, keep), scope.shape)


def _position(scope: AtenScope, largest: bool, x: Value, axis: int | None, keep: bool) -> Value:
    x, axis = (scope.reshaped(x, [x.size]), 0) if axis is None or not x.shape else (x, axis)
    return scope.onnx("ArgMax" if largest else "ArgMin", x, axis=axis, keepdims=int(keep))


@converts("topk")
def select(scope: AtenScope, x: Value, count: int, axis: int, largest: bool, in_order: bool) -> list[Value]:
    return list(top_k(scope, x, count, axis=axis, largest=1 if largest else 0))


@converts("linalg_vector_norm")
def norm(scope: AtenScope, x: Value, order: float, axes: Axes, keep: bool) -> Value:
    if order in NORMS:
        return _reduce(scope, NORMS[int(order)], x, axes, keep)
    if order == 0:
        return _reduce(scope, "ReduceSum", cast(scope, differ(scope, x, 0)), axes, keep)
    magnitudes = scope.compute(call("abs", X), x)
    if abs(order) == inf:
        return _reduce(scope, "ReduceMax" if order > 0 else "ReduceMin", magnitudes, axes, keep)
    return power(scope, _reduce(scope, "ReduceSum", power(scope, magnitudes, order), axes, keep), 1 / order)


@converts("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def variance(scope: AtenScope, x: Value, axes: Axes, *, correction: float | None, keepdim: bool) -> Value | list[Value]:
    mean = _reduce(scope, "ReduceMean", x, axes, True)
    total = _reduce(scope, "ReduceSumSquare", scope.compute(X - Y, x, mean), axes, keepdim)
    freedom = arithmetic("max", arithmetic("sub", x.size // mean.size, 1 if correction is None else correction), 0)
    spread = scope.compute(call("sqrt", X / Y) if scope.operator.startswith("std") else X / Y, total, freedom)
    return [spread, scope.reshaped(mean, spread.shape)] if "mean" in scope.operator else spread


@converts("cumsum")
def running_total(scope: AtenScope, x: Value, axis: int) -> Value:
    return cumulative_sum(scope, x, axis) if isinstance(x, Tensor) else scope.onnx("CumSum", cast(scope, x), axis)


@converts("softmax", "_softmax", "log_softmax", "_log_softmax")
def softmax(scope: AtenScope, x: Value, axis: int, result_type: object) -> Value:
    return scope.onnx("LogSoftmax" if "log" in scope.operator else "Softmax", x, axis=axis)


@converts("batch_norm", "instance_norm")
def batch_norm(
    scope: AtenScope,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    own_statistics: bool,
    momentum: float,
    epsilon: float,
    cudnn_enabled: bool = False,
) -> Value:
    scale = np.ones(x.shape[1], np.float32) if scale is None else scale
    bias = np.zeros(x.shape[1], np.float32) if bias is None else bias
    if not own_statistics:
        return scope.onnx("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)
    if scope.operator == "instance_norm":
        return scope.onnx("InstanceNormalization", x, scale, bias, epsilon=epsilon)
    return scope.onnx("BatchNormalization", x, scale, bias, None, None, epsilon=epsilon, training_mode=1)


# Removing in-place edits leaves these forms, whatever the table of decompositions says.
@converts("_native_batch_norm_legit.default", "_native_batch_norm_legit_functional")
def native_batch_norm(scope: AtenScope, x: Value, *arguments: Any) -> list[Value]:
    return [batch_norm(scope, x, *arguments)]


@converts("_native_batch_norm_legit_no_training")
def trained_batch_norm(scope: AtenScope, x: Value, *arguments: Any) -> list[Value]:
    return native_batch_norm(scope, x, *arguments[:4], False, *arguments[4:])


@converts("_native_batch_norm_legit.no_stats")
def untracked_batch_norm(scope: AtenScope, x: Value, *arguments: Any) -> list[Value]:
    return native_batch_norm(scope, x, *arguments[:2], None, None, *arguments[2:])


@converts("layer_norm")
def layer_norm(
    scope: AtenScope, x: Value, row: Ints, scale: Value | None, bias: Value | None, epsilon: float, cudnn_enable: bool
) -> Value:
    standard, _, _ = standardized(scope, scope.tensor(x), range(-len(row), 0), epsilon)
    return _affine(scope, standard, scale, bias)


@converts("group_norm")
def group_norm(
    scope: AtenScope, x: Value, groups: int, scale: Value | None, bias: Value | None, epsilon: float, cudnn: bool
) -> Value:
    grouped = scope.reshape(scope.tensor(x), (x.shape[0], groups, x.shape[1] // groups, prod(x.shape[2:])))
    standard, _, _ = standardized(scope, grouped, (2, 3), epsilon)
    per_channel = (x.shape[1], *[1] * (len(x.shape) - 2))
    affine = (None if values is None else scope.reshaped(values, per_channel) for values in (scale, bias))
    return _affine(scope, scope.reshape(standard, x.shape), *affine)


@converts("native_layer_norm")
def native_layer_norm(scope: AtenScope, x: Value, row: Ints, *arguments: Any) -> list[Value]:
    scale, bias, epsilon = arguments
    return [layer_norm(scope, x, row, scale, bias, epsilon, False)]


@converts("native_group_norm")
def native_group_norm(scope: AtenScope, x: Value, scale: Value | None, bias: Value | None, *sizes: Any) -> list[Value]:
    *_, groups, epsilon = sizes
    return [group_norm(scope, x, groups, scale, bias, epsilon, False)]


def _affine(scope: AtenScope, x: Value, scale: Value | None, bias: Value | None) -> Value:
    scaled = X if scale is None else X * Y
    operands = (0 if values is None else values for values in (scale, bias))
    return scope.compute(scaled if bias is None else scaled + Z, x, *operands)
