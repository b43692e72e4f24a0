"""Quantised tensors and convolutions, spelled as formulas on float32. Passes then keep the tensors as bytes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from layergen.common.dtypes import DType
from layergen.graph.builder import Builder
from layergen.graph.core import Tensor
from layergen.ops import Window, X, Y, Z, call

SIGNED_ZERO = 128  # the code of a signed byte's 0


class Coding(NamedTuple):
    """A value is (code - zero_point) * scale. Both broadcast to the tensor, and may be computed."""

    scale: ArrayLike | Tensor
    zero_point: ArrayLike | Tensor = 0

    def tensors(self, builder: Builder) -> list[Tensor]:
        return [part if isinstance(part, Tensor) else builder.constant(part) for part in self]


def quantize(builder: Builder, x: Tensor, coding: Coding, low: int = 0, high: int = 255) -> Tensor:
    """Codes of uint8, from `low` to `high`. Ties go to the even multiple of the scale."""
    code = call("round", X / Y) + Z
    limited = code if (low, high) == (0, 255) else call("clamp", code, low, high)
    return builder.map(call("to_byte", limited), x, *coding.tensors(builder), dtype=DType.UINT8)


def dequantize(builder: Builder, codes: Tensor, coding: Coding) -> Tensor:
    return builder.map((X - Z) * Y, codes, *coding.tensors(builder))


def conv(
    builder: Builder,
    x: Tensor,
    codes: np.ndarray,
    scale: ArrayLike,
    bias: ArrayLike | None,
    window: Window,
    groups: int = 1,
) -> Tensor:
    """A convolution whose weights are `codes`, of int8 or int16, times a `scale` for all filters or for each.

    It runs on integers if `x` is dequantised.
    """
    return rescale(builder, builder.conv(x, codes, None, window, groups), scale, bias, axis=1)


def rescale(builder: Builder, sums: Tensor, scale: ArrayLike, bias: ArrayLike | None, axis: int) -> Tensor:
    """Times `scale`, plus `bias`, which lie along `axis`."""
    shape = (-1, *[1] * (len(sums.shape) - 1 - axis))
    line = [builder.constant(np.reshape(values, shape)) for values in (scale, bias) if values is not None]
    return builder.map(X * Y if bias is None else X * Y + Z, sums, *line)
