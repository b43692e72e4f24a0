"""What an export's C needs in order to fit photos to a detector's input and read boxes from its outputs."""

import re
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.shapes import in_layout, to_nchw
from layergen.common.sizes import is_open, settled
from layergen.errors import Error
from layergen.graph import Graph, Source, core
from layergen.graph.model import Model
from layergen.kernels.view import View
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
        recipe.require_fitting({name: settled(output.shape) for name, output in graph.outputs.items()})
    except Error:
        return None
    (image,) = graph.inputs.values()
    opened, view_of = is_open(*image.shape), _axes_view if is_open(*image.shape) else outer_view
    views = [view_of(each, layout) for each in (image, *(graph.outputs[head.output] for head in recipe.heads))]
    if len(image.shape) != 4:
        return None
    if any(view.dtype not in TYPES for view in views) or (image.dtype == DType.UINT8 and not recipe.takes_frames):
        return None
    first, *outputs = (Tensor.of(None, view.shape[1:], view.strides[1:], view.dtype) for view in views)
    if recipe.takes_frames and layout == "NCHW":  # their channels are last in either layout
        first = Tensor(
            None, first.width, first.channels, first.height, first.pixel, first.channel, first.row, first.type
        )
    if opened:
        in_c = in_layout(image.shape, layout)
        channels, *sides = (in_c[axis] for axis in (first.channel, first.row, first.pixel))
        if is_open(channels):
            return None
        first.channels = channels
    if first.channels > MAX_CHANNELS or (recipe.fit == Fit.ULTRALYTICS and first.channels not in (1, 3)):
        return None
    query = Query(input=first, fit=recipe.fit)
    if opened:
        frame = [usual if usual and is_open(side) else settled(side) for side, usual in zip(sides, recipe.size)]
        query.frame_height, query.frame_width = frame
        query.stride = recipe.stride * all(map(is_open, sides))
    recipe.complete(query, outputs)
    return {
        "query": query,
        "recipe": recipe,
        "input_type": image.dtype.c_type,
        "output_type": views[1].dtype.c_type,
        "outputs": [f"output{list(graph.outputs).index(head.output)}" for head in recipe.heads],
        "labels": list(map(_string_literal, recipe.names or ())),
        "batch": 1 if is_open(image.shape[0]) else image.shape[0],
    }


def _axes_view(tensor: core.Tensor, layout: str) -> View:
    """Where sizes are open, strides stand for axes in NAME_sizes, and images have one pixel, for the C to scale."""
    rank = len(tensor.shape)
    return View((1,) * rank if rank == 4 else settled(tensor.shape), to_nchw(rank, layout), tensor.dtype)


def _string_literal(text: str) -> str:
    """In UTF-8. Octal escapes have at most three digits, so what follows one cannot join it."""
    escaped = re.sub(rb"[^\w ,.'()+-]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return f'"{escaped.decode()}"'
