"""Convolution, pooling and resizing. Each works on the last axes, with or without a batch axis."""

from typing import Any

import numpy as np

from layergen.common.reals import POSITION, real
from layergen.common.sizes import differs, greater, is_open, positive
from layergen.formats.onnx.scope import Value
from layergen.formats.pytorch.scope import AtenScope, Ints, constant, converts
from layergen.graph import composites
from layergen.ops import Axis, Sampling, Taps, X, resizing

# For each name, its number of spatial axes.
RANKS = {
    spelling.format(rank): rank
    for rank in (1, 2, 3)
    for spelling in ("avg_pool{}d", "adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d")
}
MAX_POOLS = {f"max_pool{rank}d{suffix}": rank for rank in (1, 2) for suffix in ("", "_with_indices")}
UPSAMPLINGS = {
    **{f"upsample_nearest{rank}d.vec": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d.vec": "nearest-exact" for rank in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec"], "linear"),
    "upsample_bicubic2d.vec": "cubic",
    **{f"_upsample_bi{mode}2d_aa.vec": mode for mode in ("linear", "cubic")},
}


def _each(numbers: Ints, rank: int) -> tuple[int, ...]:
    """One number stands for every axis."""
    return tuple(numbers) * (rank if len(numbers) == 1 else 1)


def _on_batch(scope: AtenScope, operator: str, rank: int, x: Value, *weights: Value | None, **attributes: Any) -> Value:
    if len(x.shape) != rank + 1:
        return scope.onnx(operator, x, *weights, **attributes)
    result = scope.onnx(operator, scope.reshaped(x, (1, *x.shape)), *weights, **attributes)
    return scope.reshaped(result, result.shape[1:])


@converts("convolution", "_convolution")
def convolution(
    scope: AtenScope,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *for_cudnn: bool,
) -> Value:
    rank = constant("its weight", weight).ndim - 2
    window: dict[str, Any] = {"strides": _each(stride, rank), "dilations": _each(dilation, rank), "group": groups}
    if isinstance(padding, str):
        window["auto_pad"] = "SAME_UPPER" if padding == "same" else "VALID"
    else:
        window["pads"] = _each(padding, rank) * 2
    if transposed:
        window["output_padding"] = _each(output_padding, rank)
    return _on_batch(scope, "ConvTranspose" if transposed else "Conv", rank, x, weight, bias, **window)


@converts("conv1d", "conv2d")
def conv(
    scope: AtenScope, x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints | str, *rest: Any
) -> Value:
    dilation, groups = rest
    return convolution(scope, x, weight, bias, stride, padding, dilation, False, (), groups)


