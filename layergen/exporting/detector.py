"""What an export's C needs in order to fit photos to a detector's input and read boxes from its outputs."""

import re
from typing import Any

from layergen.common.dtypes import DType
from layergen.errors import Error
from layergen.graph import Graph, Source
from layergen.graph.model import Model
from layergen.planning.plan import outer_view

MAX_CHANNELS = 1024  # two pixels must fit the C's SPAN


def describe_detector(model: Source, graph: Graph, layout: str) -> dict[str, Any] | None:
    """None unless the model takes images, and gives boxes."""
    if not isinstance(model, Model):
        return None
    from layergen.detection.query import TYPES, Fit, Query, Tensor  # only here, as their package loads Pillow
    from layergen.detection.recipe import recipe_for

    try:
        recipe = recipe_for(model)
        recipe.require_fitting({name: output.shape for name, output in graph.outputs.items()})
    except Error:
        return None
    (image,) = graph.inputs.values()
    views = [outer_view(each, layout) for each in (image, *(graph.outputs[head.output] for head in recipe.heads))]
    if len(image.shape) != 4 or not all(isinstance(size, int) for size in image.shape):
        return None
    if any(view.dtype not in TYPES for view in views) or (image.dtype == DType.UINT8 and not recipe.takes_frames):
        return None
    first, *outputs = (Tensor.of(None, view.shape[1:], view.strides[1:], view.dtype) for view in views)
    if recipe.takes_frames and layout == "NCHW":  # their channels are last in either layout
        first = Tensor(
            None, first.width, first.channels, first.height, first.pixel, first.channel, first.row, first.type
        )
    if first.channels > MAX_CHANNELS or (recipe.fit == Fit.ULTRALYTICS and first.channels not in (1, 3)):
        return None
    query = Query(input=first, fit=recipe.fit)
    recipe.complete(query, outputs)
    return {
        "query": query,
        "recipe": recipe,
        "input_type": image.dtype.c_type,
        "output_type": views[1].dtype.c_type,
        "outputs": [f"output{list(graph.outputs).index(head.output)}" for head in recipe.heads],
        "labels": list(map(_string_literal, recipe.names or ())),
        "batch": image.shape[0],
    }


def _string_literal(text: str) -> str:
    """In UTF-8. Octal escapes have at most three digits, so what follows one cannot join it."""
    escaped = re.sub(rb"[^\w ,.'()+-]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return f'"{escaped.decode()}"'
