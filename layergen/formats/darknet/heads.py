"""Detection layers: their descriptions, as plain data for whatever decodes boxes, and their part of the graph."""

from dataclasses import dataclass

import numpy as np

from layergen.common.limits import MAX_CFG_LIST
from layergen.errors import SpecError
from layergen.formats.darknet.cfg import Section
from layergen.formats.darknet.translation import Translation
from layergen.graph import Tensor, composites
from layergen.ops import X, Y, Z, call

KINDS = ("yolo", "Gaussian_yolo", "region")
ANCHOR_POINTS = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
NMS_KINDS = ("default", "greedynms", "diounms", "cornersnms")
DEFAULT_BETA = 0.6


@dataclass(frozen=True)
class Head:
    """How to read boxes from the tensor named `output`. Each anchor of each cell has `fields` values."""

    output: str
    kind: str  # one of KINDS; only a region's output has its channels last, and x and y still before their sigmoid
    classes: int
    anchors: tuple[tuple[float, float], ...]  # width and height: in grid cells for a region, else in input pixels
    scale_x_y: float = 1.0  # the output already has it applied
    new_coords: bool = False  # a box is its anchor times (2v)^2 rather than exp(v)
    centre_shift: float = 0.0  # the share of a box's size to add to x and y to reach its centre
    nms_beta: float | None = None  # the exponent of distance-IoU; None suppresses by plain IoU
    stride: float | None = None  # the anchors' pixels in a cell, where they need not be the input's
    logits: bool = False  # all but the boxes' sizes are still before their sigmoid

    @property
    def box_fields(self) -> tuple[int, int, int, int]:
        """Where x, y, w and h are. In a Gaussian head each is followed by its uncertainty."""
        return (0, 2, 4, 6) if self.kind == "Gaussian_yolo" else (0, 1, 2, 3)

    @property
    def objectness_field(self) -> int:
        """The classes follow it."""
        return 8 if self.kind == "Gaussian_yolo" else 4

    @property
    def fields(self) -> int:
        return self.objectness_field + 1 + self.classes


def describe(section: Section) -> Head:
    classes, count = section.integer("classes", 20, least=1), section.integer("num", 1, least=1)
    if count > MAX_CFG_LIST:
        raise SpecError(f"num is {count}; expected at most {MAX_CFG_LIST}")
    sizes = section.numbers("anchors") + [0.5] * (2 * count)
    anchors = tuple(zip(sizes[0 : 2 * count : 2], sizes[1 : 2 * count : 2]))
    if section.kind == "region":
        return Head(str(section.index), section.kind, classes, anchors)

    mask = section.integers("mask") or range(count)
    if not all(0 <= index < count for index in mask):
        raise SpecError(f"mask is {section.text('mask')[:40]}; expected anchors 0 to {count - 1}, as num is {count}")
    scale = section.number("scale_x_y", 1)
    if np.float32(scale) <= 0:
        raise SpecError(f"scale_x_y is {scale:g}; expected a positive number")
    gaussian = section.kind == "Gaussian_yolo"
    betas = {"greedynms": DEFAULT_BETA, "diounms": section.number("beta_nms", DEFAULT_BETA)}
    return Head(
        str(section.index),
        section.kind,
        classes,
        tuple(anchors[index] for index in mask),
        scale_x_y=scale,
        new_coords=not gaussian and section.flag("new_coords"),
        centre_shift=ANCHOR_POINTS[section.text("yolo_point", "center")] if gaussian else 0.0,
        nms_beta=betas.get(section.text("nms_kind")),
    )


def yolo(net: Translation, section: Section, x: Tensor) -> Tensor:
    head = _fitting_head(section, x)
    scales = np.ones((len(head.anchors), head.fields))
    scales[:, head.box_fields[:2]] = head.scale_x_y
    if head.new_coords:
        formula = X if head.scale_x_y == 1 else X * Y + Z
        return net.builder.map(formula, x, net.per_channel(scales), net.per_channel((1 - scales) / 2))
    scales[:, head.box_fields[2:]] = 0  # marks the channels that pass through
    squashed = call("sigmoid", X) if head.scale_x_y == 1 else call("sigmoid", X) * Y + (1 - Y) * 0.5
    return net.builder.map(call("if_greater", Y, 0, squashed, X), x, net.per_channel(scales))


def region(net: Translation, section: Section, x: Tensor) -> Tensor:
    head, builder = _fitting_head(section, x), net.builder
    cells = builder.transpose(x, (0, 2, 3, 1))
    rows = builder.reshape(cells, (x.size // head.fields, head.fields))
    boxes, objectness, classes = (builder.slice(rows, {1: cut}) for cut in (slice(4), slice(4, 5), slice(5, None)))
    if section.flag("softmax"):
        classes = composites.softmax(builder, classes, [1])
    joined = builder.concat([boxes, builder.map(call("sigmoid", X), objectness), classes], 1)
    return builder.reshape(joined, cells.shape)


def _fitting_head(section: Section, x: Tensor) -> Head:
    head = describe(section)
    if x.shape[1] != len(head.anchors) * head.fields:
        raise SpecError(
            f"the input has {x.shape[1]} channels; {len(head.anchors)} anchors and {head.classes} classes "
            f"need filters={len(head.anchors) * head.fields} in the layer before"
        )
    return head
