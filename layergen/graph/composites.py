"""Layers that several formats share, written once in terms of the core operations."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.errors import SpecError
from layergen.graph.builder import Builder
from layergen.graph.core import Tensor
from layergen.graph.transposed import folded, folding_pays, phase_channels, split_axis
from layergen.ops import Shape, Window, X, Y, call, resizing
from layergen.ops.cells import Cell
from layergen.ops.recurrent import Stage


def linear(builder: Builder, x: Tensor, weight: np.ndarray, bias: np.ndarray | None) -> Tensor:
    """(..., K) times the transpose of a constant (O, K), as a 1x1 convolution."""
    rows = builder.reshape(x, (prod(x.shape[:-1]), x.shape[-1], 1, 1))
    product = builder.conv(rows, weight[:, :, None, None], bias, Window())
    return builder.reshape(product, (*x.shape[:-1], len(weight)))


def zeros(builder: Builder, shape: Shape) -> Tensor:
    return builder.map(ops.const(0), shape=shape)


def softmax(builder: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    powers = builder.map(call("exp", X - Y), x, builder.reduce("max", x, axes))
    return builder.map(X / Y, powers, builder.reduce("sum", powers, axes))


def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """As in NumPy."""
    if not a.shape or not b.shape or not builder.agree(a.shape[-1:], b.shape[-2:][:1]):
        raise SpecError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if b.data is not None and b.data.ndim == 2:
        return linear(builder, a, np.ascontiguousarray(b.data.T), None)
    columns = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    rank = max(len(a.shape), len(columns))
    left, right = (builder.reshape(x, (1,) * (rank - len(shape)) + shape) for x, shape in [(a, a.shape), (b, columns)])
    product = builder.apply(ops.MatMul(), left, right)
    return builder.reshape(product, product.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:])


def swapped(builder: Builder, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    """With two axes exchanged."""
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return builder.transpose(x, order)


def inverse_rms(builder: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return builder.map(1 / call("sqrt", X + epsilon), builder.reduce("mean", builder.map(X * X, x), axes))


def standardized(builder: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1 over `axes`, then the mean and the inverse of the deviation that it had."""
    mean = builder.reduce("mean", x, axes)
    centred = builder.map(X - Y, x, mean)
    inverse_deviation = inverse_rms(builder, centred, axes, epsilon)
    return builder.map(X * Y, centred, inverse_deviation), mean, inverse_deviation


class Attended(NamedTuple):
    """What attention computes, in order."""

    scores: Tensor
    capped: Tensor
    biased: Tensor
    weights: Tensor
    result: Tensor


def attention(
    builder: Builder, query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, cap: float = 0
) -> Attended:
    """Of (..., M, D), (..., N, D) and (..., N, W). A query whose `bias` is -inf throughout gives zeros."""
    scores = matmul(builder, builder.map(X * scale, query), swapped(builder, key))
    capped = builder.map(call("tanh", X / cap) * cap, scores) if cap > 0 else scores
    biased = builder.map(X + Y, capped, bias) if bias else capped
    weights = softmax(builder, biased, [-1])
    results = [weights, matmul(builder, weights, value)]
    if bias:
        peaks = builder.reduce("max", bias, [-1] if bias.shape else [])
        if peaks.data is None or np.isneginf(peaks.data).any():
            results = [builder.map(call("if_greater", -ops.FLT_MAX, Y, 0, X), x, peaks) for x in results]
    return Attended(scores, capped, biased, *results)


