"""Padding with the tensor's own values, in NumPy's modes "edge", "reflect" and "wrap"."""

from collections.abc import Sequence
from math import prod

from layergen.common.sizes import is_open, typical
from layergen.errors import SpecError
from layergen.graph.builder import Builder
from layergen.graph.core import Tensor
from layergen.ops import X, resizing

LONGEST_TABLE = 4096  # a table pads two axes of an image in one pass, but takes time to make and room in the C


def pad(builder: Builder, x: Tensor, widths: Sequence[Sequence[int]], mode: str) -> Tensor:
    """`widths` holds the cells to add before and after each axis. A negative width cuts."""
    tables = []
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        if typical(before + size + after) < 1:
            raise SpecError(f"padding by {before} and {after} leaves nothing of axis {axis} of shape {x.shape}")
        if (before or after) and (is_open(size, before, after) or before + size + after <= LONGEST_TABLE):
            tables.append(resizing.border(axis, size, before, after, mode))
        elif before or after:
            x = _joined(builder, x, axis, max(before, 0), max(after, 0), mode)
            x = builder.slice(x, {axis: slice(max(-before, 0), after if after < 0 else None)})
    return builder.resample(x, tables)


def _joined(builder: Builder, x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """`x` between its margins. Each is part of a cycle, which ends at x's start or begins at its end."""
    if mode == "edge" or x.shape[axis] == 1:
        left, right = [slice(1)], [slice(-1, None)]
    elif mode == "wrap":
        left = right = [slice(None)]
    else:
        left, right = [slice(-1), slice(-1, 0, -1)], [slice(-2, None, -1), slice(1, None)]
    parts = [x]
    if before:
        cycles = _repeated(builder, x, axis, left, before, nearest=left[-1])
        parts.insert(0, builder.slice(cycles, {axis: slice(-before, None)}))
    if after:
        cycles = _repeated(builder, x, axis, right, after, nearest=right[0])
        parts.append(builder.slice(cycles, {axis: slice(after)}))
    return builder.concat(parts, axis)


def _repeated(builder: Builder, x: Tensor, axis: int, cuts: list[slice], length: int, nearest: slice) -> Tensor:
    """The cuts of `x`, over and over for at least `length`; or only the `nearest` of them, if that is enough."""
    if len(range(x.shape[axis])[nearest]) >= length:
        return builder.slice(x, {axis: nearest})
    cycle = builder.concat([builder.slice(x, {axis: cut}) for cut in cuts], axis)
    outer, (period, *inner) = x.shape[:axis], cycle.shape[axis:]
    count, floats = -(-length // period), period * prod(inner)
    copies = builder.map(X, builder.reshape(cycle, (prod(outer), 1, floats)), shape=(count, floats))
    return builder.reshape(copies, (*outer, count * period, *inner))
