"""The standard's quantised operators, spelled on the values that codes stand for. Passes keep the tensors as bytes."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, Literal

import numpy as np

from layergen.common.dtypes import DType
from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.codes import CODE_TYPES, along, centred, decoded, encoded, scales_at
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.operators import matrices, weighted, windows
from layergen.formats.onnx.operators.windows import AutoPad
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.formats.onnx.storage import type_name
from layergen.graph import Tensor, composites, quantized
from layergen.ops import X, Y, call

FloatType = Literal[0, 1, 10]  # the scale's, float32 or float16
EXACT_TERMS = 256  # float32 holds a sum of this many products of bytes


def _quantize_faults(node: Node, stored: list[Any], computed: bool) -> Iterator[str]:
    yield from scales_at(1)(node, stored, computed)
    if (code := node.attributes.get("output_dtype")) and type_name(code) not in CODE_TYPES:
        yield f"it quantises to {type_name(code)}; expected {', '.join(CODE_TYPES)}"


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear", typed=True, check=_quantize_faults)
def quantize_linear(
    scope: Scope,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: FloatType = 0,
    saturate: Flag = 1,
) -> Value:
    scale, zero_point = (along(scope, values, x, axis, block_size) for values in (scale, zero_point))
    return encoded(scope, x, scale, zero_point, type_name(output_dtype) if output_dtype else np.uint8)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear", typed=True, check=scales_at(1))
def dequantize_linear(
    scope: Scope,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: FloatType = 0,
) -> Value:
    return decoded(scope, x, *(along(scope, values, x, axis, block_size) for values in (scale, zero_point)))


@converts("DynamicQuantizeLinear", typed=True, outputs=3)
def dynamic_quantize(scope: Scope, x: Tensor, /) -> tuple[Tensor, Tensor, Tensor]:
    """All zeros have a scale of 1, as in ONNX Runtime."""
    low, high = (
        scope.map(call(kind, X, 0), scope.reshape(scope.reduce(kind, x, range(len(x.shape))), ()))
        for kind in ("min", "max")
    )
    scale = scope.map(call("if_greater", Y, X, (Y - X) / 255, 1), low, high)
    zero_point = scope.map(call("to_byte", -X / Y), low, scale, dtype=DType.UINT8)
    return quantized.quantize(scope, x, quantized.Coding(scale, zero_point)), scale, zero_point


@converts("QLinearConv", "com.microsoft.QLinearConv", typed=True, check=scales_at(1, 4, 6))
def qlinear_conv(
    scope: Scope,
    x: Value,
    x_scale: np.ndarray,
    x_zero_point: np.ndarray,
    weight: np.ndarray,
    weight_scale: np.ndarray,
    weight_zero_point: np.ndarray,
    y_scale: Value,
    y_zero_point: Value,
    bias: np.ndarray | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    channels_last: Literal[0] = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    filters = dequantize_linear(scope, weight, weight_scale, weight_zero_point, axis=0)
    assert isinstance(filters, np.ndarray)
    image = scope.tensor(dequantize_linear(scope, x, x_scale, x_zero_point))
    bias = None if bias is None else bias * (x_scale.item() * weight_scale.ravel().astype(np.float64))
    window = {"auto_pad": auto_pad, "dilations": dilations, "group": group, "pads": pads, "strides": strides}
    return quantize_linear(scope, weighted.conv(scope, image, filters, bias, **window), y_scale, y_zero_point)


@converts("QLinearMatMul", typed=True, check=scales_at(1, 4, 6))
def qlinear_matmul(
    scope: Scope,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    /,
) -> Value:
    left = decoded(scope, a, by_row(scope, a_scale), by_row(scope, a_zero_point))
    product = weighted.matmul(scope, left, decoded(scope, b, b_scale, b_zero_point))
    return encoded(scope, product, by_row(scope, y_scale), by_row(scope, y_zero_point))


@converts("ConvInteger", typed=True)
def conv_integer(
    scope: Scope,
    x: Value,
    weight: np.ndarray,
    x_zero_point: Value | None = None,
    weight_zero_point: np.ndarray | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    _require_bytes(x, weight)
    codes = centred(weight, along(scope, weight_zero_point, weight, 0))
    image = _centred(scope, x, along(scope, x_zero_point, x, 1))
    sums = windows.conv(
        scope, image, codes, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    return scope.stored(sums, DType.INT32)


@converts("MatMulInteger", typed=True)
def matmul_integer(
    scope: Scope, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None, /
) -> Tensor:
    _require_bytes(a, b)
    if not a.shape or not b.shape or not scope.agree(a.shape[-1:], b.shape[-2:][:1]):
        raise SpecError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    left = _centred(scope, a, by_row(scope, a_zero_point))
    if isinstance(b, np.ndarray) and b.ndim == 2 and not isinstance(b_zero_point, Tensor):
        return scope.stored(composites.linear(scope, left, centred(b, b_zero_point).T, None), DType.INT32)
    left, right = (scope.stored(x, DType.FLOAT32) for x in (left, _centred(scope, b, b_zero_point)))
    runs = [slice(start, start + EXACT_TERMS) for start in range(0, a.shape[-1], EXACT_TERMS)]
    depth = max(0, len(b.shape) - 2)
    parts = [matrices.matmul(scope, scope.slice(left, {-1: run}), scope.slice(right, {depth: run})) for run in runs]
    sums = [scope.stored(part, DType.INT32) for part in parts]
    return reduce(lambda total, part: scope.map(X + Y, total, part, dtype=DType.INT32), sums)


def by_row(scope: Scope, values: Any) -> Any:
    """A list of values for the left side of a product has one for each row."""
    if values is None or len(values.shape) != 1:
        return values
    return scope.reshaped(values, (values.size, 1) if values.size > 1 else ())


def _centred(scope: Scope, codes: Value, zero_point: Value | None) -> Tensor:
    """Less the zero point. An integer convolution takes in a single constant one, and needs int16 for any other."""
    zero_point = np.zeros(()) if zero_point is None else zero_point
    single = isinstance(zero_point, np.ndarray) and zero_point.size == 1
    dtype = DType.FLOAT32 if single else DType.INT16
    return scope.map(X - Y, scope.tensor(codes), scope.tensor(zero_point), dtype=dtype)


def _require_bytes(*operands: Value) -> None:
    for operand in operands:
        if np.dtype(operand.dtype).name not in ("uint8", "int8"):
            raise ModelError(f"it multiplies {operand.dtype}; expected uint8 or int8")
