"""The numbers that a Darknet detector's C needs in order to fit photos to its input and read boxes from its outputs."""

from dataclasses import dataclass

from layergen.formats.darknet import DarknetModel
from layergen.formats.darknet.heads import Head
from layergen.graph import Graph, Source
from layergen.kernels.view import View
from layergen.planning.plan import outer_view


@dataclass(frozen=True)
class Grid:
    """A head in the C argument `output`, whose `view` has the axes image, channel, row and column."""

    head: Head
    output: str
    view: View
    anchors: list[tuple[float, float]]  # as fractions of the network's input
    first_box: int  # boxes are numbered by head, row, column and anchor


@dataclass(frozen=True)
class DetectorLayout:
    input: View
    grids: list[Grid]
    letterbox: bool
    nms_beta: float | None


def describe_detector(model: Source, graph: Graph, layout: str) -> DetectorLayout | None:
    """None unless the model has detection layers among its outputs."""
    if not isinstance(model, DarknetModel):
        return None
    (image,) = graph.inputs.values()
    heads = [head for head in model.heads if head.output in graph.outputs]
    if not heads or len(image.shape) != 4:
        return None
    grids, boxes = [], 0
    for head in heads:
        view = outer_view(graph.outputs[head.output].shape, layout)
        view = view.transposed((0, 3, 1, 2)) if head.kind == "region" else view
        height, width = (view if head.kind == "region" else image).shape[2:]
        anchors = [(across / width, down / height) for across, down in head.anchors]
        grids.append(Grid(head, f"output{list(graph.outputs).index(head.output)}", view, anchors, boxes))
        boxes += view.shape[2] * view.shape[3] * len(anchors)
    return DetectorLayout(outer_view(image.shape, layout), grids, model.letterbox, model.heads[-1].nms_beta)
