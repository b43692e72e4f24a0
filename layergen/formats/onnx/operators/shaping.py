"""Operators that give elements a new shape or order."""

from math import prod
from typing import Literal

import numpy as np

from layergen import ops
from layergen.common.sizes import greater, is_open, lesser, settled, typical
from layergen.errors import SpecError
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.graph import Tensor, borders, composites
from layergen.ops.reduce import normalize_axis

BlockOrder = Literal["DCR", "CRD"]


@converts("Reshape")
def reshape(scope: Scope, x: Value, shape: Ints, /, *, allowzero: Flag = 0) -> Value:
    sizes = [
        x.shape[axis] if size == 0 and not allowzero and axis < len(x.shape) else size
        for axis, size in enumerate(shape)
    ]
    others = [size for size in scope.sized(sizes) if size != -1]
    if -1 in sizes and all(others):
        sizes[sizes.index(-1)] = scope.inferred(x.size, others)
    if typical(prod(sizes)) != typical(x.size) or min(map(typical, sizes), default=0) < 0:
        raise SpecError(f"cannot reshape {x.shape} to {shape}")
    return scope.reshaped(x, sizes)


@converts("Flatten")
def flatten(scope: Scope, x: Value, /, *, axis: int = 1) -> Value:
    axis = axis if axis == len(x.shape) else normalize_axis(axis, x.shape)
    return scope.reshaped(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(scope: Scope, x: Value, /, axes: Ints = ()) -> Value:
    chosen = {normalize_axis(axis, x.shape) for axis in axes}
    if any(typical(x.shape[axis]) != 1 for axis in chosen):
        raise SpecError(f"axes is {axes}; expected only axes of size 1 in shape {x.shape}")
    return scope.reshaped(x, scope.squeezed(x.shape, chosen or range(len(x.shape))))


@converts("Unsqueeze")
def unsqueeze(scope: Scope, x: Value, /, axes: Ints) -> Value:
    marks, sizes = np.expand_dims(np.empty((0,) * len(x.shape)), axes).shape, iter(x.shape)
    return scope.reshaped(x, [mark or next(sizes) for mark in marks])


@converts("Transpose")
def transpose(scope: Scope, x: Value, /, *, perm: Ints = ()) -> Value:
    order = perm or tuple(reversed(range(len(x.shape))))
    return scope.transpose(x, order) if isinstance(x, Tensor) else x.transpose(order)


@converts("Expand")
def expand(scope: Scope, x: Value, shape: Ints, /) -> Value:
    return scope.expanded(x, shape)


@converts("Tile")
def tile(scope: Scope, x: Value, repeats: Ints, /) -> Value:
    if len(repeats) != len(x.shape) or min(settled(repeats), default=0) < 0:
        raise SpecError(f"repeats is {repeats}; expected a count for each axis of shape {x.shape}")
    if isinstance(x, np.ndarray) and not is_open(*repeats):
        scope.reserve([size * count for size, count in zip(x.shape, repeats)])
        return np.tile(x, repeats)
    x = scope.table(x)
    for axis, count in enumerate(scope.sized(repeats)):
        if count != 1:
            before, (size, *after) = x.shape[:axis], x.shape[axis:]
            copies = scope.map(ops.X, scope.reshape(x, (*before, 1, size, *after)), shape=(count, size, *after))
            x = scope.reshape(copies, (*before, count * size, *after))
    return x


@converts("Concat")
def concat(scope: Scope, /, *parts: Value, axis: int) -> Value:
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) < len(parts):
        return scope.concat([scope.integers(part) for part in parts if part.size], axis)
    scope.reserve([sum(array.size for array in arrays)])
    return np.concatenate([array for array in arrays if array.size] or arrays, axis)


@converts("Pad")
def pad(
    scope: Scope,
    x: Tensor,
    /,
    pads: Ints,
    value: float = 0.0,
    axes: Ints = (),
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    padded = [normalize_axis(axis, x.shape) for axis in axes or range(len(x.shape))]
    if len(pads) != 2 * len(padded):
        raise SpecError(f"pads is {pads}; expected {2 * len(padded)} numbers for shape {x.shape}")
    widths = dict(zip(padded, zip(pads, pads[len(padded) :])))
    cuts = {
        axis: ops.Cut(greater(-a, 0), x.shape[axis] + lesser(a, 0) + lesser(b, 0)) for axis, (a, b) in widths.items()
    }
    x = scope.cut(x, cuts)
    grown = [[greater(width, 0) for width in widths.get(axis, (0, 0))] for axis in range(len(x.shape))]
    if mode == "constant":
        return scope.pad(x, grown, value)
    return borders.pad(scope, x, grown, mode)


@converts("DepthToSpace")
def depth_to_space(scope: Scope, x: Tensor, /, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    return composites.depth_to_space(scope, x, (blocksize, blocksize), channels_first=mode == "CRD")


@converts("SpaceToDepth")
def space_to_depth(scope: Scope, x: Tensor, /, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    return composites.space_to_depth(scope, x, blocksize, channels_first=mode == "CRD")
