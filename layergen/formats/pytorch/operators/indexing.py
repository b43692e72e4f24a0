"""Operators that pick out, or replace, parts of a tensor."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.sizes import Condition, positive, typical
from layergen.errors import ModelError
from layergen.formats.onnx.operators.indexing import flat_positions
from layergen.formats.onnx.scope import Value
from layergen.formats.onnx.shape_arithmetic import numbers
from layergen.formats.pytorch.operators.arithmetic import where
from layergen.formats.pytorch.operators.shaping import concatenate, permute
from layergen.formats.pytorch.scope import AtenScope, Ints, constant, converts
from layergen.graph import Tensor
from layergen.ops import Cut, Shape, X, Y
from layergen.ops.reduce import normalize_axis

Indices = Sequence[Value | None]  # for each leading axis, as in x[:, rows, columns]


@converts("getitem")
def item(scope: AtenScope, results: Sequence[Value], position: int) -> Value:
    if position >= len(results):
        raise ModelError("only the operator's values are supported, not its indices or statistics")
    return results[position]


@converts("slice")
def slice_(scope: AtenScope, x: Value, axis: int, start: int | None, end: int | None, step: int = 1) -> Value:
    return scope.sliced(x, {normalize_axis(axis, x.shape): slice(start, end, step)})


@converts("narrow.default")
def narrow(scope: AtenScope, x: Value, axis: int, start: int, length: int) -> Value:
    start += x.shape[axis] * positive(-start)
    return slice_(scope, x, axis, start, start + length)


@converts("select")
def select(scope: AtenScope, x: Value, axis: int, position: int) -> Value:
    return scope.onnx("Gather", x, numbers(position, np.int64), axis=axis)


@converts("unbind")
def unbind(scope: AtenScope, x: Value, axis: int) -> list[Value]:
    return [select(scope, x, axis, position) for position in range(x.shape[axis])]


@converts("split", "split_with_sizes")
def split(scope: AtenScope, x: Value, sizes: int | Ints, axis: int) -> list[Value]:
    if not isinstance(sizes, Sequence):
        count = -(-x.shape[axis] // sizes)
        scope.require(Condition("the number of parts", count, "==", typical(count)))
        sizes = [sizes] * typical(count)
    ends = accumulate(sizes, initial=0)
    return [slice_(scope, x, axis, start, end) for start, end in pairwise(ends)]


@converts("chunk")
def chunk(scope: AtenScope, x: Value, count: int, axis: int) -> list[Value]:
    return split(scope, x, -(-x.shape[axis] // count), axis)


@converts("index_select")
def index_select(scope: AtenScope, x: Value, axis: int, positions: Value) -> Value:
    return scope.reshaped(scope.onnx("Gather", x, positions, axis=axis), scope.shape)


@converts("embedding")
def embedding(scope: AtenScope, table: Value, positions: Value, *for_training: object) -> Value:
    return index_select(scope, table, 0, positions)


@converts("unfold")
def unfold(scope: AtenScope, x: Value, axis: int, size: int, step: int) -> Value:
    axis = normalize_axis(axis, x.shape)
    count = (x.shape[axis] - size) // step + 1
    starts = scope.reshape(scope.counted(0, count, step, np.dtype(np.int64)), (count, 1))
    positions = scope.map(X + Y, starts, scope.count(0, size, DType.INT64), dtype=DType.INT64)
    order = [*range(axis + 1), *range(axis + 2, len(x.shape) + 1), axis + 1]
    return permute(scope, scope.onnx("Gather", x, positions, axis=axis), order)


@converts("gather")
def gather(scope: AtenScope, x: Value, axis: int, positions: Value, *, sparse_grad: bool) -> Value:
    if isinstance(positions, Tensor):
        return scope.onnx("GatherElements", x, positions, axis=axis)
    indices: list[Value] = list(np.indices(positions.shape, sparse=True))
    indices[axis] = positions
    return index(scope, x, indices)


@converts("index", "_unsafe_index")
def index(scope: AtenScope, x: Value, indices: Indices) -> Value:
    order, merged, axis, positions = _along_one_axis(scope, x.shape, indices)
    return scope.onnx("Gather", scope.reshaped(permute(scope, x, order), merged), positions, axis=axis)


@converts("index_put")
def index_put(scope: AtenScope, x: Value, indices: Indices, values: Value, adds: bool) -> Value:
    if adds:
        raise ModelError("accumulate is not supported")
    *whole, mask = indices
    if isinstance(mask, Tensor) and values.size == 1 and all(part is None for part in whole):
        aligned = scope.reshape(mask, mask.shape + (1,) * (len(x.shape) - len(whole) - len(mask.shape)))
        return where(scope, aligned, scope.reshaped(values, ()), x)
    order, merged, axis, positions = _along_one_axis(scope, x.shape, indices)
    before, after = merged[:axis], merged[axis + 1 :]
    values = scope.expanded(values, (*before, *positions.shape, *after))
    values = scope.reshaped(values, (*before, positions.size, *after))
    moved = permute(scope, x, order)
    result = _replaced(scope, scope.reshaped(moved, merged), axis, constant("an index", positions).ravel(), values)
    return permute(scope, scope.reshaped(result, moved.shape), np.argsort(order).tolist())


@converts("slice_scatter")
def slice_scatter(
    scope: AtenScope, x: Value, values: Value, axis: int, start: int | None, end: int | None, step: int
) -> Value:
    if step != 1 or not values.size:
        return _replaced(scope, x, axis, np.arange(x.shape[axis])[start:end:step], values)
    return _spliced(scope, x, axis, Cut.of(slice(start, end), x.shape[axis], scope.extents).start, values)


@converts("select_scatter")
def select_scatter(scope: AtenScope, x: Value, values: Value, axis: int, position: int) -> Value:
    return _spliced(
        scope, x, axis, position + x.shape[axis] * positive(-position), scope.onnx("Unsqueeze", values, [axis])
    )


def _spliced(scope: AtenScope, x: Value, axis: int, start: int, values: Value) -> Value:
    before, after = slice_(scope, x, axis, 0, start), slice_(scope, x, axis, start + values.shape[axis], None)
    return concatenate(scope, [before, values, after], axis)


def _replaced(scope: AtenScope, x: Value, axis: int, positions: np.ndarray, values: Value) -> Value:
    if not positions.size:
        return x
    if (np.diff(positions) == 1).all():
        return _spliced(scope, x, axis, int(positions[0]), values)
    sources = np.arange(x.shape[axis])
    sources[positions] = x.shape[axis] + np.arange(positions.size)
    return scope.onnx("Gather", concatenate(scope, [x, values], axis), sources, axis=axis)


def _along_one_axis(scope: AtenScope, shape: Shape, indices: Indices) -> tuple[list[int], Shape, int, Value]:
    """An order that brings the indexed axes together, the shape with them merged, that axis, and positions on it."""
    arrays: list[Value | None] = []
    for part in indices:
        is_mask = part is not None and (part.dtype == "bool" or (isinstance(part, Tensor) and part in scope.booleans))
        arrays += constant("a mask", part).nonzero() if part is not None and is_mask else [part]
    picked = {axis: array for axis, array in enumerate(arrays) if array is not None}
    others = [axis for axis in range(len(shape)) if axis not in picked]
    place = min(picked) if max(picked) - min(picked) < len(picked) else 0
    sizes = [shape[axis] for axis in picked]
    positions = flat_positions(scope, list(picked.values()), tuple(sizes))
    merged = [shape[axis] for axis in others]
    merged.insert(place, prod(sizes))
    return [*others[:place], *picked, *others[place:]], tuple(merged), place, positions
