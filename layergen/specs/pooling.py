"""PyTorch's pooling layers."""

from dataclasses import KW_ONLY

import numpy as np

from layergen import ops
from layergen.common import arguments
from layergen.graph import Builder, Tensor
from layergen.ops import Shape, Window
from layergen.specs import geometry
from layergen.specs.geometry import Padding, Size
from layergen.specs.layer import Layer


class Pooling(Layer):
    """A layer that has a backward pass. Those that take a maximum have the field `return_indices`."""


class WindowPooling(Pooling):
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0

    def __post_init__(self) -> None:
        self._store(kernel_size=geometry.size("kernel_size", self.kernel_size), padding=geometry.padding(self.padding))
        self._store(stride=self.kernel_size if self.stride is None else geometry.size("stride", self.stride))

    def _defaults(self) -> dict[str, object]:
        return super()._defaults() | {"stride": self.kernel_size}

    def _window(self, shape: Shape, dilation: Size = 1) -> Window:
        return geometry.window(shape, self.kernel_size, self.stride or self.kernel_size, self.padding, dilation)

    def _rounded_up(self, window: Window, shape: Shape) -> Window:
        return window if isinstance(self.padding, str) else window.rounded_up(shape)  # "same" rounds up already


class MaxPool2d(WindowPooling):
    """As `torch.nn.MaxPool2d`, but `indices` are offsets into the whole input, in NCHW order."""

    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False
    return_indices: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(geometry.size, "dilation")
        self._check(arguments.flag, "ceil_mode", "return_indices")

    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        window = self._window(x.shape, self.dilation)
        window = self._rounded_up(window, x.shape) if self.ceil_mode else window
        return builder.add(ops.MaxPool(window, indices=self.return_indices), x)


class AvgPool2d(WindowPooling):
    """As `torch.nn.AvgPool2d`."""

    _: KW_ONLY
    ceil_mode: bool = False
    count_include_pad: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(arguments.flag, "ceil_mode", "count_include_pad")

    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        window = self._window(x.shape)
        # Declared padding may count; the overhang that ceil_mode adds never does.
        counted = (window if self.count_include_pad else Window()).margins
        window = self._rounded_up(window, x.shape) if self.ceil_mode else window
        return builder.add(ops.AvgPool(window, counted), x)


class GlobalAvgPool2d(Pooling):
    """The mean of each channel, as N x C x 1 x 1."""

    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        geometry.require_image(x.shape)
        return (builder.reduce("mean", x, (2, 3)),)