def split_heads(builder: Builder, x: Tensor, heads: int) -> Tensor:
    """(N, T, heads * D) as (N, heads, T, D)."""
    if len(x.shape) != 3 or heads < 1 or x.shape[2] % heads:
        raise SpecError(f"cannot split shape {x.shape} into {heads} heads")
    return swapped(builder, builder.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def join_heads(builder: Builder, x: Tensor) -> Tensor:
    batch, heads, length, depth = x.shape
    return builder.reshape(swapped(builder, x, 1, 2), (batch, length, heads * depth))


def recurrent(
    builder: Builder,
    x: Tensor,
    cell: Cell,
    first: Sequence[Tensor | None],
    *,
    backwards: bool = False,
    lengths: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Runs a cell along (N, T, inputs). Gives its outputs (N, T, H) and its last states, each (N, H) like the `first`.

    States that are not given start at zero. Past its entry in `lengths`, a sequence keeps its states and gives zeros.
    """
    if len(x.shape) != 3 or x.shape[2] != cell.weight.shape[1]:
        raise SpecError(f"the input's shape is {x.shape}; expected sequences of {cell.weight.shape[1]} values a step")
    (batch, length, _), width = x.shape, cell.width
    vectors = builder.reshape(
        linear(builder, x, cell.weight, cell.bias), (batch, length, len(cell.bias) // width, width)
    )
    if lengths:
        steps, ends = builder.reshape(builder.count(0, length), (length, 1)), builder.reshape(lengths, (batch, 1, 1))
        active = builder.map(call("if_greater", Y, X, 1, 0), steps, ends)
        flags = builder.map(X, builder.reshape(active, (batch, length, 1, 1)), shape=(width,))
        vectors, cell = builder.concat([vectors, flags], 2), cell.pausing()
    given = [state or zeros(builder, (batch, width)) for state in [*first, *[None] * cell.states]]
    start = builder.concat([builder.reshape(state, (batch, 1, width)) for state in given[: cell.states]], 1)
    order = {1: slice(None, None, -1 if backwards else 1)}
    matrices = [builder.constant(np.ascontiguousarray(matrix)) for matrix in cell.matrices]
    states = builder.apply(ops.Recurrent(cell.stages), builder.slice(vectors, order), start, *matrices)
    outputs = builder.reshape(builder.slice(states, {**order, 2: slice(1)}), (batch, length, width))
    last = [builder.slice(states, {1: slice(-1, None), 2: slice(index, index + 1)}) for index in range(cell.states)]
    if lengths:
        outputs = builder.map(call("if_greater", Y, 0, X, 0), outputs, active)
    return outputs, [builder.reshape(state, (batch, width)) for state in last]


def cumulative_sum(builder: Builder, x: Tensor, axis: int) -> Tensor:
    before, after = prod(x.shape[:axis]), prod(x.shape[axis:][1:])
    terms, start = builder.reshape(x, (before, x.shape[axis], 1, after)), zeros(builder, (before, 1, after))
    return builder.reshape(builder.apply(ops.Recurrent((Stage((X + Y,)),)), terms, start), x.shape)


def depth_to_space(builder: Builder, x: Tensor, block: tuple[int, int], *, channels_first: bool) -> Tensor:
    """Spreads channels over blocks of pixels. They are ordered (c, u, v) if `channels_first`, else (u, v, c)."""
    if len(x.shape) != 4 or min(block) < 1 or x.shape[1] % prod(block):
        raise SpecError(f"cannot spread the channels of shape {x.shape} over blocks of {block[0]}x{block[1]}")
    batch, depth, height, width = x.shape
    channels = depth // prod(block)
    split, order = (
        ((channels, *block), (0, 1, 4, 2, 5, 3)) if channels_first else ((*block, channels), (0, 3, 4, 1, 5, 2))
    )
    spread = builder.transpose(builder.reshape(x, (batch, *split, height, width)), order)
    return builder.reshape(spread, (batch, channels, height * block[0], width * block[1]))


def tiles(builder: Builder, x: Tensor, block: int) -> bool:
    """Whether square blocks of this side cover the image exactly."""
    return all(
        builder.divides(block, size, f"the input's {name}") for name, size in zip(("height", "width"), x.shape[2:])
    )


def space_to_depth(builder: Builder, x: Tensor, block: int, *, channels_first: bool) -> Tensor:
    """The inverse of `depth_to_space`."""
    if len(x.shape) != 4 or block < 1 or not tiles(builder, x, block):
        raise SpecError(f"cannot cut shape {x.shape} into blocks of {block}x{block} pixels")
    batch, channels, height, width = x.shape[0], x.shape[1], x.shape[2] // block, x.shape[3] // block
    blocks = builder.reshape(x, (batch, channels, height, block, width, block))
    gathered = builder.transpose(blocks, (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return builder.reshape(gathered, (batch, channels * block * block, height, width))


def conv_transpose(
    builder: Builder,
    x: Tensor,
    weight: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    crop: Sequence[Sequence[int]],
    groups: int,
) -> Tensor:
    """`weight` is (C, O / groups, KH, KW). The window's padding is ignored.

    `crop` is cut from each side of the full canvas; negative adds bias.
    """
    if len(x.shape) != 4 or weight.ndim != 4 or weight.shape[0] != x.shape[1]:
        raise SpecError(f"a transposed convolution's weight of shape {weight.shape} does not fit an input {x.shape}")
    if groups < 1 or x.shape[1] % groups:
        raise SpecError(f"groups is {groups}; expected a divisor of {x.shape[1]} channels")
    if bias is not None and bias.shape != (groups * weight.shape[1],):
        raise SpecError(f"the bias's shape is {bias.shape}; expected {(groups * weight.shape[1],)}")
    rows, columns = map(split_axis, x.shape[2:], window, crop)
    filters = weight.reshape(groups, x.shape[1] // groups, *weight.shape[1:]).swapaxes(1, 2)
    if folding_pays(x, filters, rows, columns, planar=x in builder.inputs.values()):  # as callers usually store it
        return folded(builder, x, filters, bias, window, crop)
    phases = phase_channels(builder, x, filters, bias, rows, columns)
    stride = window.y.stride, window.x.stride
    if max(stride) > 1:
        phases = depth_to_space(builder, phases, stride, channels_first=False)
    return builder.cut(phases, {2: rows.kept, 3: columns.kept})


def adaptive_maximum(builder: Builder, x: Tensor, outputs: Mapping[int, int]) -> Tensor:
    """The largest in each of so many windows along some axes, which are those of an adaptive average."""
    for axis, count in outputs.items():
        windows = builder.resample(x, [resizing.adaptive_windows(axis, x.shape[axis], count)])
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        apart = builder.reshape(windows, (*before, count, windows.shape[axis] // count, *after))
        x = builder.reshape(builder.reduce("max", apart, [axis + 1]), (*before, count, *after))
    return x


def local_response_norm(
    builder: Builder, x: Tensor, reach: tuple[int, int], *, scale: float, bias: float, power: float
) -> Tensor:
    """x * (bias + scale * S) ** -power, where S sums the squares of channels c - reach[0] to c + reach[1]."""
    if len(x.shape) < 2 or min(reach) < 0:
        raise SpecError(f"cannot normalise shape {x.shape} over {sum(reach) + 1} neighbouring channels")
    channels = x.shape[1]
    before, after = (min(side, channels - 1) for side in reach)
    padded = builder.pad(x, [(before, after) if axis == 1 else (0, 0) for axis in range(len(x.shape))])
    total = builder.map(X * X, builder.slice(padded, {1: slice(channels)}))
    for first in range(1, before + after + 1):
        total = builder.map(X + Y * Y, total, builder.slice(padded, {1: slice(first, first + channels)}))
    return builder.map(X * call("pow", Y * scale + bias, -power), x, total)
