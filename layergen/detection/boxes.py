"""From the outputs of detection layers to candidate rows: x, y, w, h, objectness, then a score for each class."""

from dataclasses import dataclass

import numpy as np

from layergen.formats.darknet.heads import Head

OBJECTNESS = 4
FIRST_SCORE = 5


@dataclass(frozen=True)
class Detection:
    """`box` is (x0, y0, x1, y1) in the pixels of the upright photo. It may reach past the edges."""

    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]


def decode(head: Head, output: np.ndarray, size: tuple[int, int], threshold: float) -> np.ndarray:
    """The candidates in one image's output, as fractions of a network input of `size`, by row, column and anchor."""
    region = head.kind == "region"
    cells = output if region else output.transpose(1, 2, 0)
    height, width = cells.shape[:2]
    cells = cells.reshape(height, width, len(head.anchors), head.fields)
    row, column, anchor = np.nonzero((cells[..., head.objectness_field] > threshold) | region)
    fields = cells[row, column, anchor]
    centres, sides = fields[:, head.box_fields[:2]], fields[:, head.box_fields[2:]]
    objectness = fields[:, head.objectness_field, None]

    rows = np.empty((len(fields), FIRST_SCORE + head.classes), np.float32)
    with np.errstate(all="ignore"):
        if region:
            centres = 1 / (1 + np.exp(-centres))
        anchors = np.divide(head.anchors, (width, height) if region else size[::-1])
        rows[:, 2:4] = anchors[anchor] * (4 * sides**2 if head.new_coords else np.exp(sides))
        rows[:, 0] = (column + centres[:, 0]) / width
        rows[:, 1] = (row + centres[:, 1]) / height
        if head.centre_shift:
            rows[:, :2] += head.centre_shift * rows[:, 2:4]
        scores = objectness * fields[:, head.objectness_field + 1 :]
        if head.kind == "Gaussian_yolo":
            scores *= 1 - fields[:, 1 : head.objectness_field : 2].mean(axis=1, keepdims=True)
    rows[:, OBJECTNESS, None] = 1 if region else objectness
    rows[:, FIRST_SCORE:] = np.where(scores > threshold, scores, 0)
    return rows
