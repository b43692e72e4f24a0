"""The operators that `torch.nn`'s transformer layers call for inference, in terms of plain ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from layergen.errors import ModelError


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if mask is not None:
        raise ModelError("a mask in PyTorch's fused attention is not supported")
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    q, k, v = (functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    weights = (q @ k.mT * (width // heads) ** -0.5).softmax(3)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average else weights) if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (gelu, norm_first, epsilon), norms = rest[:4], rest[4:7], (rest[7:9], rest[9:11])
    widening, narrowing, masks = rest[11:13], rest[13:15], rest[15:16]

    def attend(y: Tensor) -> Tensor:
        return _attention(y, y, y, width, heads, *projections, *masks)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = functional.linear(y, *widening)
        return functional.linear(functional.gelu(hidden) if gelu else hidden.relu(), *narrowing)

    for block, (weight, bias) in zip((attend, feed_forward), norms):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, epsilon)
    return x


UNFUSED: dict[Any, Callable] = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
