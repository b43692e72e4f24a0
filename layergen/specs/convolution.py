"""The layers that have weights."""

from dataclasses import KW_ONLY
from math import prod

import numpy as np

from layergen import ops
from layergen.common import arguments
from layergen.common.limits import MAX_WEIGHT_FLOATS
from layergen.common.sizes import greater
from layergen.errors import SpecError
from layergen.graph import Builder, Tensor, borders
from layergen.ops import Shape, Window
from layergen.specs import activations, geometry
from layergen.specs.activations import Activation
from layergen.specs.geometry import Padding, Size
from layergen.specs.layer import Layer

BORDERS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Conv2d(Layer):
    """As `torch.nn.Conv2d`, with a fused `activation`, uneven or "same" padding, and a `pad_value`."""

    in_channels: int
    out_channels: int
    kernel_size: Size
    stride: Size = 1
    padding: Padding = 0
    dilation: Size = 1
    groups: int = 1
    bias: bool = True
    padding_mode: str = "zeros"
    _: KW_ONLY
    activation: str | Activation | None = None
    pad_value: float = 0.0

    def __post_init__(self) -> None:
        self._check(arguments.integer, "in_channels", "out_channels", "groups")
        self._check(geometry.size, "kernel_size", "stride", "dilation")
        self._check(arguments.flag, "bias")
        self._check(arguments.number, "pad_value")
        self._store(
            padding=geometry.padding(self.padding),
            padding_mode=arguments.choice("padding_mode", self.padding_mode, ["zeros", *BORDERS]),
            activation=activations.normalized(self.activation),
        )
        if self.in_channels % self.groups or self.out_channels % self.groups:
            expected = f"a divisor of in_channels ({self.in_channels}) and out_channels ({self.out_channels})"
            raise arguments.refusal("groups", self.groups, expected)
        if self.pad_value and self.padding_mode != "zeros":
            raise arguments.refusal("pad_value", self.pad_value, f"0 with padding_mode={self.padding_mode!r}")
        self.parameter_shapes()

    def parameter_shapes(self) -> dict[str, Shape]:
        weight = (self.out_channels, self.in_channels // self.groups, *geometry.pair(self.kernel_size))
        return _parameter_shapes(weight, self.bias)

    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        inner_product = len(x.shape) == 2 and self.kernel_size == 1
        if not inner_product:
            geometry.require_image(x.shape)
        if x.shape[1] != self.in_channels:
            raise SpecError(f"the input has {x.shape[1]} channels; expected in_channels, {self.in_channels}")
        if inner_product:
            return (_inner_product(builder, x, parameters, self.activation, self.groups),)
        window = geometry.window(x.shape, self.kernel_size, self.stride, self.padding, self.dilation)
        if self.pad_value or self.padding_mode != "zeros":
            x = self._padded(builder, x, window)
            window = window.unpadded()
        conv = ops.Conv(window, self.groups, self.bias, activations.epilogue(self.activation))
        return builder.add(conv, x, *map(builder.constant, parameters))

    def _padded(self, builder: Builder, x: Tensor, window: Window) -> Tensor:
        window.output_size(x.shape)  # refuses an image that is too small before it is padded
        if self.padding_mode == "zeros":
            return builder.pad(x, [(0, 0), (0, 0), *window.margins], self.pad_value)
        for axis, sides in enumerate(window.margins, start=2):
            size = x.shape[axis]
            most = {"reflect": size - 1, "circular": size}.get(self.padding_mode, widest := greater(*sides))
            if not builder.at_least(f"the widest padding that axis {axis} allows", most, widest):
                expected = f"at most {most} to {self.padding_mode}-pad an axis of {size}"
                raise arguments.refusal("padding", widest, expected)
        return borders.pad(builder, x, [(0, 0), (0, 0), *window.margins], BORDERS[self.padding_mode])


class Linear(Layer):
    """As `torch.nn.Linear`. An input whose last axis is not `in_features` is first flattened after its batch axis."""

    in_features: int
    out_features: int
    bias: bool = True
    _: KW_ONLY
    activation: str | Activation | None = None

    def __post_init__(self) -> None:
        self._check(arguments.integer, "in_features", "out_features")
        self._check(arguments.flag, "bias")
        self._store(activation=activations.normalized(self.activation))
        self.parameter_shapes()

    def parameter_shapes(self) -> dict[str, Shape]:
        return _parameter_shapes((self.out_features, self.in_features), self.bias)

    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        if x.shape[-1:] != (self.in_features,):
            if len(x.shape) < 3 or prod(x.shape[1:]) != self.in_features:
                raise SpecError(
                    f"the input's shape is {x.shape}; expected in_features, {self.in_features}, "
                    "as its last axis or as the size of one item"
                )
            x = builder.reshape(x, (x.shape[0], self.in_features))
        return (_inner_product(builder, x, parameters, self.activation),)


def _parameter_shapes(weight: Shape, bias: bool) -> dict[str, Shape]:
    if prod(weight) > MAX_WEIGHT_FLOATS:
        raise SpecError(f"the weight's shape is {weight}; expected at most {MAX_WEIGHT_FLOATS} elements")
    return {"weight": weight, "bias": weight[:1]} if bias else {"weight": weight}


def _inner_product(
    builder: Builder,
    x: Tensor,
    parameters: tuple[np.ndarray, ...],
    activation: str | Activation | None,
    groups: int = 1,
) -> Tensor:
    """A 1x1 convolution along the last axis."""
    weight, *bias = parameters
    conv = ops.Conv(Window(), groups, bool(bias), activations.epilogue(activation))
    rows = builder.reshape(x, (prod(x.shape[:-1]), x.shape[-1], 1, 1))
    product = builder.apply(conv, rows, *map(builder.constant, [weight.reshape(len(weight), -1, 1, 1), *bias]))
    return builder.reshape(product, (*x.shape[:-1], len(weight)))
