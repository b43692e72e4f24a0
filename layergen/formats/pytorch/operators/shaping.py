"""Operators that make tensors, or give elements a new shape or order."""

from math import prod

import numpy as np

from layergen.common.reals import real, varies
from layergen.common.sizes import greater
from layergen.formats.onnx.scope import Value
from layergen.formats.pytorch.operators.arithmetic import cast
from layergen.formats.pytorch.scope import AtenScope, Ints, Operand, as_value, converts
from layergen.ops.reduce import normalize_axis

FILLS = {
    spelling.format(name): value
    for name, value in {"zeros": 0, "ones": 1, "empty": 0}.items()
    for spelling in ("{}", "{}_like", "new_{}")
}
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts(*FILLS)
def blank(scope: AtenScope, *template: object) -> Value:
    return filled(scope, FILLS[scope.operator])


@converts("full", "full_like", "new_full", "scalar_tensor", "fill")
def filled(scope: AtenScope, *arguments: Operand) -> Value:
    return scope.expanded(cast(scope, as_value(arguments[-1])), scope.shape)


@converts("copy")
def copy(scope: AtenScope, x: Value, source: Value, non_blocking: bool) -> Value:
    return filled(scope, source)


@converts("arange")
def arange(scope: AtenScope, *bounds: float) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if varies(start, step, *scope.shape):
        return scope.counted(start, scope.shape[0], step, scope.dtype)
    return start + np.arange(*scope.reserve(scope.shape)) * step


@converts("linspace.default")
def linspace(scope: AtenScope, start: float, end: float, count: int) -> Value:
    if varies(start, end, count):
        return scope.counted(start, count, (real(end) - start) / greater(count - 1, 1), scope.dtype)
    scope.reserve([count])
    return np.linspace(start, end, count)


@converts("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "positive", "resolve_conj", "resolve_neg")
def identity(scope: AtenScope, x: Value) -> Value:
    return x


@converts("view.default", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "unsqueeze")
def reshape(scope: AtenScope, x: Value, *how: object) -> Value:
    return scope.reshaped(x, scope.shape)


@converts("squeeze")
def squeeze(scope: AtenScope, x: Value, axes: int | Ints | None = None) -> Value:
    rank = len(x.shape)
    chosen = range(rank) if axes is None or not rank else np.ravel(axes) % rank
    return scope.reshaped(x, scope.squeezed(x.shape, list(map(int, chosen))))


@converts("expand", "expand_as", "broadcast_to")
def expand(scope: AtenScope, x: Value, like: object, *, implicit: bool = False) -> Value:
    return scope.expanded(x, scope.shape)


@converts("permute")
def permute(scope: AtenScope, x: Value, order: Ints) -> Value:
    return scope.onnx("Transpose", x, perm=[normalize_axis(axis, x.shape) for axis in order])


@converts("transpose", "t")
def transpose(scope: AtenScope, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(scope, x, order)


@converts("repeat")
def repeat(scope: AtenScope, x: Value, counts: Ints) -> Value:
    return scope.onnx("Tile", scope.reshaped(x, (1,) * (len(counts) - len(x.shape)) + x.shape), counts)


@converts("cat", "concat", "concatenate")
def concatenate(scope: AtenScope, parts: list[Value], axis: int) -> Value:
    return scope.onnx("Concat", *parts, axis=axis)


@converts("stack")
def stack(scope: AtenScope, parts: list[Value], axis: int) -> Value:
    return concatenate(scope, [scope.onnx("Unsqueeze", part, [axis]) for part in parts], axis)


@converts("flip")
def flip(scope: AtenScope, x: Value, axes: Ints) -> Value:
    return scope.sliced(x, {normalize_axis(axis, x.shape): slice(None, None, -1) for axis in axes})


@converts("roll")
def roll(scope: AtenScope, x: Value, shifts: Ints, axes: Ints) -> Value:
    if not axes:
        return reshape(scope, roll(scope, scope.reshaped(x, [x.size]), shifts, [0]))
    for shift, axis in zip(shifts, axes):
        axis = normalize_axis(axis, x.shape)
        cut = -shift % x.shape[axis]
        x = concatenate(scope, [scope.sliced(x, {axis: part}) for part in (slice(cut, None), slice(cut))], axis)
    return x


@converts("pad")
def pad(scope: AtenScope, x: Value, widths: Ints, mode: str, value: float | None) -> Value:
    """`widths` starts with the last axis."""
    axes = [-1 - index for index in range(len(widths) // 2)]
    pads = [*widths[::2], *widths[1::2]]
    return scope.onnx("Pad", scope.tensor(x), pads, value or 0, axes, mode=PAD_MODES[mode])


@converts("constant_pad_nd")
def constant_pad(scope: AtenScope, x: Value, widths: Ints, value: float) -> Value:
    return pad(scope, x, widths, "constant", value)


@converts("pixel_shuffle", "pixel_unshuffle")
def pixel_shuffle(scope: AtenScope, x: Value, factor: int) -> Value:
    images = scope.reshaped(x, (prod(x.shape[:-3]), *x.shape[-3:]))
    operator = "DepthToSpace" if scope.operator == "pixel_shuffle" else "SpaceToDepth"
    return reshape(scope, scope.onnx(operator, images, blocksize=factor, mode="CRD"))
