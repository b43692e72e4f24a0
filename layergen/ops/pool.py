"""Pooling over windows and across channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.limits import FLT_MAX, MAX_INDEXED_ELEMENTS
from layergen.common.sizes import Condition, typical
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.window import Margins, Window


class Selection(Op):
    """Picks one input for each output. With `indices`, a second output says which."""

    indices: bool
    exact = True

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (DType.FLOAT32, DType.INT32)[: 1 + self.indices]

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        if self.indices:
            yield Condition("the number of elements to index", prod(shapes[0]), "<=", MAX_INDEXED_ELEMENTS)

    def require_indexable(self, shape: Shape) -> None:
        if self.indices and typical(prod(shape)) > MAX_INDEXED_ELEMENTS:
            raise SpecError(f"the input has {prod(shape)} elements; int32 indices reach at most {MAX_INDEXED_ELEMENTS}")


def _offsets(array: np.ndarray) -> np.ndarray:
    return np.arange(array.size).reshape(array.shape)


@dataclass(frozen=True)
class MaxPool(Selection):
    """The largest of `floor` and a window's cells. The first of tied cells wins.

    With `skip_nan` (Darknet) a cell wins only by being greater than the best so far, which starts at `floor`.
    Otherwise (PyTorch) every NaN wins too, and the index starts at the window's first cell.
    `indices` adds an output: the winner's offset in the whole input, in NCHW order, or -1 if there is none.
    """

    window: Window
    skip_nan: bool = False
    floor: float = -inf
    indices: bool = False

    @property
    def floored(self) -> bool:
        """Whether a window of one cell can give something other than that cell."""
        return self.skip_nan or self.floor > -inf

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        yield from self.window.conditions(shapes[0])
        yield from super().conditions(*shapes)

    def infer(self, *shapes: Shape) -> Shape:
        self.require_indexable(shapes[0])
        return *shapes[0][:2], *self.window.output_size(shapes[0])

    def flops(self, *shapes: Shape) -> int:
        return prod(self.infer(*shapes)) * self.window.taps

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        (image,) = arrays
        best = np.full(self.infer(image.shape), self.floor)
        winner, offsets = np.full(best.shape, -1), _offsets(image)
        for outputs, inputs in self.window.overlaps(image.shape):
            wins = image[inputs] > best[outputs]
            if not self.skip_nan:
                wins |= np.isnan(image[inputs])
                np.copyto(winner[outputs], offsets[inputs], where=winner[outputs] < 0)
            np.copyto(best[outputs], image[inputs], where=wins)
            np.copyto(winner[outputs], offsets[inputs], where=wins)
        return (best, winner.astype(np.int32))[: 1 + self.indices]


@dataclass(frozen=True)
class AvgPool(Op):
    """A window's sum, over the number of its taps that fall in the image grown by the `counted` margins."""

    window: Window
    counted: Margins = ((0, 0), (0, 0))

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        yield from self.window.conditions(shapes[0])

    def infer(self, *shapes: Shape) -> Shape:
        return *shapes[0][:2], *self.window.output_size(shapes[0])

    def flops(self, *shapes: Shape) -> int:
        return prod(self.infer(*shapes)) * self.window.taps

    def divisors(self, shape: Shape) -> list[np.ndarray]:
        """The count for each output row, and for each output column. A window's divisor is their product."""
        outputs = self.window.output_size(shape)
        return [self.counts(side, shape[2 + side], range(outputs[side])) for side in range(2)]

    def counts(self, side: int, size: int, outputs: range) -> np.ndarray:
        """The taps that count for some output rows (`side` 0) or columns (1), of an image that has `size` of them."""
        axis, (before, after) = self.window[side], self.counted[side]
        starts = np.arange(outputs.start, outputs.stop) * axis.stride - axis.before
        first = np.clip(-((starts + before) // axis.dilation), 0, axis.kernel)
        return np.clip(-((starts - size - after) // axis.dilation), first, axis.kernel) - first

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        (image,) = arrays
        total = np.zeros(self.infer(image.shape))
        for outputs, inputs in self.window.overlaps(image.shape):
            total[outputs] += image[inputs]
        return (total / np.outer(*self.divisors(image.shape)),)


@dataclass(frozen=True)
class ChannelMax(Selection):
    """Output channel g is the largest of channels g, g + `channels`, ..., by the rules of Darknet's `MaxPool`."""

    channels: int
    indices: bool = False

    def infer(self, *shapes: Shape) -> Shape:
        self.require_indexable(shapes[0])
        return shapes[0][0], self.channels, *Window().output_size(shapes[0])

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        (image,) = arrays
        best = np.full(self.infer(image.shape), -FLT_MAX)
        winner, offsets = np.full(best.shape, -1), _offsets(image)
        for channel in range(image.shape[1]):
            output = channel % self.channels
            wins = image[:, channel] > best[:, output]
            np.copyto(best[:, output], image[:, channel], where=wins)
            np.copyto(winner[:, output], offsets[:, channel], where=wins)
        return (best, winner.astype(np.int32))[: 1 + self.indices]
