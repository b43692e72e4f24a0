"""How a type of layer is described, and what its translation is given."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

import numpy as np

from layergen.common.limits import MAX_NODES
from layergen.errors import ModelError, SpecError
from layergen.formats.ncnn.param import Layer
from layergen.graph import Builder, Tensor
from layergen.ops import Shape, X
from layergen.ops.reduce import normalize_axis

ONE, ONE_OR_TWO, ANY = range(1, 2), range(1, 3), range(1, MAX_NODES)
NEAR_ZERO, NEAR_ONE = (-0.1, 0.1), (0.8, 1.2)
AXIS_NAMES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}


class Stored(NamedTuple):
    """An array in the .bin. A `flagged` one starts with its encoding. Random stand-ins are drawn from `typical`."""

    size: int
    typical: tuple[float, float] = NEAR_ZERO
    flagged: bool = False
    codes: bool = False  # whether it may be int8, since its layer has scales for it


def stored_weights(size: int, terms: int, codes: bool = False) -> Stored:
    """Of sums of that many terms. Their stand-ins keep the size of values roughly level from layer to layer."""
    return Stored(size, (-sqrt(4 / terms), sqrt(4 / terms)), flagged=True, codes=codes)


@dataclass(frozen=True)
class Step:
    """A layer being translated. Every tensor has a leading batch axis, of size 1 for a constant."""

    builder: Builder
    layer: Layer
    inputs: Sequence[Tensor]
    arrays: Sequence[np.ndarray]

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    def ranked(self, *ranks: int) -> Tensor:
        """The first input, if its blob has one of these ranks."""
        if len(self.x.shape) - 1 not in ranks:
            expected = " or ".join(f"({', '.join(['batch', *AXIS_NAMES[rank]])})" for rank in ranks)
            raise SpecError(f"the input's shape is {self.x.shape}; expected {expected}")
        return self.x

    def axis(self, blob_axis: int) -> int:
        return 1 + normalize_axis(blob_axis, self.x.shape[1:])

    def reshape(self, x: Tensor, blob_shape: Shape) -> Tensor:
        return self.builder.reshape(x, (x.shape[0], *blob_shape))


@dataclass(frozen=True)
class Kind:
    """`choices` lists the values that an id may have, and `refused` the ids that must be unset, with their meanings.

    `integers`, `numbers` and `lists` (of integers) are the ids that only `translate` reads, for loading to check.
    """

    translate: Callable[[Step], Tensor | Sequence[Tensor]]
    inputs: range = ONE
    outputs: range = ONE
    stored: Callable[[Layer], list[Stored]] | None = None
    choices: Mapping[int, range] = field(default_factory=dict)
    refused: Mapping[int, str] = field(default_factory=dict)
    check: Callable[[Layer], Iterable[str]] | None = None
    integers: Sequence[int] = ()
    numbers: Sequence[int] = ()
    lists: Sequence[int] = ()

    def arrays(self, layer: Layer) -> list[Stored]:
        return self.stored(layer) if self.stored else []

    def problems(self, layer: Layer) -> Iterator[str]:
        """Everything that keeps the layer from being translated, whatever the shape of its input."""
        for side, blobs, allowed in ("inputs", layer.inputs, self.inputs), ("outputs", layer.outputs, self.outputs):
            if len(blobs) not in allowed:
                yield f"it has {len(blobs)} {side}; expected {_spoken(allowed)}"
        refusals = [
            f"id {key} ({what}) is not supported" for key, what in self.refused.items() if layer.values.get(key)
        ]
        yield from refusals
        try:
            for key in self.integers:
                layer.integer(key)
            for key in self.numbers:
                layer.number(key)
            for key in self.lists:
                layer.integers(key)
            for key, allowed in self.choices.items():
                if layer.integer(key) not in allowed:
                    yield f"id {key} is {layer.integer(key)}; expected {_spoken(allowed)}"
            yield from self.check(layer) if self.check else ()
            if not refusals:
                self.arrays(layer)
        except ModelError as error:
            yield str(error)


def check_reading(read: Callable[[Layer], object], layer: Layer) -> Iterator[str]:
    try:
        read(layer)
    except ModelError as error:
        yield str(error)


def check_inputs(layer: Layer, two: bool) -> Iterator[str]:
    if len(layer.inputs) != 1 + two:
        yield f"it has {len(layer.inputs)} inputs; with these ids, expected {1 + two}"


def sizes(x: Tensor) -> dict[str, int]:
    """A blob's axes by ncnn's names, outermost first."""
    return dict(zip(AXIS_NAMES[len(x.shape) - 1], x.shape[1:]))


def batched(builder: Builder, x: Tensor, batch: int) -> Tensor:
    """Repeats a constant for each item of the batch."""
    return builder.map(X, x, shape=(batch, *x.shape[1:])) if x.shape[0] == 1 != batch else x


def _spoken(allowed: range) -> str:
    return str(allowed[0]) if len(allowed) == 1 else f"{allowed[0]} to {allowed[-1]}"
