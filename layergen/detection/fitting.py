"""Fitting a photo to a network's input, by stretching or letterboxing, and boxes back to the photo."""

from dataclasses import dataclass

import numpy as np

from layergen.detection.photos import to_image
from layergen.detection.resizing import resize

LETTERBOX_GREY = 0.5


@dataclass(frozen=True)
class Placement:
    """The photo is resized to `inner` and centred in an input of size `outer`. Both are (height, width)."""

    inner: tuple[int, int]
    outer: tuple[int, int]

    def to_photo(self, rows: np.ndarray) -> np.ndarray:
        """Turns rows that start with x, y, w, h from fractions of the input to fractions of the photo, in place."""
        if self.inner != self.outer:
            zoom = np.divide(self.outer, self.inner)[::-1]
            with np.errstate(over="ignore"):
                rows[:, :2] = (rows[:, :2] - 0.5) * zoom + 0.5
                rows[:, 2:4] *= zoom
        return rows


def place(photo: tuple[int, ...], size: tuple[int, int], *, letterbox: bool) -> Placement:
    if not letterbox:
        return Placement(size, size)
    height = max(1, min(size[0], photo[0] * size[1] // photo[1]))
    width = max(1, min(size[1], photo[1] * size[0] // photo[0]))
    return Placement((height, width), size)


def network_input(colours: np.ndarray, placement: Placement, channels: int) -> np.ndarray:
    """A batch of one NHWC image, with values from 0 to 1."""
    if channels < colours.shape[2]:
        colours = np.asarray(to_image(colours, "L"))[:, :, None]
    batch = np.empty((1, *placement.outer, channels), np.float32)
    if placement.inner != placement.outer:
        batch.fill(LETTERBOX_GREY)
    height, width = placement.inner
    top, left = (placement.outer[0] - height) // 2, (placement.outer[1] - width) // 2
    resize(colours, batch[0, top : top + height, left : left + width])
    return batch
