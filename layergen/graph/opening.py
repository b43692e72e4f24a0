"""Opens axes of a source's inputs: names them, picks a typical size, and tells why a source stays tied to one."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from layergen.common.limits import MAX_IMAGE_SIDE
from layergen.common.sizes import TiedError, axes_of, is_open, open_size, settled
from layergen.errors import ModelError, SpecError
from layergen.graph.core import Graph
from layergen.ops import Shape

if TYPE_CHECKING:
    from layergen.graph.source import Source

Shapes = Mapping[str, Shape]
Pattern = tuple[int | None, ...]  # None leaves an axis open

LONGEST_NAME = 16
IMAGE_AXES = "batch", "channels", "height", "width"
# In order of preference. Odd sides suit networks that align the corners of their images.
SIDES = 512, 448, 513, 480, 840, 64, 1024, 2048
LAYER_SIDES = 64, 512, 4096, 2**17
LENGTHS = 128, 64, 16, 1024, 16384, 4


def opened(source: "Source", patterns: Mapping[str, Pattern], typical: Shapes | None = None) -> dict[str, Shape]:
    """Shapes for `source.graph`, with an open size for each None. Images are NCHW.

    An input that `typical` leaves out gets the file's own sizes, or else usual ones that the source can take.
    """
    patterns, failures = _linked(source, patterns), []
    guesses = list(_guesses(source, patterns, typical or {}))
    for guess in guesses:
        shapes = _opened(source, patterns, guess)
        try:
            if len(guesses) > 1:
                source.graph({name: settled(shape) for name, shape in shapes.items()})
        except SpecError as error:
            failures.append(error)
        else:
            return shapes
    raise SpecError(f"typical is missing; expected a size that fits, since no usual one does.\n{failures[0]}")


def _linked(source: "Source", patterns: Mapping[str, Pattern]) -> dict[str, Pattern]:
    """An axis that is fixed in one input is so in all that the file gives its name."""
    keyed = {name: list(zip(_keys(source, name, len(pattern)), pattern)) for name, pattern in patterns.items()}
    fixed = {key: size for key, size in chain(*keyed.values()) if size}
    return {name: tuple(size or fixed.get(key) for key, size in pairs) for name, pairs in keyed.items()}


def _keys(source: "Source", name: str, rank: int) -> list[Hashable]:
    """Equal for axes that the file names alike. Within one input, that is more often carelessness than a square."""
    labels = _labels(source, name, rank)
    return [(label, labels[:axis].count(label)) if label else (name, axis, None) for axis, label in enumerate(labels)]


def _guesses(source: "Source", patterns: Mapping[str, Pattern], typical: Shapes) -> Iterator[dict[str, Shape]]:
    declared, names, seen = source.declared_shapes(), source.axis_names(), []
    given = {label: size for name in typical for label, size in zip(names.get(name, ()), typical[name]) if label}

    def guessed(name: str, axis: int, side: int, length: int) -> int:
        own, rank = declared[name] or (), len(patterns[name])
        if size := patterns[name][axis] or (own[axis] if len(own) == rank else None):
            return size
        label = _labels(source, name, rank)[axis]
        return given.get(label) or (1 if _is_batch(label, axis, rank) else side if rank == 4 else length)

    sides = SIDES if source.is_network else LAYER_SIDES
    for side, length in zip(sides, chain(LENGTHS, LENGTHS)):
        guess = {
            name: typical.get(name) or tuple(guessed(name, axis, side, length) for axis in range(len(pattern)))
            for name, pattern in patterns.items()
        }
        if guess not in seen:
            seen.append(guess)
            yield guess


def _is_batch(label: str, axis: int, rank: int) -> bool:
    return "batch" in label.lower() or (axis == 0 and rank > 1 and not any(x in label.lower() for x in ("seq", "len")))


def _labels(source: "Source", name: str, rank: int) -> tuple[str, ...]:
    labels = source.axis_names().get(name, ())
    return labels if len(labels) == rank else ("",) * rank


def _opened(source: "Source", patterns: Mapping[str, Pattern], typical: Shapes) -> dict[str, Shape]:
    """Inputs share an axis that the file names alike, unless their typical sizes show that it is mistaken."""
    axes: dict[object, int] = {}
    taken = Counter[str]()
    shapes = {}
    for name, pattern in patterns.items():
        labels, shape = _labels(source, name, len(pattern)), list(typical[name])
        for axis, (size, label) in enumerate(zip(pattern, labels)):
            if size is not None:
                shape[axis] = size
                continue
            key = _keys(source, name, len(pattern))[axis], shape[axis]
            if key not in axes:
                usual = IMAGE_AXES[axis] if len(pattern) == 4 else "length" if axis else "batch"
                stem = label if label.isascii() and label.isidentifier() and len(label) <= LONGEST_NAME else usual
                taken[stem] += 1
                unique = stem if taken[stem] == 1 else f"{stem} {taken[stem]}"
                axes[key] = open_size(unique, shape[axis], max(MAX_IMAGE_SIDE, shape[axis]))
            shape[axis] = axes[key]
        shapes[name] = tuple(shape)
    return shapes


def explained(name: str, graph_of: Callable[[Shapes], Graph], shapes: Shapes) -> Graph:
    """`graph_of(shapes)`. What fails for open sizes, but not for their typical ones, is a `TiedError`."""
    try:
        return graph_of(shapes)
    except (SpecError, ModelError) as error:
        if not is_open(*chain(*shapes.values())):
            raise
        cause = error
    graph_of({key: settled(shape) for key, shape in shapes.items()})
    axes = sorted(axis.name for axis in axes_of(*chain(*shapes.values())))
    blamed = [axis for axis in axes if f"{{{axis}}}" in str(cause)] or axes
    raise TiedError(f"{name} cannot leave its {' or '.join(blamed)} open; give that a size.\n{cause}")
