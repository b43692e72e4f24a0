"""`preprocess`: a model that takes a camera's bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layergen import ops
from layergen.common import arguments
from layergen.common.dtypes import DType
from layergen.common.shapes import Frames, Shape, in_layout, to_nchw
from layergen.errors import SpecError
from layergen.graph import Builder, Graph
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape

PIXEL_CHANNELS = (1, 3, 4)


def preprocess(model: Model, mean: Any = 0, std: Any = 255, bgr: bool = False, *, input: str | None = None) -> Model:
    """The model, taking uint8 frames of N x H x W x C whatever `layout` is, and computing (pixel - mean) / std first.

    `mean` and `std` are numbers, or have one for each channel in the model's order. `bgr` reverses the pixels'
    channels before that. `input` names the image, if the model has several.
    """
    if not isinstance(model, Model):
        raise arguments.refusal("model", model, "one from lg.load, lg.from_torch or lg.quantize")
    declared, dtypes = model.declared_shapes(), model.input_dtypes()
    images = [name for name, shape in declared.items() if (shape is None or len(shape) == 4) and not dtypes[name].whole]
    if not images:
        raise SpecError(f"{model.name} has no input of floats with 4 axes; expected one, to compute from the pixels")
    name = images[0] if input is None and len(images) == 1 else arguments.choice("input", input, images)
    _, first, _, last = declared[name] or (None,) * 4
    layout = "NHWC" if last in PIXEL_CHANNELS and first not in PIXEL_CHANNELS else "NCHW"
    means, deviations = _per_channel("mean", mean), _per_channel("std", std)
    if min(map(abs, deviations)) < np.finfo(np.float32).tiny:
        raise arguments.refusal("std", std, "no zero, since pixels are divided by it")
    result = Preprocessed(model, name, layout, means, deviations, arguments.flag("bgr", bgr))
    result.require_channels(last if layout == "NHWC" else first)
    return result


def _per_channel(name: str, given: Any) -> tuple[float, ...]:
    values = arguments.real_array(name, given).squeeze()
    if values.ndim > 1 or not values.size:
        raise arguments.refusal(name, given, "a number, or one for each channel")
    return tuple(arguments.number(name, float(value)) for value in values.reshape(-1))


@dataclass(eq=False, repr=False)
class Preprocessed(Model):
    model: Model
    image: str
    layout: str  # in which the model itself takes that input
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool

    def __post_init__(self) -> None:
        self.name, self.outputs = self.model.name, self.model.outputs
        self.has_weights, self.precision = self.model.has_weights, self.model.precision

    def require_channels(self, channels: int | None) -> None:
        for name, values in ("mean", self.mean), ("std", self.std):
            if channels and len(values) not in (1, channels):
                raise arguments.refusal(name, values, f"a number, or one for each of the {channels} channels")

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return self._framed(self.model.declared_shapes())

    def fixed_shapes(self) -> dict[str, DeclaredShape]:
        return self._framed(self.model.fixed_shapes())

    def axis_names(self) -> dict[str, tuple[str, ...]]:
        names = self.model.axis_names()
        return (
            names | {self.image: in_layout(names[self.image], "NHWC")}
            if self.layout == "NCHW" and self.image in names
            else names
        )

    def input_dtypes(self) -> dict[str, DType]:
        return self.model.input_dtypes() | {self.image: DType.UINT8}

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        """The model within fits itself to the shapes."""
        return self._translated({name: shapes[name] for name in self.inputs}, Builder())

    def translate(self, builder: Builder) -> None:
        pixels = builder.inputs[self.image]
        if len(pixels.shape) != 4:
            raise SpecError(f"the shape of {self.image} is {pixels.shape}; expected N x H x W x C")
        self.require_channels(pixels.shape[3])
        builder.label = "preprocess"
        shape: Shape = (-1,)
        if self.bgr:
            pixels = builder.slice(pixels, {3: slice(None, None, -1)})
        if self.layout == "NCHW":
            pixels, shape = builder.transpose(pixels, to_nchw(4, "NHWC")), (-1, 1, 1)
        mean, factor = (builder.constant(np.reshape(values, shape)) for values in (self.mean, np.reciprocal(self.std)))
        given = builder.inputs | {self.image: builder.map((ops.X - ops.Y) * ops.Z, pixels, mean, factor)}
        inner = self.model.graph({name: tensor.shape for name, tensor in given.items()})
        builder.conditions += inner.conditions
        fed = {tensor: given[name] for name, tensor in inner.inputs.items()}
        builder.nodes += [replace(node, inputs=tuple(fed.get(t, t) for t in node.inputs)) for node in inner.nodes]
        builder.named |= {name: fed.get(tensor, tensor) for name, tensor in (inner.named | inner.outputs).items()}

    def _framed(self, shapes: dict[str, DeclaredShape]) -> dict[str, DeclaredShape]:
        sizes = shapes.get(self.image) or (None,) * 4
        return shapes | {self.image: Frames(in_layout(sizes, "NHWC") if self.layout == "NCHW" else sizes)}
