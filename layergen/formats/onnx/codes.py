"""Between a quantised file's codes and the values that they stand for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.element_types import storage_of
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Check
from layergen.graph import Tensor, quantized
from layergen.graph.quantized import SIGNED_ZERO, Coding
from layergen.ops import X, Y, Z, call
from layergen.ops.reduce import normalize_axis

CODE_TYPES = ("uint8", "int8", "uint16", "int16")


class Weights(np.ndarray):
    """A dequantised constant that remembers its `codes`, less their zero point, and its `scale`, of the same rank.

    Arrays that are made from it forget them, unless by transposing.
    """

    codes: np.ndarray | None = None
    scale: np.ndarray

    @staticmethod
    def of(codes: np.ndarray, scale: np.ndarray) -> Weights:
        weights = np.asarray(codes * scale).view(Weights)
        weights.codes, weights.scale = codes, scale.reshape((1,) * (codes.ndim - scale.ndim) + scale.shape)
        return weights

    def transpose(self, *axes: Any) -> Weights:
        result = super().transpose(*axes)
        if self.codes is not None:
            result.codes, result.scale = self.codes.transpose(*axes), self.scale.transpose(*axes)
        return result


def codes_along(weights: Any, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The codes of weights, and their scales, if those differ along no other axis."""
    if not isinstance(weights, Weights) or weights.codes is None or weights.ndim < 2:
        return None
    return (weights.codes, weights.scale.ravel()) if weights.scale.size == weights.scale.shape[axis] else None


def centred(codes: np.ndarray, zero_point: np.ndarray | None) -> np.ndarray:
    """Bytes less their zero point: int8 if that holds them, or else int16."""
    if codes.dtype == np.int8 and not np.any(zero_point):
        return codes
    whole = np.asarray(codes.astype(np.int16) - (0 if zero_point is None else zero_point.astype(np.int16)))
    return whole.astype(np.int8) if whole.min(initial=0) >= -128 and whole.max(initial=0) < 128 else whole


def decoded(scope: Scope, codes: Value, scale: Value, zero_point: Value | None) -> Value:
    """The scale and the zero point broadcast to the codes."""
    _require_positive(scale)
    zero_point = np.zeros((), np.int8) if zero_point is None else zero_point
    if isinstance(codes, Tensor) or isinstance(scale, Tensor) or isinstance(zero_point, Tensor):
        return quantized.dequantize(scope, scope.tensor(codes), Coding(scale, zero_point))
    scope.reserve(np.broadcast_shapes(codes.shape, scale.shape, zero_point.shape))
    if codes.itemsize == 1:
        return Weights.of(centred(codes, zero_point), scale.astype(np.float32))
    return np.asarray((codes.astype(np.int64) - zero_point) * scale.astype(np.float64), np.float32)


def encoded(scope: Scope, x: Value, scale: Value, zero_point: Value | None, dtype: Any = np.uint8) -> Value:
    """Codes of the zero point's type, or of `dtype` if there is none."""
    _require_positive(scale)
    zero_point = np.zeros((), dtype) if zero_point is None else zero_point
    dtype = np.dtype(zero_point.dtype)
    if dtype.name not in CODE_TYPES:
        raise ModelError(f"it quantises to {dtype}; expected {', '.join(CODE_TYPES)}")
    if dtype.itemsize > 1 or not any(isinstance(value, Tensor) for value in (x, scale, zero_point)):
        code = call("clamp", call("round", X / Y) + Z, np.iinfo(dtype).min, np.iinfo(dtype).max)
        result = scope.formula(code, x, scale, zero_point, dtype=dtype)
        return scope.stored(result, storage_of(dtype)) if isinstance(result, Tensor) else result
    if dtype == np.uint8:
        return quantized.quantize(scope, scope.tensor(x), Coding(scale, zero_point))
    moved = scope.map(X + SIGNED_ZERO, scope.tensor(zero_point))
    codes = quantized.quantize(scope, scope.tensor(x), Coding(scale, moved))
    return scope.map(X - SIGNED_ZERO, codes, dtype=storage_of(dtype))


def along(scope: Scope, values: Any, x: Value, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point that is given for a tensor, for an axis or for blocks, made to broadcast to `x`."""
    if values is None or values.size == 1:
        return None if values is None else scope.reshaped(values, ())
    axis = normalize_axis(axis, x.shape)
    size = x.shape[axis]
    expected = (*x.shape[:axis], -(-size // block_size), *x.shape[axis + 1 :]) if block_size > 0 else (size,)
    if values.shape != expected:
        raise SpecError(f"a scale or zero point has shape {values.shape}; expected one value, or {expected}")
    if block_size <= 0:
        return scope.reshaped(values, (size, *[1] * (len(x.shape) - 1 - axis)))
    if isinstance(values, Tensor):
        raise ModelError("the scale of a block depends on the input's values; expected a constant")
    scope.reserve(x.shape)
    return values.take(np.arange(size) // block_size, axis)


def scales_at(*positions: int | slice) -> Check:
    """Finds on loading the stored scales, at these positions among a node's inputs, that are not positive."""

    def faults(node: Node, stored: list[Any], computed: bool) -> Iterator[str]:
        for position in positions:
            for scale in stored[position if isinstance(position, slice) else slice(position, position + 1)]:
                yield from _scale_faults(scale)

    return faults


def _scale_faults(scale: Any) -> Iterator[str]:
    if isinstance(scale, np.ndarray) and (bad := scale[~((scale > 0) & (scale < np.inf))]).size:
        yield f"a scale is {bad[0]:g}; expected a positive, finite number"


def _require_positive(scale: Value) -> None:
    for fault in _scale_faults(scale):
        raise ModelError(fault)
