"""Convolution and pooling, over one or two spatial axes. A sequence is treated as an image of one row."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from layergen import ops
from layergen.common.sizes import greater, lesser
from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.graph import Tensor, composites
from layergen.ops import Axis, Window

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]

NUMBERS_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 1, "pads": 2}


def _window_faults(node: Node, stored: list[Any], computed: bool) -> Iterator[str]:
    weight = stored[1] if len(stored) > 1 else None
    if isinstance(weight, np.ndarray):
        yield from _geometry_faults(node, weight.shape[2:])
    elif "kernel_shape" in node.attributes:
        yield from _geometry_faults(node, _numbers(node, "kernel_shape"))
    if any(node.outputs[1:]) and node.attributes.get("storage_order"):
        yield "storage_order is 1; indices are only given in row-major order"
    if any(node.outputs[1:]) and len(_numbers(node, "kernel_shape")) == 1:
        yield "indices are only given over 2 spatial axes"


def _numbers(node: Node, name: str) -> Ints:
    return tuple(np.ravel(node.attributes.get(name, ())).tolist())


def _geometry_faults(node: Node, kernel: Ints) -> Iterator[str]:
    if len(kernel) not in (1, 2):
        yield f"kernel_shape is {kernel}; expected 1 or 2 spatial axes"
        return
    for name, count in NUMBERS_PER_AXIS.items():
        given, least = _numbers(node, name), 0 if "pad" in name else 1
        if given and (len(given) != count * len(kernel) or min(given) < least):
            yield f"{name} is {given}; expected {count * len(kernel)} numbers of at least {least}"
        elif name == "kernel_shape" and given and given != kernel:
            yield f"kernel_shape is {given}; expected the weight's, {kernel}"
    if node.attributes.get("auto_pad") not in (None, "", "NOTSET") and any(_numbers(node, "pads")):
        yield f"pads is {_numbers(node, 'pads')}; expected none with auto_pad {node.attributes['auto_pad']!r}"


def _placed(
    scope: Scope, x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad
) -> tuple[Tensor, Window]:
    """`x` as an image, and the window over it."""
    if faults := list(_geometry_faults(scope.node, kernel)):
        raise ModelError("; ".join(faults))
    rank = len(kernel)
    if len(x.shape) != 2 + rank:
        raise SpecError(f"the input's shape is {x.shape}; expected {2 + rank} axes for kernel_shape {kernel}")
    ones, pads = (1,) * rank, pads or (0,) * 2 * rank
    axes = [Axis(), *map(Axis, kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:])]
    image, window = scope.reshape(x, _planar(x.shape)), Window(*axes[-2:])
    return image, window.same(image.shape, lower=auto_pad == "SAME_LOWER") if auto_pad.startswith("SAME") else window


def _rounded(window: Window, image: Tensor, auto_pad: AutoPad, ceil_mode: int) -> Window:
    return window.rounded_up(image.shape) if ceil_mode and not auto_pad.startswith("SAME") else window


def _planar(shape: Ints) -> Ints:
    return shape if len(shape) == 4 else (*shape[:2], 1, *shape[2:])


def _with_rank_of(scope: Scope, x: Tensor, image: Tensor) -> Tensor:
    return image if len(x.shape) == 4 else scope.reshape(image, (*image.shape[:2], image.shape[3]))


@converts("Conv", check=_window_faults)
def conv(
    scope: Scope,
    x: Tensor,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    image, window = _placed(scope, x, weight.shape[2:], strides, dilations, pads, auto_pad)
    filters = np.ascontiguousarray(weight).reshape(_planar(weight.shape))
    return _with_rank_of(scope, x, scope.conv(image, filters, bias, window, group))


@converts("ConvTranspose", check=_window_faults)
def conv_transpose(
    scope: Scope,
    x: Tensor,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    image, window = _placed(scope, x, weight.shape[2:], strides, dilations, pads, auto_pad)
    if len(output_shape) not in (0, weight.ndim - 2, weight.ndim):
        raise ModelError(f"output_shape is {output_shape}; expected {weight.ndim - 2} numbers")
    wanted = (1, *output_shape[2 - weight.ndim :])[-2:] if output_shape else (None, None)
    crop = [
        _crop(axis, size, extra, outputs, auto_pad)
        for axis, size, extra, outputs in zip(window, image.shape[2:], (0, 0, *output_padding)[-2:], wanted)
    ]
    filters = weight.reshape(_planar(weight.shape))
    return _with_rank_of(scope, x, composites.conv_transpose(scope, image, filters, bias, window, crop, group))


def _crop(axis: Axis, size: int, extra: int, outputs: int | None, auto_pad: AutoPad) -> tuple[int, int]:
    """What a transposed convolution cuts from each side of its full result. `extra` is the output padding."""
    if outputs is None and not auto_pad.startswith("SAME"):
        return axis.before, axis.after - extra
    full = axis.stride * (size - 1) + axis.extent
    if outputs is None:
        outputs = lesser(size * axis.stride, full + extra)
    total = greater(0, full + extra - outputs)
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, full - before - outputs


@converts("MaxPool", outputs=2, check=_window_faults)
def max_pool(
    scope: Scope,
    x: Tensor,
    /,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Flag = 0,
    strides: Ints = (),
) -> tuple[Tensor, ...]:
    image, window = _placed(scope, x, kernel_shape, strides, dilations, pads, auto_pad)
    indices = any(scope.node.outputs[1:])
    results = scope.add(ops.MaxPool(_rounded(window, image, auto_pad, ceil_mode), indices=indices), image)
    return tuple(_with_rank_of(scope, x, result) for result in results)


@converts("AveragePool", check=_window_faults)
def average_pool(
    scope: Scope,
    x: Tensor,
    /,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    image, window = _placed(scope, x, kernel_shape, strides, dilations, pads, auto_pad)
    counted = (window if count_include_pad else Window()).margins
    pool = ops.AvgPool(_rounded(window, image, auto_pad, ceil_mode), counted)
    return _with_rank_of(scope, x, scope.apply(pool, image))
