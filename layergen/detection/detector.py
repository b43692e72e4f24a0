"""`Detector`: a compiled YOLO network, with the steps before and after it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layergen import api
from layergen.common import arguments
from layergen.common.limits import MAX_IMAGE_SIDE
from layergen.detection import boxes, photos
from layergen.detection.labels import Names, class_labels
from layergen.detection.photos import Photo
from layergen.detection.query import Query
from layergen.errors import ModelError
from layergen.formats.darknet import DarknetModel
from layergen.formats.darknet.heads import Head
from layergen.formats.ncnn import NcnnModel
from layergen.formats.ncnn.heads import Activated
from layergen.graph.model import Model


@dataclass(frozen=True)
class Detection:
    """`box` is (x0, y0, x1, y1) in the pixels of the upright photo. It may reach past the edges."""

    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]


class Detector:
    """Finds objects in photos of any size. The network is compiled once, for the file's input size or for `size`.

    `names` is a list of class names or the path of a .names file. `size` is one side or (height, width).
    `options` are those of `compile`, but for `layout`.
    """

    def __init__(
        self,
        model: Model,
        names: Names = None,
        *,
        size: int | tuple[int, int] | None = None,
        **options: Any,
    ) -> None:
        original = model.original if isinstance(model, Model) else model
        if not isinstance(original, DarknetModel | NcnnModel):
            raise arguments.refusal("model", model, "an ncnn or Darknet model from lg.load, which may have anchors")
        self.heads = _usable_heads(original)
        self.names = class_labels(names, self.heads[0].classes)
        self._channels, *sides = _photo_shape(original)
        self.size = _input_size(sides if size is None and all(sides) else size)
        self._letterbox = isinstance(original, DarknetModel) and original.letterbox
        self._nms_beta = original.heads[-1].nms_beta
        shape = (1, *self.size, self._channels)
        source = Activated(model, self.heads) if isinstance(original, NcnnModel) else model
        self.kernel = api.compile(source, shape, layout="NHWC", **options)

    def __call__(self, image: Photo, threshold: float = 0.25, nms: float = 0.45, bgr: bool = False) -> list[Detection]:
        """The objects that score above `threshold`, best first. Boxes of one class overlap by at most `nms`."""
        nms = _fraction("nms", nms)
        query, _outputs = self._run(image, threshold, bgr)
        query.nms = nms
        found = boxes.objects(query)
        fields = zip(found["class_id"].tolist(), found["score"].tolist(), zip(*found["box"].T.tolist()))
        return [Detection(class_id, self.names[class_id], score, box) for class_id, score, box in fields]

    def candidates(self, image: Photo, threshold: float = 0.25, bgr: bool = False) -> np.ndarray:
        """A row for each box before suppression: x, y, w, h as fractions of the photo, objectness, class scores."""
        query, _outputs = self._run(image, threshold, bgr)
        return boxes.candidates(query)

    def __repr__(self) -> str:
        precision = self.kernel.request.options.precision_note
        return f"<Detector: {len(self.names)} classes at {self.size[0]}x{self.size[1]}{precision}>"

    def _run(self, image: Photo, threshold: float, bgr: bool) -> tuple[Query, dict[str, np.ndarray]]:
        """The query points into the outputs, so hold them for as long as it is used."""
        threshold = _fraction("threshold", threshold)
        batch = np.empty((1, *self.size, self._channels), np.float32)
        query = boxes.fit(photos.pixels(image, bgr=bgr), batch[0], self._letterbox)
        outputs = self.kernel.by_name(batch)
        query.set_heads(self.heads, [boxes.tensor(outputs[head.output][0]) for head in self.heads], self._nms_beta)
        query.threshold = threshold
        return query, outputs


def _usable_heads(model: DarknetModel | NcnnModel) -> tuple[Head, ...]:
    heads = tuple(head for head in model.heads if head.output in model.outputs)
    layers, description, weights = ("[yolo], [Gaussian_yolo] or [region]", ".cfg", ".weights")
    if isinstance(model, NcnnModel):
        layers, description, weights = "Yolov3DetectionOutput", ".param", ".bin"
    if not heads:
        raise ModelError(f"{model.name} has no {layers} layer among its outputs")
    if not model.has_weights:
        raise ModelError(
            f"{model.name} was loaded without weights; name its {weights} file, or put it beside the {description}"
        )
    if len({head.classes for head in heads}) > 1:
        raise ModelError(f"the detection layers of {model.name} disagree on classes: {[h.classes for h in heads]}")
    return heads


def _photo_shape(model: Model) -> tuple[Any, ...]:
    """Channels, height and width. A side is None if the file leaves it open."""
    first, *others = model.declared_shapes().values()
    shape = first[1:] if first else (3, None, None)
    if others or len(shape) != 3 or shape[0] not in (1, 3):
        raise ModelError(f"the input of {model.name} has shape {shape}; a photo has 1 or 3 channels")
    return shape


def _input_size(size: Any) -> tuple[int, int]:
    sides = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise arguments.refusal("size", size, "one side or (height, width)")
    height, width = (arguments.integer("size", side, most=MAX_IMAGE_SIDE) for side in sides)
    return height, width


def _fraction(name: str, value: float) -> float:
    if not 0 <= arguments.number(name, value) <= 1:
        raise arguments.refusal(name, value, "a number from 0 to 1")
    return float(value)