@converts("conv_transpose1d", "conv_transpose2d")
def conv_transpose(
    scope: AtenScope, x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, *rest: Any
) -> Value:
    output_padding, groups, dilation = rest
    return convolution(scope, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _pool(scope: AtenScope, operator: str, rank: int, x: Value, *window: Ints, **attributes: Any) -> Value:
    kernel, stride, padding = (_each(numbers, rank) for numbers in window)
    attributes |= {"kernel_shape": kernel, "strides": stride or kernel, "pads": padding * 2}
    return _on_batch(scope, operator, rank, x, **attributes)


@converts(*MAX_POOLS)
def max_pool(
    scope: AtenScope, x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Value | list[Value]:
    rank = MAX_POOLS[scope.operator]
    options = {"dilations": _each(dilation, rank), "ceil_mode": ceil_mode}
    result = _pool(scope, "MaxPool", rank, x, kernel, stride, padding, **options)
    return [result] if scope.operator.endswith("indices") else result


@converts("avg_pool1d", "avg_pool2d", "avg_pool3d")
def average_pool(
    scope: AtenScope,
    x: Value,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Value:
    rank = RANKS[scope.operator]
    if rank < 3 and divisor is None:
        options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
        return _pool(scope, "AveragePool", rank, x, kernel, stride, padding, **options)
    tables = []
    for axis, *window in zip(_spatial(x, rank), *(_each(part, rank) for part in (kernel, stride or kernel, padding))):
        (taps, step, margin), size = window, x.shape[axis]
        side = Axis(taps, step, before=margin, after=margin)
        outputs = (side.rounded_up(size) if ceil_mode else side).output_size(size)
        cells = resizing.positions(outputs, taps)[:, None] * step - margin + np.arange(taps)
        inside = (cells >= 0) & (cells < size)
        counted = cells < size + margin if count_include_pad else inside
        tables.append(Taps.of(axis, cells, inside / (1 if divisor else counted.sum(1, keepdims=True))))
    return scope.compute(X / divisor if divisor else X, scope.resample(scope.tensor(x), tables))


@converts(*(name for name in RANKS if "adaptive" in name))
def adaptive_pool(scope: AtenScope, x: Value, outputs: Ints) -> Value | list[Value]:
    rank, kind = RANKS[scope.operator], "max" if "max" in scope.operator else "mean"
    result = image = scope.tensor(x)
    sides = [(axis, x.shape[axis], count) for axis, count in zip(_spatial(x, rank), _each(outputs, rank))]
    if all(count in (1, size) for _, size, count in sides):
        result = scope.reduce(kind, image, [axis for axis, _, count in sides if count == 1])
    elif rank < 3 and not any(size % count or is_open(size // count) for _, size, count in sides):
        kernel = [size // count for _, size, count in sides]
        result = scope.tensor(_pool(scope, "MaxPool" if kind == "max" else "AveragePool", rank, x, kernel, (), [0]))
    elif kind == "mean":
        result = scope.resample(image, [Sampling("average", *side) for side in sides])
    else:
        result = composites.adaptive_maximum(scope, image, {axis: count for axis, _, count in sides})
    return [result] if kind == "max" else result


@converts(*UPSAMPLINGS)
def upsample(scope: AtenScope, x: Value, sizes: Ints | None, *options: Any) -> Value:
    """Coordinates are float32, as in PyTorch: that decides which pixel is nearest at a tie."""
    mode, factors = UPSAMPLINGS[scope.operator], options[-1]
    align_corners = len(options) > 1 and options[0]
    tables = []
    for axis in range(2, len(x.shape)):
        size, outputs = x.shape[axis], scope.shape[axis]
        index, sizes_of_axis, kept = real(POSITION, True), (axis, size, outputs), 1 - differs(outputs, size)
        step = real(1 / real(factors[axis - 2]), True) if factors else real(size, True) / outputs
        if mode == "nearest" and len(x.shape) == 4:  # PyTorch's kernel for small images disregards the factor here
            simple = (kept + 1 - differs(outputs, 2 * size)) * positive(129 - sum(scope.shape[2:]))
            step = step.unless(simple, real(size) / outputs)
        if mode.startswith("nearest"):
            tables.append(
                Sampling("nearest", *sizes_of_axis, ((index if mode == "nearest" else index + 0.5) * step).floor())
            )
        elif "_aa" in scope.operator and kept != 1:
            if align_corners:
                step = real(real(size - 1) / greater(outputs - 1, 1) * positive(outputs - 1), True)
            centre, stretch = ((index + 0.5) * step - 0.5).unless(kept, index), real(step).at_least(1).unless(kept, 1)
            tables.append(
                Sampling("filtered", *sizes_of_axis, centre, -0.5 if mode == "cubic" else None, stretch, True)
            )
        elif "_aa" not in scope.operator:
            aligned = index * (real(size - 1, True) / greater(outputs - 1, 1))
            centre = aligned if align_corners else (index + 0.5) * step - 0.5
            if mode == "cubic":
                tables.append(Sampling("filtered", *sizes_of_axis, centre, resizing.USUAL_CUBIC))
            elif kept != 1:
                tables.append(Sampling("linear", *sizes_of_axis, centre.unless(kept, index)))
    return scope.resample(scope.tensor(x), tables)


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def sample(scope: AtenScope, x: Value, grid: Value, mode: int, outside: int, align_corners: bool) -> Value:
    named = {"mode": ("linear", "nearest", "cubic")[mode], "padding_mode": ("zeros", "border", "reflection")[outside]}
    return scope.onnx("GridSample", x, grid, align_corners=int(align_corners), **named)


def _spatial(x: Value, rank: int) -> range:
    return range(len(x.shape) - rank, len(x.shape))
