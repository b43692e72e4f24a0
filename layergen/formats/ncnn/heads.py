"""Yolov3DetectionOutput. How many boxes it finds depends on the data, so a model ends at the blobs that it reads."""

import numpy as np

from layergen.errors import ModelError
from layergen.formats.darknet.heads import Head
from layergen.formats.ncnn.param import Layer

KIND = "Yolov3DetectionOutput"


def describe(layer: Layer) -> list[Head]:
    """One for each blob that it reads."""
    classes, count = layer.integer(0, 20, least=1), layer.integer(1, 5, least=1)
    anchors = list(zip(layer.numbers(4)[::2], layer.numbers(4)[1::2]))
    mask, strides = list(map(_index, layer.numbers(5))), layer.numbers(6)[: len(layer.inputs)]
    if len(mask) < count * len(layer.inputs) or not all(index in range(len(anchors)) for index in mask):
        raise ModelError(f"id 5 (the mask) does not pick {count} of {len(anchors)} anchors for each input")
    if len(strides) < len(layer.inputs) or min(strides, default=1) <= 0:
        raise ModelError("id 6 does not hold a positive stride for each input")
    picked = [anchors[int(index)] for index in mask]
    return [
        Head(blob, "yolo", classes, tuple(picked[place * count : (place + 1) * count]), stride=stride, logits=True)
        for place, (blob, stride) in enumerate(zip(layer.inputs, strides))
    ]


def _index(value: float) -> float:
    """ncnn reads the mask as floats, and its optimiser writes their bits as integers."""
    return np.int32(value).view(np.float32).item() if isinstance(value, int) and 2**23 <= value < 2**31 else value
