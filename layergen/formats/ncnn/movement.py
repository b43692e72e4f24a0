"""Layers that only route, reshape, join or divide blobs."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, permutations
from math import prod

from layergen.common.sizes import typical
from layergen.errors import SpecError
from layergen.formats.ncnn import expressions
from layergen.formats.ncnn.kind import ANY, AXIS_NAMES, Kind, Step, Stored, batched, check_inputs, check_reading, sizes
from layergen.formats.ncnn.param import AUTO, Layer
from layergen.graph import Tensor, composites
from layergen.graph.source import DeclaredShape
from layergen.ops import Cut, Shape
from layergen.ops.elementwise import broadcast

_SIZE_IDS = {"c": 2, "d": 11, "h": 1, "w": 0}


def declared_shape(layer: Layer) -> DeclaredShape:
    """The shape that an Input layer advises, after a batch axis."""
    if not any(layer.integer(key) for key in _SIZE_IDS.values()):
        return None
    return None, *(size if size > 0 else None for size in _stated_shape(layer))


def _stated_shape(layer: Layer) -> Shape:
    names = "cdhw" if layer.integer(11) else "chw" if layer.integer(2) else "hw" if layer.integer(1) else "w"
    return tuple(layer.integer(_SIZE_IDS[name]) for name in names)


def given_input(step: Step) -> Tensor:
    return step.builder.inputs[step.layer.outputs[0]]


def memory_data(step: Step) -> Tensor:
    return step.builder.constant(step.arrays[0].reshape(1, *_stated_shape(step.layer)))


def split(step: Step) -> Sequence[Tensor]:
    return [step.x] * len(step.layer.outputs)


def noop(step: Step) -> Sequence[Tensor]:
    return step.inputs[: len(step.layer.outputs)]


def concat(step: Step) -> Tensor:
    (batch,) = broadcast(*(x.shape[:1] for x in step.inputs))
    return step.builder.concat([batched(step.builder, x, batch) for x in step.inputs], step.axis(step.layer.integer(0)))


def slices(step: Step) -> Sequence[Tensor]:
    layer, axis = step.layer, step.axis(step.layer.integer(1))
    size, count = step.x.shape[axis], len(layer.outputs)
    if layer.integers(2):
        ends = [*(point + size if point < 0 else point for point in layer.integers(2)[: count - 1]), size]
    else:
        ends = []
        for index, length in enumerate(layer.integers(0)[:count]):
            start = ends[-1] if ends else 0
            ends.append(start + ((size - start) // (count - index) if length == AUTO else length))
    pieces = list(pairwise([0, *ends]))
    fitting = (
        step.builder.at_least("the size of the axis", size, end) and typical(end - start) > 0 for start, end in pieces
    )
    if len(pieces) != count or not all(fitting):
        raise SpecError(f"cannot cut an axis of size {size} into {count} pieces that end at {ends}")
    return [step.builder.cut(step.x, {axis: Cut(start, end - start)}) for start, end in pieces]


def flatten(step: Step) -> Tensor:
    return step.reshape(step.x, (prod(step.x.shape[1:]),))


def reshape(step: Step) -> Tensor:
    wanted = {name: step.layer.integer(key, AUTO) for name, key in _SIZE_IDS.items()}
    names = "w" if wanted["h"] == AUTO else "hw" if wanted["c"] == AUTO else "chw" if wanted["d"] == AUTO else "cdhw"
    if step.layer.values.get(6):
        computed = expressions.evaluate(step, 6)
        if not 1 <= len(computed) <= 4:
            raise SpecError(f"the expression of id 6 gives {len(computed)} sizes; expected 1 to 4")
        names = AXIS_NAMES[len(computed)]
        wanted = dict(zip(reversed(names), computed))
    shape = [wanted[name] or sizes(step.x).get(name, 1) for name in names]
    total, others = prod(step.x.shape[1:]), [size for size in shape if size != -1]
    if min(map(typical, others), default=1) < 1 or shape.count(-1) > 1 or typical(total) % typical(prod(others)):
        raise SpecError(f"cannot reshape a blob of shape {step.x.shape[1:]} to {tuple(shape)}")
    return step.reshape(step.x, tuple(step.builder.inferred(total, others) if size == -1 else size for size in shape))


def squeeze(step: Step) -> Tensor:
    """An axis that is longer than 1 stays."""
    flagged = [axis for axis, name in enumerate(sizes(step.x), 1) if step.layer.integer(_SIZE_IDS[name])]
    axes = list(map(step.axis, step.layer.integers(3))) or flagged
    return step.reshape(step.x, step.builder.squeezed(step.x.shape, axes)[1:] or (1,))


def expand_dims(step: Step) -> Tensor:
    given = step.layer.integers(3)
    rank, old = len(step.x.shape) - 1 + len(given), iter(step.x.shape[1:])
    axes = {axis % rank for axis in given if -rank <= axis < rank}
    if rank > 4 or len(axes) < len(given):
        raise SpecError(f"cannot add axes {given[:8]} to a blob of shape {step.x.shape[1:]}")
    return step.reshape(step.x, tuple(1 if axis in axes else next(old) for axis in range(rank)))


def permute(step: Step) -> Tensor:
    orders, choice = list(permutations(range(1, len(step.x.shape)))), step.layer.integer(0)
    if len(orders) == 1:
        return step.x
    if choice >= len(orders):
        raise SpecError(f"id 0 is {choice}; expected 0 to {len(orders) - 1} for a blob of shape {step.x.shape[1:]}")
    return step.builder.transpose(step.x, (0, *orders[choice]))


def shuffle_channel(step: Step) -> Tensor:
    x, groups = step.ranked(3, 4), step.layer.integer(0, 1, least=1)
    if x.shape[1] % groups:
        raise SpecError(f"id 0 (groups) is {groups}; expected a divisor of {x.shape[1]} channels")
    grid = (x.shape[1] // groups, groups) if step.layer.integer(1) else (groups, x.shape[1] // groups)
    grouped = step.reshape(x, grid + x.shape[2:])
    return step.reshape(step.builder.transpose(grouped, (0, 2, 1, *range(3, len(grouped.shape)))), x.shape[1:])


def pixel_shuffle(step: Step) -> Tensor:
    block, mode = step.layer.integer(0, 1, least=1), step.layer.integer(1)
    return composites.depth_to_space(step.builder, step.ranked(3), (block, block), channels_first=mode == 0)


def reorg(step: Step) -> Tensor:
    x, block, mode = step.ranked(3), step.layer.integer(0, 1, least=1), step.layer.integer(1)
    x = step.builder.cut(x, {axis: Cut(0, x.shape[axis] // block * block) for axis in (2, 3)})
    return composites.space_to_depth(step.builder, x, block, channels_first=mode == 0)


def _stored_memory_data(layer: Layer) -> list[Stored]:
    return [Stored(prod(_stated_shape(layer)), flagged=layer.integer(21, 1) == 0)]


def _check_memory_data(layer: Layer) -> Iterator[str]:
    if min(_stated_shape(layer)) < 1:
        yield f"its shape is {_stated_shape(layer)}; expected positive sizes"


def _check_noop(layer: Layer) -> Iterator[str]:
    if len(layer.outputs) > len(layer.inputs):
        yield f"it has {len(layer.outputs)} outputs; expected at most {len(layer.inputs)}, one for each input"


def _check_reshape(layer: Layer) -> Iterator[str]:
    yield from (f"id {key} (a batch axis) is not supported" for key in (12, 13) if key in layer.values)
    yield from expressions.check_expressions(layer, 6) if layer.values.get(6) else check_inputs(layer, two=False)


KINDS = {
    "Input": Kind(given_input, inputs=range(1), check=partial(check_reading, declared_shape)),
    "MemoryData": Kind(
        memory_data, inputs=range(1), stored=_stored_memory_data, choices={21: range(2)}, check=_check_memory_data
    ),
    "Split": Kind(split, outputs=ANY),
    "Noop": Kind(noop, inputs=ANY, outputs=range(ANY.stop), check=_check_noop),
    "Concat": Kind(concat, inputs=ANY, integers=[0]),
    "Slice": Kind(slices, outputs=ANY, integers=[1], lists=(0, 2)),
    "Flatten": Kind(flatten),
    "Reshape": Kind(
        reshape,
        inputs=ANY,
        refused={3: "the old permute flag"},
        check=_check_reshape,
        integers=(0, 1, 2, 11),
    ),
    "Squeeze": Kind(squeeze, integers=(0, 1, 2, 11), lists=[3]),
    "ExpandDims": Kind(expand_dims, refused=dict.fromkeys((0, 1, 2, 11), "an old flag for an axis"), lists=[3]),
    "Permute": Kind(permute, choices={0: range(24)}),
    "ShuffleChannel": Kind(shuffle_channel, integers=(0, 1)),
    "PixelShuffle": Kind(pixel_shuffle, choices={1: range(2)}, integers=[0]),
    "Reorg": Kind(reorg, choices={1: range(2)}, integers=[0]),
}
