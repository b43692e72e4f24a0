"""Pooling: over windows, adaptive and global."""

from dataclasses import replace

from layergen import ops
from layergen.common.sizes import bounds, greater, is_open, typical
from layergen.errors import SpecError
from layergen.formats.ncnn.kind import Kind, Step
from layergen.formats.ncnn.param import AUTO
from layergen.graph import Builder, Tensor, composites
from layergen.ops import Axis, Sampling, Window

_ROUND_UP, _ROUND_DOWN, _SAME_UPPER, _SAME_LOWER = range(4)


def pooling(step: Step) -> Tensor:
    layer, x = step.layer, step.ranked(3)
    average = layer.integer(0) == 1
    if layer.integer(4):
        return step.reshape(step.builder.reduce("mean" if average else "max", x, (2, 3)), x.shape[1:2])
    if layer.integer(7):
        wanted = [size if outputs == AUTO else outputs for size, outputs in zip(x.shape[2:], layer.pair(8, 18))]
        return _adaptive(step.builder, x, wanted, average)
    top, left = layer.pair(3, 13)
    before, after = (top, left), (layer.integer(15, top), layer.integer(14, left))
    given = Window(*map(Axis, layer.pair(1, 11), layer.pair(2, 12, 1), (1, 1), before, after))
    window = Window(*(_padded(axis, size, layer.integer(5)) for axis, size in zip(given, x.shape[2:])))
    if not average:
        return _maximum(step.builder, x, window)
    if layer.integer(6):
        return _average(step.builder, x, window, uncounted=Window())
    return _average(step.builder, x, window, uncounted=given if layer.integer(5) >= _SAME_UPPER else window)


def _padded(axis: Axis, size: int, mode: int) -> Axis:
    if mode == _ROUND_UP:
        return axis.rounded_up(size, keep_empty=True)
    return axis if mode == _ROUND_DOWN else axis.same(size, lower=mode == _SAME_LOWER)


def _maximum(builder: Builder, x: Tensor, window: Window) -> Tensor:
    """ncnn pads with -FLT_MAX, which is the result of a window that lies wholly in the padding."""
    last = [axis.position(outputs - 1) for axis, outputs in zip(window, window.output_size(x.shape))]
    margins = [(axis.before - axis.kernel, start - size) for axis, start, size in zip(window, last, x.shape[2:])]
    if any(bounds(overhang)[1] >= 0 for pair in margins for overhang in pair):
        x, window = builder.pad(x, [(0, 0), (0, 0), *window.margins], -ops.FLT_MAX), window.unpadded()
    return builder.apply(ops.MaxPool(window), x)


def _average(builder: Builder, x: Tensor, window: Window, uncounted: Window) -> Tensor:
    """Leaves out margins of the padded image as wide as the padding of `uncounted`, even if they hold real cells."""
    axes, counted = [], []
    for position, (axis, margin) in enumerate(zip(window, uncounted), 2):
        before, after = greater(axis.before, margin.before), greater(axis.after, margin.after)
        kept = x.shape[position] + axis.before + axis.after - before - after
        x = builder.cut(x, {position: ops.Cut(before - axis.before, kept)})
        axes.append(replace(axis, before=before, after=after))
        counted.append((before - margin.before, after - margin.after))
    return builder.apply(ops.AvgPool(Window(*axes), (counted[0], counted[1])), x)


def _adaptive(builder: Builder, x: Tensor, wanted: list[int], average: bool) -> Tensor:
    sides = dict(enumerate(zip(x.shape[2:], wanted), 2))
    if min(map(typical, wanted)) < 1:
        raise SpecError(f"it pools to {tuple(wanted)}; expected positive sizes")
    cells = [size // outputs for size, outputs in sides.values()]
    if not is_open(*cells) and all(size % outputs == 0 for size, outputs in sides.values()):
        window = Window(*map(Axis, cells, cells))
        return builder.apply(ops.AvgPool(window) if average else ops.MaxPool(window), x)
    if wanted == [1, 1]:
        return builder.reduce("mean" if average else "max", x, (2, 3))
    if average:
        return builder.resample(x, [Sampling("average", axis, *sizes) for axis, sizes in sides.items()])
    return composites.adaptive_maximum(builder, x, dict(enumerate(wanted, 2)))


KINDS = {
    "Pooling": Kind(pooling, choices={0: range(2), 5: range(4)}, integers=(1, 2, 3, 4, 6, 7, 8, *range(11, 16), 18))
}
