"""Every type of layer, and which of a file's layers can and must be translated."""

from collections.abc import Iterable, Iterator, Sequence

from layergen.formats.ncnn import (
    convolution,
    elementwise,
    extents,
    int8,
    matrices,
    movement,
    normalization,
    pooling,
    recurrent,
    reductions,
)
from layergen.formats.ncnn.param import Layer
from layergen.formats.refusal import Fault

_FAMILIES = convolution, matrices, recurrent, pooling, normalization, elementwise, reductions, movement, extents, int8
KINDS = {name: kind for family in _FAMILIES for name, kind in family.KINDS.items()}

# Not supported, but known to keep nothing in the .bin, so that the weights of later layers can still be found.
_WEIGHTLESS = {
    "DetectionOutput",
    "PSROIPooling",
    "PriorBox",
    "Proposal",
    "ROIAlign",
    "ROIPooling",
    "YoloDetectionOutput",
    "Yolov3DetectionOutput",
}


def needed(layers: Sequence[Layer], outputs: Iterable[str]) -> list[Layer]:
    blobs, kept = set(outputs), []
    for layer in reversed(layers):
        if blobs.intersection(layer.outputs):
            kept.append(layer)
            blobs.update(layer.inputs)
    return kept[::-1]


def problems(layer: Layer) -> list[str]:
    if layer.kind not in KINDS:
        return ["this type of layer is not supported"]
    return list(KINDS[layer.kind].problems(layer))


def readable(layers: Sequence[Layer]) -> Sequence[Layer]:
    """The layers before the first whose share of the .bin is unknown."""
    for index, layer in enumerate(layers):
        weightless = KINDS[layer.kind].stored is None if layer.kind in KINDS else layer.kind in _WEIGHTLESS
        if not weightless and problems(layer):
            return layers[:index]
    return layers


def miswired(layers: Sequence[Layer]) -> Iterator[Fault]:
    first: dict[str, int] = {}
    for layer in layers:
        for blob in layer.inputs:
            first.setdefault(blob, layer.line)
        for blob in layer.outputs:
            if blob in first:
                yield layer.locate(f"its output {blob!r} is already used on line {first[blob]}")
            first.setdefault(blob, layer.line)
