"""Matrix products and attention."""

import numpy as np

from layergen.formats.onnx.operators.attention import shared_heads
from layergen.formats.onnx.scope import Value
from layergen.formats.pytorch.operators.arithmetic import dropout
from layergen.formats.pytorch.scope import AtenScope, converts
from layergen.graph import Tensor, composites
from layergen.ops import X, Y, call


@converts("matmul", "mm", "bmm", "mv", "dot")
def matmul(scope: AtenScope, a: Value, b: Value) -> Value:
    return scope.onnx("MatMul", a, b)


@converts("addmm")
def addmm(scope: AtenScope, term: Value, a: Value, b: Value, *, beta: float, alpha: float) -> Value:
    return scope.onnx("Gemm", a, b, term, alpha=alpha, beta=beta)


@converts("linear")
def linear(scope: AtenScope, x: Value, weight: Value, bias: Value | None) -> Value:
    if len(weight.shape) == 2:
        return scope.onnx("Gemm", x, weight, bias, transB=1)
    product = matmul(scope, x, weight)
    return product if bias is None else scope.compute(X + Y, product, bias)


@converts("scaled_dot_product_attention")
def attention(
    scope: AtenScope,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    probability: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    queries, keys, values = map(scope.tensor, (query, key, value))
    if enable_gqa:
        keys, values = (shared_heads(scope, x, query.shape[-3]) for x in (keys, values))
    if is_causal:
        rows = scope.reshape(scope.count(0, query.shape[-2]), (query.shape[-2], 1))
        mask = scope.map(call("if_greater", X, Y, -np.inf, 0), scope.count(0, key.shape[-2]), rows)
    elif mask is not None and (mask.dtype == "bool" or (isinstance(mask, Tensor) and mask in scope.booleans)):
        mask = scope.compute(call("if_greater", X, 0, 0, -np.inf), mask)
    factor, bias = query.shape[-1] ** -0.5 if scale is None else scale, None if mask is None else scope.tensor(mask)
    return dropout(scope, composites.attention(scope, queries, keys, values, factor, bias).result, probability, True)
