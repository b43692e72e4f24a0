"""What ONNX Runtime's optimiser writes in the com.microsoft domain."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from layergen.errors import ModelError
from layergen.formats.onnx.operators import arithmetic, normalization, weighted
from layergen.formats.onnx.operators.windows import AutoPad
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, Floats, Ints, converts
from layergen.graph import Tensor
from layergen.ops import Expr, X, Y, call, formulas

Activation = Literal["", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"]

# With the number of parameters that each takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Expr], int]] = {
    "": (lambda: X, 0),
    "Relu": (lambda: call("relu", X), 0),
    "Tanh": (lambda: call("tanh", X), 0),
    "Sigmoid": (lambda: call("sigmoid", X), 0),
    "LeakyRelu": (lambda slope: call("leaky_relu", X, slope), 1),
    "Clip": (lambda low, high: call("clamp", X, low, high), 2),
    "HardSigmoid": (formulas.hard_sigmoid, 2),
}


def _activated(scope: Scope, x: Value, activation: str, parameters: Floats) -> Value:
    formula, count = ACTIVATIONS[activation]
    if len(parameters) < count:
        raise ModelError(f"activation_params is {parameters}; expected {count} numbers for {activation}")
    return scope.formula(formula(*parameters[:count]), x)


@converts("com.microsoft.FusedConv")
def fused_conv(
    scope: Scope,
    x: Tensor,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    addend: Value | None = None,
    /,
    *,
    activation: Activation = "",
    activation_params: Floats = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = {"auto_pad": auto_pad, "dilations": dilations, "group": group, "pads": pads, "strides": strides}
    sums = weighted.conv(scope, x, weight, bias, **window)
    total = sums if addend is None else scope.formula(X + Y, sums, addend)
    return _activated(scope, total, activation, activation_params)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    scope: Scope,
    a: Value,
    b: Value,
    c: Value | None = None,
    /,
    *,
    activation: Activation = "",
    activation_alpha: float = 0.01,
    activation_beta: float = 0.5,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Value:
    product = weighted.gemm(scope, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(scope, product, activation, (activation_alpha, activation_beta))


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(scope: Scope, x: Value, bias: Value | None = None, /) -> Value:
    return scope.formula(call("gelu", X), x if bias is None else scope.formula(X + Y, x, bias))


@converts("com.microsoft.QuickGelu")
def quick_gelu(scope: Scope, x: Tensor, /, *, alpha: float = 1.702) -> Tensor:
    return arithmetic.swish(scope, x, alpha=alpha)


@converts("com.microsoft.FastGelu")
def fast_gelu(scope: Scope, x: Value, bias: Value | None = None, /) -> Value:
    return scope.formula(formulas.gelu_tanh(), x if bias is None else scope.formula(X + Y, x, bias))


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    scope: Scope,
    a: Value,
    b: Value,
    /,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Value:
    return weighted.gemm(scope, a, b, alpha=alpha, transA=transA, transB=transB)


@converts("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    scope: Scope,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    /,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = scope.map(X + Y, x if bias is None else scope.map(X + Y, x, bias), skip)
    return *normalization.layer_norm(scope, total, scale, shift, epsilon=epsilon), total
