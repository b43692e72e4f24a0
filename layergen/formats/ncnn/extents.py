"""Layers that change a blob's extent: Padding, Crop and Interp."""

from collections.abc import Iterator, Sequence
from math import floor

from layergen.common.limits import MAX_IMAGE_SIDE
from layergen.common.reals import POSITION, Real, real
from layergen.common.sizes import differs, greater, lesser, positive, typical
from layergen.errors import SpecError
from layergen.formats.ncnn import expressions
from layergen.formats.ncnn.kind import ANY, Kind, Step, Stored, check_inputs, sizes
from layergen.formats.ncnn.param import AUTO, Layer
from layergen.graph import Tensor, borders
from layergen.ops import Cut, Sampling, X, Y, Z, call
from layergen.ops.resizing import USUAL_CUBIC

_NEAREST, _BILINEAR, _BICUBIC = 1, 2, 3
_BORDERS = {1: "edge", 2: "reflect"}
# For each axis of Crop, the ids of what it skips at the start, what it skips at the end, and the cap on its size.
_CROP_IDS = {"w": (0, 6, 3), "h": (1, 7, 4), "d": (13, 15, 14), "c": (2, 8, 5)}


def padding(step: Step) -> Tensor:
    builder, layer, x = step.builder, step.layer, step.x
    ids = {"w": (2, 3), "h": (0, 1), "d" if "d" in sizes(x) else "c": (7, 8)}
    widths = [[0, 0], *([layer.integer(key) for key in ids[name]] if name in ids else [0, 0] for name in sizes(x))]
    padded = [(axis, before, after) for axis, (before, after) in enumerate(widths) if before or after]
    if mode := _BORDERS.get(layer.integer(4)):
        return borders.pad(builder, x, widths, mode)
    result = builder.pad(x, widths, layer.number(5))
    if not step.arrays or len(x.shape) < 4:
        return result
    (values,) = step.arrays
    if values.size != result.shape[1]:
        raise SpecError(f"id 6 is {values.size}; expected a value for each of {result.shape[1]} channels")
    fill = builder.constant(values.reshape(-1, *[1] * (len(x.shape) - 2)))
    for axis, before, _ in padded:
        length = result.shape[axis]
        position = builder.reshape(builder.count(-before, length), (length, *[1] * (len(x.shape) - 1 - axis)))
        within = call("if_greater", 0, X, 0, call("if_greater", Y, X, 1, 0))
        inside = builder.map(within, position, builder.number(x.shape[axis]))
        result = builder.map(call("if_greater", Y, 0, X, Z), result, inside, fill)
    return result


def crop(step: Step) -> Tensor:
    layer, x = step.layer, step.x
    spans = _ranges(step) if _has_ranges(layer) else _offsets(step)
    for axis, (start, end) in spans.items():
        margins = {"the start": start, "the length, less one,": end - start - 1, "what follows": x.shape[axis] - end}
        if not all(step.builder.at_least(f"along axis {axis}, {name}", size, 0) for name, size in margins.items()):
            raise SpecError(f"cannot keep {start} to {end} along axis {axis - 1} of a blob of shape {x.shape[1:]}")
    return step.builder.cut(x, {axis: Cut(start, end - start) for axis, (start, end) in spans.items()})


def _has_expressions(layer: Layer) -> bool:
    return bool(layer.values.get(19) and layer.values.get(20))


def _has_ranges(layer: Layer) -> bool:
    return _has_expressions(layer) or bool(layer.integers(9) and layer.integers(10))


def _has_reference(layer: Layer) -> bool:
    return not _has_ranges(layer) and not any(layer.integer(key) for ids in _CROP_IDS.values() for key in ids[1:])


def _ranges(step: Step) -> dict[int, tuple[int, int]]:
    def listed(key: int) -> Sequence[int]:
        return expressions.evaluate(step, key + 10) if _has_expressions(step.layer) else step.layer.integers(key)

    starts, ends = listed(9), listed(10)
    axes = [step.axis(axis) for axis in listed(11) or range(len(step.x.shape) - 1)]
    if min(len(starts), len(ends)) < len(axes):
        raise SpecError(f"ids 9 and 10 hold {len(starts)} starts and {len(ends)} ends; expected {len(axes)} of each")
    cuts = (
        slice(None if start == AUTO else start, None if end in (AUTO, 0) else end) for start, end in zip(starts, ends)
    )
    kept = {axis: Cut.of(cut, step.x.shape[axis], step.builder.extents) for axis, cut in zip(axes, cuts)}
    return {axis: (cut.start, cut.start + cut.length) for axis, cut in kept.items()}


