"""Convolution and matrix multiplication."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from layergen.common.sizes import Condition
from layergen.errors import SpecError
from layergen.ops.base import Op, Shape
from layergen.ops.elementwise import broadcast, broadcasting
from layergen.ops.expr import Expr, X
from layergen.ops.window import Window

SMALL_SUM = 2**25


@dataclass(frozen=True)
class Conv(Op):
    """Cross-correlation over zero padding.

    Inputs: the image; constant weights (O, C / groups, KH, KW); a constant bias (O,) if `has_bias`; then the
    epilogue's further inputs, each shaped like the output or (1, O, 1, 1). The epilogue's input 0 is the sum.
    """

    window: Window
    groups: int = 1
    has_bias: bool = True
    epilogue: Expr = X

    @property
    def first_extra(self) -> int:
        """Where the epilogue's further inputs start."""
        return 2 + self.has_bias

    def infer(self, *shapes: Shape) -> Shape:
        image, weight = shapes[:2]
        size = self.window.output_size(image)
        if self.groups < 1 or image[1] % self.groups or weight[0] % self.groups:
            raise SpecError(f"groups is {self.groups}; expected a divisor of {image[1]} and {weight[0]} channels")
        expected = (weight[0], image[1] // self.groups, self.window.y.kernel, self.window.x.kernel)
        if weight != expected:
            raise SpecError(f"the weight's shape is {weight}; expected {expected} for an input of shape {image}")
        if self.has_bias and shapes[2] != weight[:1]:
            raise SpecError(f"the bias's shape is {shapes[2]}; expected {weight[:1]}")
        return image[0], weight[0], *size

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        yield from self.window.conditions(shapes[0])
        yield Condition("the number of channels", shapes[0][1], "==", shapes[1][1] * self.groups)

    def flops(self, *shapes: Shape) -> int:
        return 2 * prod(self.infer(*shapes)) * prod(shapes[1][1:])

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        result = self.sums(*arrays[:2])
        if self.has_bias:
            result += arrays[2][:, None, None]
        return (self.epilogue.evaluate([result, *arrays[self.first_extra :]]),)

    def sums(self, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
        batch, channels, height, width = self.infer(image.shape, weight.shape, weight.shape[:1])
        y, x = self.window
        padded = np.pad(image, [(0, 0), (0, 0), *self.window.margins])
        filters = weight.reshape(self.groups, channels // self.groups, *weight.shape[1:])
        total = np.zeros((batch, self.groups, channels // self.groups, height * width), image.dtype)
        for ky, kx in product(range(y.kernel), range(x.kernel)):
            cells = padded[..., ky * y.dilation :: y.stride, kx * x.dilation :: x.stride][..., :height, :width]
            total += np.ascontiguousarray(filters[..., ky, kx]) @ cells.reshape(batch, self.groups, -1, height * width)
        return total.reshape(batch, channels, height, width)

    def window_scale(self, image: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """For each output, its filter's L2 norm times the largest |x| in its window."""
        batch, channels, height, width = self.infer(image.shape, weight.shape, weight.shape[:1])
        pixels = np.abs(image).reshape(batch, self.groups, -1, *image.shape[2:]).max(2)
        peaks = np.zeros((batch, self.groups, height, width))
        for outputs, inputs in self.window.overlaps(image.shape):
            peaks[outputs] = np.maximum(peaks[outputs], pixels[inputs])
        norms = np.linalg.norm(weight.reshape(channels, -1).astype(np.float64), axis=1)
        return peaks.repeat(channels // self.groups, 1) * norms[:, None, None]


@dataclass(frozen=True)
class IntegerConv(Conv):
    """The exact sum of whole numbers, less `zero_point`, times whole weights; then times a scale, plus a bias.

    Inputs: an image of uint8 or int16; constant weights of int8 or int16; the bias (O,); the scale (O,); then the
    epilogue's. Padding is the zero point. Sums fit in int32. A result of that type is the bare sum.
    """

    zero_point: int = 0
    small_sums: bool = False  # whether no input can bring a sum to `SMALL_SUM` in size

    @property
    def first_extra(self) -> int:
        return 4

    def bounded_by(self, weight: np.ndarray) -> "IntegerConv":
        """With `small_sums` as these weights have it, for an image of bytes."""
        filters = weight.reshape(len(weight), -1)
        up, down = filters.clip(0, None).sum(1, np.int64), -filters.clip(None, 0).sum(1, np.int64)
        sides = 255 - self.zero_point, self.zero_point
        largest = max((sides[0] * up + sides[1] * down).max(), (sides[1] * up + sides[0] * down).max())
        return replace(self, small_sums=bool(largest < SMALL_SUM))

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        image, weight, bias, scale = arrays[:4]
        sums = self.sums(image.astype(np.float64) - self.zero_point, weight.astype(np.float64))
        return (self.epilogue.evaluate([sums * scale[:, None, None] + bias[:, None, None], *arrays[4:]]),)


@dataclass(frozen=True)
class MatMul(Op):
    """(..., M, K) times (..., K, N), of equal rank, for operands that are both computed. Leading axes broadcast.

    Further inputs are the epilogue's, whose input 0 is the sum. They have the same rank, and broadcast to the result.
    """

    epilogue: Expr = X

    first_extra = 2

    def infer(self, *shapes: Shape) -> Shape:
        left, right = shapes[:2]
        if len(left) != len(right) or len(left) < 2 or left[-1] != right[-2]:
            raise SpecError(f"cannot multiply matrices of shapes {left} and {right}")
        return *broadcast(left[:-2], right[:-2]), left[-2], right[-1]

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        left, right = shapes[:2]
        yield from broadcasting(left[:-2], right[:-2])
        yield Condition("the number of rows in the second matrix", right[-2], "==", left[-1])

    def flops(self, *shapes: Shape) -> int:
        return 2 * prod(self.infer(*shapes)) * shapes[0][-1]

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return (self.epilogue.evaluate([arrays[0] @ arrays[1], *arrays[2:]]),)
