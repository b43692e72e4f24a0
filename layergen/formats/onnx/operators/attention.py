"""Attention, with its masks and its cache of keys and values."""

from functools import reduce
from typing import Literal

import numpy as np

from layergen.common.sizes import greater
from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, converts
from layergen.graph import Tensor, composites
from layergen.ops import X, Y, call


@converts("Attention", outputs=4)
def attention(
    scope: Scope,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    /,
    *,
    is_causal: Flag = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, ...]:
    joined = len(query.shape) == 3
    if joined:
        query = composites.split_heads(scope, query, q_num_heads)
        key, value = (composites.split_heads(scope, x, kv_num_heads) for x in (key, value))
    if {len(x.shape) for x in (query, key, value)} != {4} or query.shape[1] % key.shape[1]:
        raise SpecError(f"queries, keys and values of shapes {query.shape}, {key.shape} and {value.shape} do not fit")
    if (past_key is None) != (past_value is None) or (past_key is not None and nonpad_kv_seqlen is not None):
        raise ModelError("expected past_key and past_value together, and not with nonpad_kv_seqlen")
    new_keys = key.shape[2]
    if past_key is not None and past_value is not None and past_key.size:
        key, value = scope.concat([scope.tensor(past_key), key], 2), scope.concat([scope.tensor(past_value), value], 2)
    queries, keys = query.shape[2], key.shape[2]

    biases = [] if attn_mask is None else [_additive(scope, attn_mask, keys)]
    columns, earlier = scope.count(0, keys), scope.number(keys - new_keys)
    if nonpad_kv_seqlen is not None:
        lengths = scope.reshape(scope.tensor(nonpad_kv_seqlen), (query.shape[0], 1, 1, 1))
        biases.append(scope.map(call("if_greater", Y, X, 0, -np.inf), columns, lengths))
        earlier = scope.map(X - Y, lengths, scope.number(queries))
    own = scope.map(X + Y, scope.reshape(scope.count(0, queries), (queries, 1)), earlier)  # its place among the keys
    for distance, most in (X - Y, 0 if is_causal else right_window_size), (Y - X, left_window_size):
        if most >= 0:
            biases.append(scope.map(call("if_greater", distance, most, -np.inf, 0), columns, own))
    bias = reduce(lambda a, b: scope.map(X + Y, a, b), biases) if biases else None

    shared = (shared_heads(scope, x, query.shape[1]) for x in (key, value))
    factor = query.shape[3] ** -0.5 if scale is None else scale
    steps = composites.attention(scope, query, next(shared), next(shared), factor, bias, softcap)
    result = composites.join_heads(scope, steps.result) if joined else steps.result
    return result, key, value, steps[qk_matmul_output_mode]


def shared_heads(scope: Scope, x: Tensor, heads: int) -> Tensor:
    """(..., fewer heads, T, D) with each head repeated for its group. A single one broadcasts."""
    *batch, given, length, depth = x.shape
    if given in (1, heads):
        return x
    copies = scope.map(X, scope.reshape(x, (*batch, given, 1, length, depth)), shape=(heads // given, length, depth))
    return scope.reshape(copies, (*batch, heads, length, depth))


def _additive(scope: Scope, mask: Value, keys: int) -> Tensor:
    """What a mask adds to the scores. One that is too short shuts out the remaining keys."""
    bias = scope.tensor(mask)
    if mask.dtype == "bool":
        bias = scope.map(call("if_greater", X, 0, 0, -np.inf), bias)
    missing = greater(0, keys - bias.shape[-1]) if bias.shape else 0
    return scope.pad(bias, [*[(0, 0)] * (len(bias.shape) - 1), (0, missing)], -np.inf)