def _offsets(step: Step) -> dict[int, tuple[int, int]]:
    spans = {}
    for axis, (name, size) in enumerate(sizes(step.x).items(), 1):
        start, skipped, cap = map(step.layer.integer, _CROP_IDS[name])
        if not _has_reference(step.layer):
            length = size - start - skipped if cap == AUTO else lesser(cap, size - start - skipped)
        elif name == "c" and len(step.inputs[1].shape) != len(step.x.shape):
            length = size
        else:
            length = sizes(step.inputs[1]).get(name, 1)
        spans[axis] = start, start + length
    return spans


def interp(step: Step) -> Tensor:
    layer, x = step.layer, step.ranked(1, 2, 3)
    vector = len(x.shape) == 2
    x = step.reshape(x, (x.shape[1], 1, 1)) if vector else x
    if layer.values.get(9):
        wanted = [sizes(x)["h"], *reversed(expressions.evaluate(step, 9))]
        if len(wanted) not in (2, 3) or min(map(typical, wanted)) < 1:
            raise SpecError(f"the expression of id 9 gives {wanted[:0:-1]}; expected a width, and perhaps a height")
    elif layer.integer(5):
        wanted = [sizes(step.inputs[1]).get(name, 1) for name in "hw"]
    else:
        wanted = [layer.integer(3, least=0), layer.integer(4, least=0)]
    plans = {}
    for axis in range(2, len(x.shape)):
        side = axis - len(x.shape)  # from the end, since a 2-D blob is resized along w only
        size, scale = x.shape[axis], layer.number((1, 2)[side], 1)
        outputs = wanted[side] if all(wanted) else _scaled(size, scale)
        plans[axis] = outputs, real(size) / outputs if wanted[side] else 1 / real(real(scale, True))
    shape = (*x.shape[:2], *(outputs for outputs, _ in plans.values()))
    if vector or (shape == x.shape and layer.integer(0) == _NEAREST):
        return step.builder.map(X, x, shape=shape)
    reshapes = positive(sum(map(differs, shape, x.shape)))
    return step.builder.resample(
        x, [_table(layer, axis, x.shape[axis], *plan, reshapes) for axis, plan in plans.items()]
    )


def _scaled(size: int, scale: float) -> int:
    outputs = floor(real(size, True) * scale) if 0 < scale <= MAX_IMAGE_SIDE else 0
    if typical(outputs) < 1:
        raise SpecError(f"cannot scale an axis of size {size} by {scale:g}")
    return outputs


def _table(layer: Layer, axis: int, size: int, outputs: int, distance: Real, reshapes: int) -> Sampling:
    """`distance` is how far apart the outputs lie in the input. `reshapes` is 0 where no axis changes its size."""
    method = layer.integer(0)
    if method == _NEAREST:
        source = (real(POSITION, True) * distance).floor()
        return Sampling("nearest", axis, size, outputs, source.unless(1 - reshapes, POSITION))
    if method == _BILINEAR and outputs == size:
        return Sampling("nearest", axis, size, outputs)
    centre = POSITION * (size - 1) / greater(outputs - 1, 1) if layer.integer(6) else (POSITION + 0.5) * distance - 0.5
    if method == _BILINEAR:
        return Sampling("linear", axis, size, outputs, centre.unless(1 - differs(outputs, size), POSITION))
    return Sampling("filtered", axis, size, outputs, centre, USUAL_CUBIC)


def _stored_padding(layer: Layer) -> list[Stored]:
    return [Stored(layer.integer(6))] if layer.integer(6, least=0) else []


def _check_padding(layer: Layer) -> Iterator[str]:
    negative = [key for key in (0, 1, 2, 3, 7, 8) if layer.integer(key) < 0]
    yield from (f"id {key} is {layer.integer(key)}; expected a width of 0 or more" for key in negative)


def _check_crop(layer: Layer) -> Iterator[str]:
    if layer.integer(0) == AUTO:
        yield f"0={AUTO} (a region read from a blob) is not supported"
    elif _has_expressions(layer):
        yield from expressions.check_expressions(layer, 19, 20, 21)
    elif _has_reference(layer):
        yield from check_inputs(layer, two=True)


def _check_interp(layer: Layer) -> Iterator[str]:
    if layer.integer(0) not in (_NEAREST, _BILINEAR, _BICUBIC):
        yield f"id 0 is {layer.integer(0)}; expected 1 (nearest), 2 (bilinear) or 3 (bicubic)"
    yield from expressions.check_expressions(layer, 9)
    if not layer.values.get(9):
        yield from check_inputs(layer, two=bool(layer.integer(5)))


KINDS = {
    "Padding": Kind(padding, stored=_stored_padding, choices={4: range(3)}, check=_check_padding, numbers=[5]),
    "Crop": Kind(
        crop,
        inputs=ANY,
        check=_check_crop,
        integers=(*range(9), 13, 14, 15),
        lists=(9, 10, 11),
    ),
    "Interp": Kind(
        interp,
        inputs=ANY,
        check=_check_interp,
        integers=(3, 4, 6),
        numbers=(1, 2),
    ),
}
