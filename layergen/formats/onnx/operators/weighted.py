"""Convolutions and products whose weights were dequantised. They keep the codes, and scale the sums instead."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layergen.errors import SpecError
from layergen.formats.onnx.codes import codes_along
from layergen.formats.onnx.operators import matrices, shaping, windows
from layergen.formats.onnx.scope import Scope, Value
from layergen.graph import Tensor, composites
from layergen.graph.quantized import rescale
from layergen.ops import X, Y


def conv(scope: Scope, x: Tensor, weight: np.ndarray, bias: np.ndarray | None = None, **window: Any) -> Tensor:
    if not (coded := codes_along(weight, 0)):
        return windows.conv(scope, x, weight, bias, **window)
    return _rescaled(scope, windows.conv(scope, x, coded[0], **window), coded[1], bias)


def conv_transpose(
    scope: Scope, x: Tensor, weight: np.ndarray, bias: np.ndarray | None = None, **window: Any
) -> Tensor:
    groups = window.get("group", 1)
    depthwise = weight.shape[:2] == (groups, 1)
    if not (coded := codes_along(weight, 0 if depthwise else 1)):
        return windows.conv_transpose(scope, x, weight, bias, **window)
    sums = windows.conv_transpose(scope, x, coded[0], **window)
    return _rescaled(scope, sums, np.resize(coded[1], sums.shape[1]), bias)


def _rescaled(scope: Scope, sums: Tensor, scale: np.ndarray, bias: np.ndarray | None) -> Tensor:
    if bias is not None and bias.shape != sums.shape[1:2]:
        raise SpecError(f"the bias's shape is {bias.shape}; expected {sums.shape[1:2]}")
    return rescale(scope, sums, scale, bias, axis=1)


def matmul(scope: Scope, a: Value, b: Value) -> Tensor:
    coded = codes_along(b, 1)
    if not coded or len(b.shape) != 2 or a.shape[-1:] != b.shape[:1]:
        return matrices.matmul(scope, scope.tensor(a), scope.tensor(b))
    sums = composites.linear(scope, scope.tensor(a), coded[0].T, None)
    return rescale(scope, sums, coded[1], None, axis=len(a.shape) - 1)


def gemm(
    scope: Scope,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    def turned(x: Value) -> Value:
        axes = tuple(range(len(x.shape)))
        return shaping.transpose(scope, x, perm=axes[:-2] + axes[-2:][::-1])

    product = scope.map(X * alpha, matmul(scope, turned(a) if transA else a, turned(b) if transB else b))
    return product if c is None or beta == 0 else scope.formula(X + Y * beta, product, c)


# These stand in for the operators' own converters where the second input is `Weights`.
WEIGHTED: dict[str, Callable[..., Value]] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MatMul": matmul,
    "Gemm": gemm,
}
