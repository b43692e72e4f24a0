"""Yolov3DetectionOutput. How many boxes it finds depends on the data, so a model ends at the blobs that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.darknet.heads import Head
from layergen.formats.ncnn.param import Layer
from layergen.graph import Builder, Graph, Source
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape
from layergen.ops import Shape, X, Y, call

KIND = "Yolov3DetectionOutput"


def describe(layer: Layer) -> list[Head]:
    """One for each blob that it reads. They hold for the blobs once those are `Activated`."""
    classes, count = layer.integer(0, 20, least=1), layer.integer(1, 5, least=1)
    anchors = list(zip(layer.numbers(4)[::2], layer.numbers(4)[1::2]))
    mask, strides = list(map(_index, layer.numbers(5))), layer.numbers(6)[: len(layer.inputs)]
    if len(mask) < count * len(layer.inputs) or not all(index in range(len(anchors)) for index in mask):
        raise ModelError(f"id 5 (the mask) does not pick {count} of {len(anchors)} anchors for each input")
    if len(strides) < len(layer.inputs) or min(strides, default=1) <= 0:
        raise ModelError("id 6 does not hold a positive stride for each input")
    picked = [anchors[int(index)] for index in mask]
    return [
        Head(blob, "yolo", classes, tuple(picked[place * count : (place + 1) * count]), stride=strides[place])
        for place, blob in enumerate(layer.inputs)
    ]


@dataclass(eq=False, repr=False)
class Activated(Source):
    """A model whose heads are as Darknet's layers give them: with a sigmoid on all but the boxes' sizes."""

    model: Model
    heads: tuple[Head, ...]

    def __post_init__(self) -> None:
        self.precision = self.model.precision

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return self.model.declared_shapes()

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        graph, builder, outputs = self.model.graph(shapes), Builder(), {}
        for head in self.heads:
            x, channels = graph.outputs[head.output], len(head.anchors) * head.fields
            if len(x.shape) != 4 or x.shape[1] != channels:
                raise SpecError(f"{head.output!r} has shape {x.shape}; expected an image of {channels} channels")
            is_size = builder.constant(np.isin(np.arange(channels) % head.fields, head.box_fields[2:])[:, None, None])
            builder.label = head.output
            outputs[head.output] = builder.map(call("if_greater", Y, 0, X, call("sigmoid", X)), x, is_size)
        return Graph(graph.inputs, outputs, (*graph.nodes, *builder.nodes), graph.named | outputs).pruned()


def _index(value: float) -> float:
    """ncnn reads the mask as floats, and its optimiser writes their bits as integers."""
    return np.int32(value).view(np.float32).item() if isinstance(value, int) and 2**23 <= value < 2**31 else value
