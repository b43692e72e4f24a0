"""Shapes, and the order of their axes in each layout. Graphs are NCHW; only 4-D tensors have another layout."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

Shape = tuple[int, ...]

CHANNELS_LAST = (0, 2, 3, 1)


class Frames(tuple[int | None, ...]):
    """The declared shape of an input that is N, H, W, C in every layout, and so in its source's graph."""


def from_nchw(rank: int, layout: str) -> tuple[int, ...]:
    return CHANNELS_LAST if rank == 4 and layout == "NHWC" else tuple(range(rank))


def to_nchw(rank: int, layout: str) -> tuple[int, ...]:
    return tuple(map(from_nchw(rank, layout).index, range(rank)))


def as_declared(shape: Shape) -> tuple[Any, ...]:
    """With None for each open size, as the caller writes it."""
    return tuple(size if isinstance(size, Integral) else None for size in shape)


def in_nchw(shape: Sequence[Any], layout: str) -> tuple[Any, ...]:
    return tuple(shape[axis] for axis in to_nchw(len(shape), layout))


def in_layout(shape: Sequence[Any], layout: str) -> tuple[Any, ...]:
    """An NCHW shape as the caller sees it."""
    return tuple(shape[axis] for axis in from_nchw(len(shape), layout))
