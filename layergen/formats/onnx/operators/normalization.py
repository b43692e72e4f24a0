"""Normalisation layers. `stash_type` asks for at least float32, which is what they get."""

from typing import Literal

import numpy as np

from layergen.errors import SpecError
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.graph import Tensor, composites
from layergen.ops import X, Y, Z, call
from layergen.ops.reduce import normalize_axis

Stash = Literal[1, 10, 16]  # float32, float16, bfloat16


@converts("BatchNormalization")
def batch_norm(
    scope: Scope,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Flag = 0,
) -> Tensor:
    scale, bias = _per_channel(scope, x, scale), _per_channel(scope, x, bias)
    if training_mode or (scope.opset < 14 and len(scope.node.outputs) > 1):  # then, extra outputs were its only sign
        standard, _, _ = composites.standardized(scope, x, [0, *range(2, len(x.shape))], epsilon)
        return scope.map(X * Y + Z, standard, scale, bias)
    centre, spread = _per_channel(scope, x, mean), _per_channel(scope, x, variance)
    gain = scope.map(X / call("sqrt", Y + epsilon), scale, spread)
    return scope.map(X * Y + Z, x, gain, scope.map(X - Y * Z, bias, centre, gain))


@converts("InstanceNormalization")
def instance_norm(scope: Scope, x: Tensor, scale: Tensor, bias: Tensor, /, *, epsilon: float = 1e-5) -> Tensor:
    standard, _, _ = composites.standardized(scope, x, range(2, len(x.shape)), epsilon)
    return scope.map(X * Y + Z, standard, _per_channel(scope, x, scale), _per_channel(scope, x, bias))


@converts("GroupNormalization")
def group_norm(
    scope: Scope,
    x: Tensor,
    scale: np.ndarray,
    bias: np.ndarray,
    /,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Stash = 1,
) -> Tensor:
    if len(x.shape) < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise SpecError(f"num_groups is {num_groups}; expected a divisor of the channels of shape {x.shape}")
    groups = scope.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    standard, _, _ = composites.standardized(scope, groups, range(2, len(groups.shape)), epsilon)
    if scope.opset < 21 and scale.size == num_groups:  # then they were given per group
        scope.reserve(x.shape[1:2])
        scale, bias = (np.repeat(values, groups.shape[2]) for values in (scale, bias))
    affine = (_per_channel(scope, x, scope.tensor(values)) for values in (scale, bias))
    return scope.map(X * Y + Z, scope.reshape(standard, x.shape), *affine)


@converts("LayerNormalization", outputs=3)
def layer_norm(
    scope: Scope,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Stash = 1,
) -> tuple[Tensor, ...]:
    standard, mean, inverse_deviation = composites.standardized(scope, x, _from_axis(x, axis), epsilon)
    result = scope.map(X * Y, standard, scale) if bias is None else scope.map(X * Y + Z, standard, scale, bias)
    return result, mean, inverse_deviation


@converts("RMSNormalization")
def rms_norm(
    scope: Scope, x: Tensor, scale: Tensor, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Stash = 1
) -> Tensor:
    return scope.map(X * Y * Z, x, composites.inverse_rms(scope, x, _from_axis(x, axis), epsilon), scale)


@converts("MeanVarianceNormalization")
def mean_variance_norm(scope: Scope, x: Tensor, /, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    centred = scope.map(X - Y, x, scope.reduce("mean", x, axes))
    variance = scope.reduce("mean", scope.map(X * X, centred), axes)
    return scope.map(X / (call("sqrt", Y) + epsilon), centred, variance)


@converts("LpNormalization")
def lp_norm(scope: Scope, x: Tensor, /, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    total = scope.reduce("sum", scope.map(call("abs", X) if p == 1 else X * X, x), [axis])
    norm = Y if p == 1 else call("sqrt", Y)
    return scope.map(X * call("if_greater", Y, 0, 1 / norm, Y), x, total)  # a zero vector stays zero


@converts("LRN")
def local_response_norm(
    scope: Scope, x: Tensor, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    if size < 1:
        raise SpecError(f"size is {size}; expected at least 1")
    reach = (size - 1) // 2, size // 2
    return composites.local_response_norm(scope, x, reach, scale=alpha / size, bias=bias, power=beta)


def _from_axis(x: Tensor, axis: int) -> range:
    return range(normalize_axis(axis, x.shape), len(x.shape))


def _per_channel(scope: Scope, x: Tensor, values: Tensor) -> Tensor:
    if len(x.shape) < 2 or values.shape != x.shape[1:2]:
        raise SpecError(f"a parameter's shape is {values.shape}; expected a value for each channel of {x.shape}")
    return scope.reshape(values, (1, *values.shape, *[1] * (len(x.shape) - 2)))
