"""Operators that pick out, or replace, parts of a tensor."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Literal

import numpy as np

from layergen import ops
from layergen.common.limits import MAX_NODES
from layergen.common.sizes import greater, is_open, settled, typical
from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.blocks import NO_BLOCK, Ranges, listed_block
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, Ints, converts
from layergen.graph import Tensor
from layergen.ops import X, Y, Z, call, resizing
from layergen.ops.reduce import normalize_axis


@converts("Slice")
def slice_(scope: Scope, x: Value, /, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Value:
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ModelError(f"starts {starts}, ends {ends}, axes {axes} and steps {steps} do not make a slice")
    cuts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps):
        axis = normalize_axis(axis, x.shape)
        inside = (
            start if step > 0 else greater(start, -x.shape[axis])
        )  # unlike Python, ONNX keeps a backward start there
        cuts[axis] = slice(inside, end, step)
    return scope.sliced(x, cuts)


@converts("Split", outputs=None)
def split(
    scope: Scope, x: Value, /, split: Ints = (), *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Value, ...]:
    axis, count = normalize_axis(axis, x.shape), len(scope.node.outputs)
    share = -(-x.shape[axis] // count)
    sizes = split or (*[share] * (count - 1), x.shape[axis] - share * (count - 1))
    if len(sizes) != count or num_outputs not in (None, count):
        raise ModelError(f"it has {count} outputs, which disagrees with split or num_outputs")
    return tuple(_pieces(scope, x, axis, sizes))


@converts("SplitToSequence")
def split_to_sequence(
    scope: Scope, x: Value, split: np.ndarray | None = None, /, *, axis: int = 0, keepdims: Flag = 1
) -> list[Value]:
    axis = normalize_axis(axis, x.shape)
    if split is not None and split.ndim:
        return _pieces(scope, x, axis, tuple(map(int, split.flat[: MAX_NODES + 1])))
    share = 1 if split is None else int(split)
    starts = range(0, x.shape[axis], share)[: MAX_NODES + 1]
    pieces = _pieces(scope, x, axis, tuple(min(share, x.shape[axis] - start) for start in starts))
    if split is None and not keepdims:
        return [scope.reshaped(piece, x.shape[:axis] + x.shape[axis + 1 :]) for piece in pieces]
    return pieces


@converts("SequenceAt")
def sequence_at(scope: Scope, sequence: list[Value] | Tensor, position: int, /) -> Value:
    if not isinstance(sequence, list):
        raise ModelError("its input is not a sequence")
    return sequence[position]


def _pieces(scope: Scope, x: Value, axis: int, sizes: Ints) -> list[Value]:
    adds_up = scope.agree([x.shape[axis]], [sum(sizes)])
    if not adds_up or min(settled(sizes), default=0) < 0 or len(sizes) > MAX_NODES:
        raise SpecError(f"cannot split axis {axis} of shape {x.shape} into {len(sizes)} parts of sizes {sizes[:8]}")
    starts = accumulate(sizes, initial=0)
    return [
        scope.cut(x, {axis: ops.Cut(start, size)})
        if isinstance(x, Tensor) and typical(size)
        else scope.sliced(x, {axis: slice(start, start + size)})
        for start, size in zip(starts, sizes)
    ]


@converts("Gather")
def gather(scope: Scope, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    axis = normalize_axis(axis, x.shape)
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if isinstance(indices, Tensor):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        spread = (1,) * (len(indices.shape) - 1)  # their axes stay apart, so that a batch among them can be followed
        table = scope.reshape(scope.table(x), (*before, *spread, size, *after))
        positions = scope.reshape(indices, (1,) * len(before) + (indices.shape or (1,)) + (1,) * len(after))
        return scope.reshape(scope.apply(ops.Gather(axis + len(spread)), table, positions), shape)
    _check_indices(scope, indices, x.shape, axis)
    if isinstance(x, np.ndarray):
        scope.reserve(shape)
        return np.take(x, indices, axis)
    picked = indices.ravel()[resizing.positions(indices.size)]
    picked = picked if is_open(size) else picked % size
    first, step = int(picked[0]), int(picked[1] - picked[0]) if len(picked) > 1 else 1
    if step > 0 and (np.diff(picked) == step).all() and (first < 0) == (picked[-1] < 0):
        return scope.reshape(scope.cut(x, {axis: ops.Cut(first + size * (first < 0), len(picked), step)}), shape)
    if is_open(size):
        return gather(scope, x, scope.integers(indices), axis=axis)
    return scope.reshape(scope.resample(x, [resizing.nearest(axis, size, picked)]), shape)


@converts("GatherElements")
def gather_elements(scope: Scope, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    axis = normalize_axis(axis, x.shape)
    cuts = {other: slice(size) for other, size in enumerate(indices.shape) if other != axis}
    if len(indices.shape) != len(x.shape) or not all(
        scope.at_least(f"the size of axis {other}", x.shape[other], cut.stop) for other, cut in cuts.items()
    ):
        raise SpecError(f"indices of shape {indices.shape} do not fit shape {x.shape}")
    x = scope.sliced(x, cuts)
    if isinstance(indices, np.ndarray):
        _check_indices(scope, indices, x.shape, axis)
        if isinstance(x, np.ndarray):
            scope.reserve(indices.shape)
            return np.take_along_axis(x, indices, axis)
    return scope.apply(ops.Gather(axis), scope.table(x), scope.tensor(indices))


@converts("GatherND")
def gather_nd(scope: Scope, x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    batch, end = x.shape[:batch_dims], batch_dims + prod(indices.shape[-1:])
    if (
        not 0 <= batch_dims < min(end, len(indices.shape))
        or end > len(x.shape)
        or not scope.agree(indices.shape[:batch_dims], batch)
    ):
        raise SpecError(f"indices of shape {indices.shape} do not fit shape {x.shape}, with batch_dims {batch_dims}")
    parts = [scope.sliced(indices, {len(indices.shape) - 1: slice(at, at + 1)}) for at in range(end - batch_dims)]
    rows, width = prod(indices.shape[batch_dims:-1]), prod(x.shape[end:])
    positions = scope.reshaped(flat_positions(scope, parts, x.shape[batch_dims:end]), (*batch, rows, 1))
    table = scope.reshaped(x, (*batch, prod(x.shape[batch_dims:end]), width))
    picked: Value
    if isinstance(table, np.ndarray) and isinstance(positions, np.ndarray):
        scope.reserve((*batch, rows, width))
        picked = np.take_along_axis(table, positions, batch_dims)
    else:
        picked = scope.apply(ops.Gather(batch_dims), scope.table(table), scope.tensor(positions))
    return scope.reshaped(picked, indices.shape[:-1] + x.shape[end:])


def flat_positions(scope: Scope, coordinates: Sequence[Value], sizes: Ints) -> Value:
    """Positions among merged axes of these sizes. A computed one is NaN if it lies outside any of them."""
    total: Value = np.zeros((), np.int64)
    for axis, (part, size) in enumerate(zip(coordinates, sizes)):
        if isinstance(part, np.ndarray):
            _check_indices(scope, part, sizes, axis)
        if isinstance(part, np.ndarray) and not is_open(size):
            total = scope.formula(X * size + Y, total, part.astype(np.int64) % size)
            continue
        length = scope.reshape(scope.number(size), ())
        from_end = call("if_greater", -Y, X, np.nan, X + Y)
        inside = call("if_greater", 0, X, from_end, call("if_greater", Y, X, X, np.nan))
        total = scope.formula(X * Z + Y, total, scope.map(inside, scope.tensor(part), length), length)
    return total


def _check_indices(scope: Scope, indices: np.ndarray, shape: Ints, axis: int) -> None:
    needed = max(-int(indices.min(initial=0)), int(indices.max(initial=0)) + 1)
    if indices.dtype.kind != "i" or not scope.at_least(f"the size of axis {axis}", shape[axis], needed):
        raise SpecError(f"indices are not all integers within axis {axis} of shape {shape}")


@converts("ScatterND")
def scatter(
    scope: Scope, x: Value, indices: np.ndarray | Ranges, updates: Value, /, *, reduction: Literal["none"] = "none"
) -> Value:
    """What exporters make of `x[..., a:b] = updates`."""
    depth = indices.shape[-1]
    whole = isinstance(indices, Ranges) or indices.dtype.kind == "i"
    if not whole or depth > len(x.shape) or not scope.agree(updates.shape, indices.shape[:-1] + x.shape[depth:]):
        raise SpecError(f"indices of shape {indices.shape} and updates {updates.shape} do not fit shape {x.shape}")
    if isinstance(indices, np.ndarray):
        scope.reserve(indices.shape)
        if isinstance(x, np.ndarray) and isinstance(updates, np.ndarray):
            result = np.empty(scope.reserve(x.shape), x.dtype)
            result[...] = x
            result[tuple(indices.reshape(-1, depth).T)] = updates.reshape(-1, *x.shape[depth:])
            return result
    box = indices.cuts if isinstance(indices, Ranges) else listed_block(indices, x.shape)
    margins = [margin for cut, size in zip(box, x.shape) for margin in (cut.start, size - 1 - cut.last)]
    if not all(scope.at_least("a margin around the updates", margin, 0) for margin in margins):
        raise ModelError(NO_BLOCK)
    block = scope.reshape(scope.tensor(updates), [*(cut.length for cut in box), *x.shape[depth:]])
    for axis in reversed(range(depth)):
        outer = {earlier: slice(cut.start, cut.last + 1) for earlier, cut in enumerate(box[:axis])}
        before = scope.sliced(x, {**outer, axis: slice(box[axis].start)})
        after = scope.sliced(x, {**outer, axis: slice(box[axis].last + 1, None)})
        block = scope.concat([scope.tensor(part) for part in (before, block, after) if part.size], axis)
    return block


@converts("Trilu")
def triangle(scope: Scope, x: Value, k: int = 0, /, *, upper: Flag = 1) -> Value:
    if isinstance(x, np.ndarray) and not is_open(k):
        scope.reserve(x.shape)
        return np.triu(x, k) if upper else np.tril(x, k)
    rows, columns = x.shape[-2:]
    diagonal = scope.reshape(scope.count(k, rows), (rows, 1))
    outside = (Z, Y) if upper else (Y, Z)
    return scope.map(call("if_greater", *outside, 0, X), scope.table(x), scope.count(0, columns), diagonal)
