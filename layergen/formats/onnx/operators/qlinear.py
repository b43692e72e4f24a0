"""What ONNX Runtime's quantiser writes in the com.microsoft domain."""

from typing import Any, Literal

import numpy as np

from layergen.errors import ModelError
from layergen.formats.onnx.codes import decoded, encoded, scales_at
from layergen.formats.onnx.operators import arithmetic, shaping, weighted, windows
from layergen.formats.onnx.operators.quantization import by_row, dequantize_linear, dynamic_quantize, matmul_integer
from layergen.formats.onnx.operators.windows import AutoPad
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.graph import Tensor, composites
from layergen.ops import X, Y, Z, call
from layergen.ops.reduce import normalize_axis

Zero = Value | None  # a zero point


def _quantized(*names: str, scales: tuple[int | slice, ...]) -> Any:
    return converts(*(f"com.microsoft.{name}" for name in names), typed=True, check=scales_at(*scales))


@_quantized("QLinearAdd", "QLinearMul", scales=(1, 4, 6))
def binary(
    scope: Scope,
    a: Value,
    a_scale: Value,
    a_zero: Zero,
    b: Value,
    b_scale: Value,
    b_zero: Zero,
    y_scale: Value,
    y_zero: Zero = None,
    /,
) -> Value:
    expr = X + Y if scope.node.operator.endswith("Add") else X * Y
    operands = decoded(scope, a, a_scale, a_zero), decoded(scope, b, b_scale, b_zero)
    return encoded(scope, scope.formula(expr, *operands), y_scale, y_zero, a.dtype)


@_quantized("QLinearSigmoid", "QLinearLeakyRelu", scales=(1, 3))
def unary(
    scope: Scope,
    x: Value,
    x_scale: Value,
    x_zero: Zero,
    y_scale: Value,
    y_zero: Zero = None,
    /,
    *,
    alpha: float = 0.01,
) -> Value:
    expr = call("sigmoid", X) if scope.node.operator.endswith("Sigmoid") else call("leaky_relu", X, alpha)
    return encoded(scope, scope.formula(expr, decoded(scope, x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@_quantized("QLinearGlobalAveragePool", "QLinearReduceMean", scales=(1, 3))
def mean(
    scope: Scope,
    x: Value,
    x_scale: Value,
    x_zero: Zero,
    y_scale: Value,
    y_zero: Zero = None,
    /,
    *,
    axes: Ints = (),
    channels_last: Flag = 0,
    keepdims: Flag = 1,
) -> Value:
    rank = len(x.shape)
    every = range(rank) if scope.node.operator.endswith("Mean") else range(2 - channels_last, rank - channels_last)
    reduced = {normalize_axis(axis, x.shape) for axis in axes or every}
    result = scope.reduce("mean", scope.tensor(decoded(scope, x, x_scale, x_zero)), list(reduced))
    result = scope.reshape(result, [size for axis, size in enumerate(result.shape) if keepdims or axis not in reduced])
    return encoded(scope, result, y_scale, y_zero, x.dtype)


@_quantized("QLinearAveragePool", scales=(1, 3))
def average_pool(
    scope: Scope,
    x: Value,
    x_scale: Value,
    x_zero: Zero,
    y_scale: Value,
    y_zero: Zero = None,
    /,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: Flag = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    image = scope.tensor(decoded(scope, x, x_scale, x_zero))
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    result = windows.average_pool(scope, image, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
    return encoded(scope, result, y_scale, y_zero, x.dtype)


@_quantized("QLinearSoftmax", scales=(1, 3))
def softmax(
    scope: Scope,
    x: Value,
    x_scale: Value,
    x_zero: Zero,
    y_scale: Value,
    y_zero: Zero = None,
    /,
    *,
    opset: int,
    axis: int | None = None,
) -> Value:
    """Before opset 13, everything from `axis` on is one row."""
    first = normalize_axis((1 if opset < 13 else -1) if axis is None else axis, x.shape)
    axes = range(first, len(x.shape) if opset < 13 else first + 1)
    result = composites.softmax(scope, scope.tensor(decoded(scope, x, x_scale, x_zero)), axes)
    return encoded(scope, result, y_scale, y_zero, x.dtype)


@_quantized("QLinearConcat", scales=(slice(0, None, 3),))
def concat(scope: Scope, y_scale: Value, y_zero: Value, /, *inputs: Value, axis: int) -> Value:
    if len(inputs) % 3:
        raise ModelError(f"it has {len(inputs)} inputs to join; expected a tensor, a scale and a zero point for each")
    parts = [decoded(scope, *part) for part in zip(inputs[::3], inputs[1::3], inputs[2::3])]
    return encoded(scope, shaping.concat(scope, *parts, axis=axis), y_scale, y_zero)


@_quantized("QLinearWhere", scales=(2, 5, 7))
def where(
    scope: Scope,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
    /,
) -> Value:
    sides = decoded(scope, a, a_scale, a_zero), decoded(scope, b, b_scale, b_zero)
    return encoded(scope, arithmetic.where(scope, condition, *sides), y_scale, y_zero)


@_quantized("QGemm", scales=(1, 4, 7))
def gemm(
    scope: Scope,
    a: Value,
    a_scale: np.ndarray,
    a_zero: np.ndarray,
    b: Value,
    b_scale: np.ndarray,
    b_zero: np.ndarray,
    c: np.ndarray | None = None,
    y_scale: Value | None = None,
    y_zero: Zero = None,
    /,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Value:
    """`c` counts in the units of the sums."""
    left, right = decoded(scope, a, a_scale, a_zero), dequantize_linear(scope, b, b_scale, b_zero, axis=1 - transB)
    term = None if c is None else c * (alpha * a_scale.item() * b_scale.astype(np.float64))
    result = weighted.gemm(scope, left, right, term, alpha=alpha, transA=transA, transB=transB)
    return result if y_scale is None else encoded(scope, result, y_scale, y_zero, a.dtype)


@_quantized("MatMulIntegerToFloat", scales=(2, 3))
def matmul_to_float(
    scope: Scope,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Zero = None,
    b_zero: Zero = None,
    bias: Value | None = None,
    /,
) -> Value:
    sums = matmul_integer(scope, a, b, a_zero, b_zero)
    result = scope.formula(X * Y * Z, sums, b_scale, by_row(scope, a_scale))
    return result if bias is None else scope.formula(X + Y, result, bias)


@_quantized("DynamicQuantizeMatMul", scales=(2,))
def dynamic_matmul(
    scope: Scope, a: Tensor, b: Value, b_scale: Value, b_zero: Zero = None, bias: Value | None = None, /
) -> Value:
    codes, scale, zero = dynamic_quantize(scope, a)
    return matmul_to_float(scope, codes, b, scale, b_scale, zero, b_zero, bias)
