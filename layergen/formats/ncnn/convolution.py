"""Convolution, Deconvolution, their DepthWise forms, and InnerProduct."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.ncnn import int8
from layergen.formats.ncnn.activations import fused_activation
from layergen.formats.ncnn.kind import Kind, Step, Stored, check_reading, stored_weights
from layergen.formats.ncnn.param import Layer
from layergen.graph import Builder, Tensor, composites, quantized
from layergen.ops import Axis, Window

SAME_UPPER, SAME_LOWER = -233, -234


def convolution(step: Step) -> Tensor:
    layer, groups = step.layer, _groups(step.layer)
    weight, bias = _filters(step)
    if len(step.x.shape) == 2 and weight.shape[2:] == (1, 1) and groups == 1:
        return _weighted(step, step.x, weight[:, :, 0, 0], bias, partial(composites.linear, step.builder))
    x, pads, bare = step.ranked(3), _pads(layer), _window(layer)
    window = bare.same(x.shape, lower=pads[0][0] == SAME_LOWER) if pads[0][0] < 0 else bare.with_margins(pads)
    fill = layer.number(18)
    fill = float(np.clip(np.trunc(fill), -128, 127)) if layer.integer(8) else fill  # a code, whatever the scale
    return _weighted(step, x, weight, bias, partial(step.builder.conv, window=window, groups=groups, pad_value=fill))


def deconvolution(step: Step) -> Tensor:
    layer, groups, x = step.layer, _groups(step.layer), step.ranked(3)
    weight, bias = _filters(step)
    by_group = weight.reshape(groups, -1, *weight.shape[1:])
    weight = by_group.swapaxes(1, 2).reshape(-1, by_group.shape[1], *weight.shape[2:])
    window, extra = _window(layer), layer.pair(18, 19, least=0)
    canvas = [(size - 1) * axis.stride + axis.extent + more for size, axis, more in zip(x.shape[2:], window, extra)]
    crop = [(before, after - more) for (before, after), more in zip(_trim(step.builder, layer, canvas), extra)]
    return _activated(step, composites.conv_transpose(step.builder, x, weight, bias, window, crop, groups))


def inner_product(step: Step) -> Tensor:
    x, weight = step.x, step.arrays[0].reshape(step.layer.integer(0), -1)
    if x.shape[2:] != weight.shape[1:]:
        x = step.reshape(x, (prod(x.shape[1:]),))
    if x.shape[-1] != weight.shape[1]:
        raise SpecError(f"the input's shape is {step.x.shape}; expected {weight.shape[1]} values for each item")
    bias = step.arrays[1] if step.layer.integer(1) else None
    return _weighted(step, x, weight, bias, partial(composites.linear, step.builder))


def _weighted(
    step: Step, x: Tensor, weight: np.ndarray, bias: np.ndarray | None, sums: Callable[..., Tensor]
) -> Tensor:
    """The activated `sums` of an input, weights and a bias. If id 8 is set, they are sums of int8 codes."""
    if not step.layer.integer(8):
        return _activated(step, sums(x, weight, bias))
    scales = int8.Scales(step)
    x, codes, worth = scales.operands(x, weight)
    y = sums(x, codes, None)
    return scales.result(
        _activated(step, quantized.rescale(step.builder, y, worth, bias, len(y.shape) - codes.ndim + 1))
    )


def _groups(layer: Layer) -> int:
    return layer.integer(7, 1, least=1) if layer.kind.endswith("DepthWise") else 1


def _window(layer: Layer) -> Window:
    return Window(*map(Axis, layer.pair(1, 11), layer.pair(3, 13, 1), layer.pair(2, 12, 1)))


def _pads(layer: Layer) -> list[tuple[int, int]]:
    """Top and bottom, then left and right."""
    top, left = layer.pair(4, 14)
    return [(top, layer.integer(16, top)), (left, layer.integer(15, left))]


def _trim(builder: Builder, layer: Layer, canvas: list[int]) -> list[tuple[int, int]]:
    """What a deconvolution cuts from each side of its canvas."""
    pads, wanted = _pads(layer), layer.pair(20, 21)
    if max(map(max, pads)) > 0:
        return pads
    if min(wanted) <= 0:
        return [(0, 0), (0, 0)]
    cuts = [size - kept for size, kept in zip(canvas, wanted)]
    if not all(builder.at_least("what is cut from the canvas", cut, 0) for cut in cuts) or pads[0][0] == 0:
        raise SpecError(f"cannot cut {tuple(canvas)} to {wanted}; expected a size no larger, and a pad of -233 or -234")
    return [(cut // 2, cut - cut // 2) if pads[0][0] == SAME_UPPER else (cut - cut // 2, cut // 2) for cut in cuts]


def _filters(step: Step) -> tuple[np.ndarray, np.ndarray | None]:
    layer = step.layer
    return step.arrays[0].reshape(layer.integer(0), -1, *layer.pair(1, 11)), step.arrays[1] if layer.integer(
        5
    ) else None


def _activated(step: Step, x: Tensor) -> Tensor:
    return step.builder.map(fused_activation(step.layer), x)


def _stored(layer: Layer, size_id: int, bias_id: int, taps: int = 1) -> list[Stored]:
    outputs, size = layer.integer(0, least=1), layer.integer(size_id, least=1)
    if size % (outputs * taps):
        raise ModelError(f"id {size_id} (the number of weights) is {size}; expected a multiple of {outputs * taps}")
    scales = [] if layer.kind.startswith("Deconvolution") else int8.stored_scales(layer)
    return [
        stored_weights(size, size // outputs, bool(scales)),
        *[Stored(outputs)] * bool(layer.integer(bias_id)),
        *scales,
    ]


def _stored_filters(layer: Layer) -> list[Stored]:
    return _stored(layer, 6, 5, prod(layer.pair(1, 11, least=1)))


def _check_filters(layer: Layer) -> Iterator[str]:
    yield from check_reading(fused_activation, layer)
    pads = {pad for pair in _pads(layer) for pad in pair}
    if min(pads) < 0 and pads not in ({SAME_UPPER}, {SAME_LOWER}):
        yield f"the pads are {_pads(layer)}; expected none negative, or all {SAME_UPPER}, or all {SAME_LOWER}"
    if layer.integer(0) % _groups(layer):
        yield f"id 7 (groups) is {_groups(layer)}; expected a divisor of {layer.integer(0)} outputs"


_FROM_BLOB = "weights from a blob"
_GEOMETRY = (2, 3, 4, 12, 13, 14, 15, 16)
_CONVOLUTION = Kind(
    convolution,
    stored=_stored_filters,
    refused={19: _FROM_BLOB},
    check=_check_filters,
    integers=_GEOMETRY,
    numbers=[18],
)
_DECONVOLUTION = Kind(
    deconvolution,
    stored=_stored_filters,
    refused={28: _FROM_BLOB},
    check=_check_filters,
    integers=(*_GEOMETRY, 18, 19, 20, 21),
)

KINDS = {
    "Convolution": _CONVOLUTION,
    "ConvolutionDepthWise": _CONVOLUTION,
    "Deconvolution": _DECONVOLUTION,
    "DeconvolutionDepthWise": _DECONVOLUTION,
    "InnerProduct": Kind(
        inner_product,
        stored=lambda layer: _stored(layer, 2, 1),
        check=partial(check_reading, fused_activation),
    ),
}
