"""Transposed convolution as ordinary convolutions, so that no zero is multiplied.

There is one for each phase of the stride, or else a single 1x1 that gives each pixel's patch, and a `Fold`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from math import gcd, prod

import numpy as np

from layergen.common.limits import MAX_NODES
from layergen.common.sizes import is_open, typical
from layergen.errors import SpecError
from layergen.graph.builder import Builder
from layergen.graph.core import Tensor
from layergen.ops import Axis, Cut, Fold, Window, X

# Up to here each phase of a grouped layer stays a convolution of its own, so that depthwise stays depthwise.
_MAX_SEPARATE_PHASES = 16
_FEW_OUTPUTS = 6  # in a group
_FEW_OUTPUTS_SLOWDOWN = 3  # of so narrow a convolution, unless it is a single one with channels last
_FOLDING_TERMS = 16  # a patch's cell costs as much to store and add as that many products
_MOST_FOLDED_STRIDE = 8  # whose phases are interleaved in registers


@dataclass(frozen=True)
class Phase:
    """Every stride-th output along one axis, as a convolution with `window` over the inputs from `start` to `stop`.

    Phases that are equal differ only in `taps`, the kernel positions that they use. No window means only the bias.
    """

    window: Axis | None = None
    start: int = 0
    stop: int = 0
    taps: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Split:
    """One axis as `phases` of `length` outputs each. Interleaved, they hold the result at `kept`."""

    phases: tuple[Phase, ...]
    length: int
    kept: Cut


def split_axis(size: int, axis: Axis, crop: Sequence[int]) -> Split:
    """Counts phases from the first output kept, or from the canvas's edge if that makes more of them equal."""
    canvas = (size - 1) * axis.stride + axis.extent
    outputs = canvas - sum(crop)
    if typical(outputs) < 1:
        raise SpecError(f"a transposed convolution's padding is {tuple(crop)}; expected less than {canvas} in all")
    splits = []
    for skipped in (0, crop[0] % axis.stride):
        length = -(-(skipped + outputs) // axis.stride)
        phases = tuple(_phase(size, axis, crop[0] - skipped + offset, length) for offset in range(axis.stride))
        splits.append(Split(phases, length, Cut(skipped, outputs)))
    return min(splits, key=lambda split: len(set(split.phases)))


def _phase(size: int, axis: Axis, position: int, length: int) -> Phase:
    """The phase of `length` outputs that starts at `position` on the canvas."""
    taps = tuple(np.flatnonzero((position - np.arange(axis.kernel) * axis.dilation) % axis.stride == 0)[::-1].tolist())
    if not taps:
        return Phase()
    start = (position - taps[0] * axis.dilation) // axis.stride
    stop = (position - taps[-1] * axis.dilation) // axis.stride + length
    if not is_open(size) and (start >= size or stop <= 0):
        return Phase()
    dilation = axis.dilation // gcd(axis.dilation, axis.stride)
    window = Axis(len(taps), 1, dilation, before=max(-start, 0), after=max(stop - size, 0))
    return Phase(window, max(start, 0), min(stop, size), taps)


def folding_pays(x: Tensor, filters: np.ndarray, rows: Split, columns: Split, *, planar: bool) -> bool:
    """It does where phases would have too few channels to fill a tile, or would mostly be moved about."""
    groups, outputs, inputs, height, width = filters.shape
    if len(columns.phases) > _MOST_FOLDED_STRIDE:
        return False
    unlike = len(set(rows.phases)) * len(set(columns.phases)) > 1  # and so are not one convolution
    if height * width <= len(rows.phases) * len(columns.phases):
        return unlike or (planar and groups > 1 and height * width > 1)
    growth = typical(rows.length * columns.length) / typical(prod(x.shape[2:]))  # phases also multiply their padding
    slowdown = _FEW_OUTPUTS_SLOWDOWN if unlike or planar else 1
    return outputs <= _FEW_OUTPUTS and inputs + _FOLDING_TERMS < slowdown * growth * inputs


def folded(
    builder: Builder,
    x: Tensor,
    filters: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    crop: Sequence[Sequence[int]],
) -> Tensor:
    groups, outputs, inputs = filters.shape[:3]
    patches = builder.conv(x, np.moveaxis(filters, 2, -1).reshape(-1, inputs, 1, 1), None, Window(), groups)
    (top, bottom), (left, right) = crop
    fold = Fold(window.unpadded(), ((top, bottom), (left, right)))
    return builder.apply(fold, patches, builder.constant(np.zeros(groups * outputs) if bias is None else bias))


def phase_channels(
    builder: Builder, x: Tensor, filters: np.ndarray, bias: np.ndarray | None, rows: Split, columns: Split
) -> Tensor:
    """Every phase, in channels ordered (row phase, column phase, output). `filters` is (G, O/G, C/G, KH, KW)."""
    if len(rows.phases) * len(columns.phases) > MAX_NODES:
        raise SpecError(
            f"the strides are {len(rows.phases)} and {len(columns.phases)}; expected a product of at most {MAX_NODES}"
        )
    pairs = list(product(rows.phases, columns.phases))
    separate = len(filters) > 1 and len(pairs) <= _MAX_SEPARATE_PHASES
    runs = [[pair] for pair in pairs] if separate else [list(run) for _, run in groupby(pairs)]
    size = rows.length, columns.length
    return builder.concat([_convolve(builder, x, filters, bias, run, size) for run in runs], axis=1)


def _convolve(
    builder: Builder,
    x: Tensor,
    filters: np.ndarray,
    bias: np.ndarray | None,
    run: Sequence[tuple[Phase, Phase]],
    size: tuple[int, int],
) -> Tensor:
    """One convolution for a run of equal phases."""
    groups, per_group = filters.shape[:2]
    shape = (x.shape[0], len(run) * groups * per_group, *size)
    row, column = run[0]
    if row.window is None or column.window is None:
        filler = 0 if bias is None else np.tile(bias, len(run))[:, None, None]
        return builder.map(X, builder.constant(filler), shape=Tensor(shape).shape)
    weight = np.stack([filters[..., y.taps, :][..., x.taps] for y, x in run], axis=1)
    if bias is not None:
        bias = np.tile(bias.reshape(groups, per_group), len(run)).ravel()
    phases = {2: row, 3: column}
    # An open axis may end before a phase's first input, so there the result is cut instead.
    later = {axis: Cut(phases[axis].start, shape[axis]) for axis in phases if is_open(x.shape[axis])}
    x = builder.slice(x, {axis: slice(each.start, each.stop) for axis, each in phases.items() if axis not in later})
    weight = weight.reshape(prod(weight.shape[:3]), *weight.shape[3:])
    result = builder.cut(builder.conv(x, weight, bias, Window(row.window, column.window), groups), later)
    if groups == 1 or len(run) == 1:
        return result
    by_group = builder.reshape(result, (shape[0], groups, len(run), per_group, *size))
    return builder.reshape(builder.transpose(by_group, (0, 2, 1, 3, 4, 5)), shape)
