"""Blobs and weights of int8. A code is a value times its scale, rounded away from zero at a half, and at most 127."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layergen.common.dtypes import DType
from layergen.errors import ModelError, SpecError
from layergen.formats.ncnn.activations import fused_activation
from layergen.formats.ncnn.kind import Kind, Step, Stored, check_reading
from layergen.formats.ncnn.param import Layer
from layergen.graph import Tensor
from layergen.graph.quantized import SIGNED_ZERO
from layergen.ops import X, Y, call

_CODE = call("clamp", call("trunc", X + call("if_greater", 0, X, -0.5, 0.5)), -127, 127)
_CODES_OUT = 100  # what id 8 gains if the result is int8 too
_TYPICAL_SCALE = (30, 40)


class Scales:
    """Those of a weighted layer whose id 8 is set. They follow its weights and bias."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.of_filters, self.of_input, *self.of_result = step.arrays[-len(stored_scales(step.layer)) :]
        scales = np.concatenate([self.of_input, *self.of_result, self.of_filters])
        if not (np.isfinite(scales).all() and scales.min() >= 0 and self.of_input.all()):
            raise ModelError("one of its int8 scales is negative or not finite, or that of its input is 0")

    def operands(self, x: Tensor, weight: np.ndarray) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The codes of the input and of the filters, and what each filter's sums are worth."""
        scales = self.of_filters.repeat(len(weight) // self.of_filters.size)
        if weight.dtype != np.int8:
            weight = np.nan_to_num(_CODE.evaluate([(weight.T * scales).T])).astype(np.int8)
        with np.errstate(all="ignore"):
            worth = np.where(scales == 0, 0, 1 / (scales * self.of_input))
        return x if x.dtype == DType.INT8 else _codes(self.step, x, self.of_input), weight, worth

    def result(self, y: Tensor) -> Tensor:
        return _codes(self.step, y, *self.of_result) if self.of_result else y


def stored_scales(layer: Layer) -> list[Stored]:
    if not (term := layer.integer(8, least=0)):
        return []
    count = layer.integer(0, least=1)
    if layer.kind == "ConvolutionDepthWise":
        if term % _CODES_OUT not in (1, 2):
            raise ModelError(f"id 8 (int8) is {term}; expected 1, 2, 101 or 102")
        count = layer.integer(7, 1, least=1) if term % _CODES_OUT == 1 else 1
    codes_out = term > _CODES_OUT and layer.kind != "InnerProduct"
    return [Stored(size, _TYPICAL_SCALE) for size in (count, 1, 1)[: 2 + codes_out]]


def quantize(step: Step) -> Tensor:
    return _codes(step, step.x, *step.arrays)


def dequantize(step: Step) -> Tensor:
    return _rescaled(step, *step.arrays)


def requantize(step: Step) -> Tensor:
    scale, out_scale, *bias = step.arrays
    return _codes(step, step.builder.map(fused_activation(step.layer, 3), _rescaled(step, scale, *bias)), out_scale)


def _codes(step: Step, x: Tensor, scale: np.ndarray) -> Tensor:
    """By way of unsigned bytes, which are what integer convolutions read."""
    unsigned = call("to_byte", _CODE.substitute([X * Y]) + SIGNED_ZERO)
    codes = step.builder.map(unsigned, x, _per_channel(step, x, scale), dtype=DType.UINT8)
    return step.builder.map(X - SIGNED_ZERO, codes, dtype=DType.INT8)


def _rescaled(step: Step, scale: np.ndarray, bias: np.ndarray | None = None) -> Tensor:
    y = step.builder.map(X * Y, step.x, _per_channel(step, step.x, scale))
    return y if bias is None else step.builder.map(X + Y, y, _per_channel(step, y, bias))


def _per_channel(step: Step, x: Tensor, values: np.ndarray) -> Tensor:
    if values.size not in (1, x.shape[1]):
        raise SpecError(f"it has {values.size} scales or biases; expected 1 or {x.shape[1]}")
    return step.builder.constant(values.reshape(-1, *[1] * (len(x.shape) - 2)))


def _stored(scale_ids: Sequence[int], bias_id: int | None, layer: Layer) -> list[Stored]:
    biases = 0 if bias_id is None else layer.integer(bias_id, least=0)
    return [*(Stored(layer.integer(key, 1, least=1), (0.5, 2)) for key in scale_ids), *[Stored(biases)] * bool(biases)]


KINDS = {
    "Quantize": Kind(quantize, stored=partial(_stored, [0], None)),
    "Dequantize": Kind(dequantize, stored=partial(_stored, [0], 1)),
    "Requantize": Kind(
        requantize, stored=partial(_stored, [0, 1], 2), check=partial(check_reading, partial(fused_activation, key=3))
    ),
}
