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
from layergen.detection.query import Fit, Query
from layergen.detection.recipe import recipe_for
from layergen.errors import ModelError, SpecError
from layergen.graph.model import Model
from layergen.graph.preprocessing import preprocess


@dataclass(frozen=True)
class Detection:
    """`box` is (x0, y0, x1, y1) in the pixels of the upright photo. Darknet's may reach past the edges."""

    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]


class Detector:
    """Finds objects in photos of any size. The network is compiled once, for the file's input size or for `size`.

    An Ultralytics model with dynamic axes takes less than that, where a photo would be padded.

    `names` is a list of class names or the path of a .names file, in place of the model's own. `size` is one side or
    (height, width). `options` are those of `compile`, but for `shape`, `typical` and `layout`.
    """

    def __init__(
        self,
        model: Model,
        names: Names = None,
        *,
        size: int | tuple[int, int] | None = None,
        **options: Any,
    ) -> None:
        if own := sorted(options.keys() & {"shape", "typical", "layout"}):
            raise SpecError(f"{own[0]} was given; expected size=, since a detector fits each photo to the input itself")
        self._recipe = recipe = recipe_for(model)
        if recipe.channels not in (1, 3):
            raise ModelError(f"the input of {model.name} has {recipe.channels} channels; a photo has 1 or 3 channels")
        self.heads = recipe.heads
        if len({head.classes for head in self.heads}) > 1:
            counts = [head.classes for head in self.heads]
            raise ModelError(f"the detection layers of {model.name} disagree on classes: {counts}")
        self.names = class_labels(recipe.names if names is None else names, self.heads[0].classes)
        self.size = _input_size(recipe.size if size is None and all(recipe.size) else size)
        if recipe.fit == Fit.ULTRALYTICS and not recipe.takes_frames:  # it resizes to bytes
            model = preprocess(model)
        sizes = [(None, None), self.size] if recipe.stride else [self.size]
        shapes = [(batch, *sides, recipe.channels) for sides in sizes for batch in dict.fromkeys([1, recipe.batch])]
        for shape in shapes:
            whole = shape[0], *self.size, recipe.channels
            try:
                self.kernel = api.compile(model, shape, typical=whole, layout="NHWC", **options)
                break
            except SpecError:
                if shape == shapes[-1]:
                    raise
        outputs = {port.name: port.shape for port in self.kernel.direct({self.kernel.inputs[0]: whole}).call.outputs}
        recipe.require_fitting({name: (n, *rest[2:], *rest[:2]) for name, (n, *rest) in outputs.items()})

    def __call__(
        self, image: Photo, threshold: float | None = None, nms: float | None = None, bgr: bool = False
    ) -> list[Detection]:
        """The objects that score above `threshold`, best first. Boxes of one class overlap by at most `nms`.

        The defaults are those of the model's makers: 0.25, and 0.45 for Darknet or 0.7 for Ultralytics.
        """
        nms = self._recipe.nms if nms is None else _fraction("nms", nms)
        query, _outputs = self._run(image, threshold, bgr)
        query.nms = nms
        found = boxes.objects(query)
        fields = zip(found["class_id"].tolist(), found["score"].tolist(), zip(*found["box"].T.tolist()))
        return [Detection(class_id, self.names[class_id], score, box) for class_id, score, box in fields]

    def candidates(self, image: Photo, threshold: float | None = None, bgr: bool = False) -> np.ndarray:
        """A row for each box before suppression: x, y, w, h as fractions of the photo, objectness, class scores."""
        query, _outputs = self._run(image, threshold, bgr)
        return boxes.candidates(query)

    def __repr__(self) -> str:
        precision = self.kernel.request.options.precision_note
        return f"<Detector: {len(self.names)} classes at {self.size[0]}x{self.size[1]}{precision}>"

    def _run(self, image: Photo, threshold: float | None, bgr: bool) -> tuple[Query, dict[str, np.ndarray]]:
        """The query points into the outputs, so hold them for as long as it is used."""
        threshold = self._recipe.threshold if threshold is None else _fraction("threshold", threshold)
        (port,) = self.kernel.signature.inputs
        colours, stride = photos.pixels(image, bgr=bgr), self._recipe.stride * self.kernel.signature.is_open
        shape = port.shape[0], *(boxes.least_input(colours, self.size, stride) if stride else self.size), port.shape[3]
        try:
            self.kernel.direct({port.name: shape})
        except SpecError:  # a sliver may have fewer boxes than an end-to-end model picks
            shape = shape[0], *self.size, shape[3]
        batch = np.empty(shape, port.dtype.value)
        batch[1:] = 0
        query = boxes.fit(colours, batch[0], self._recipe.fit, self._recipe.bgr, self.size, stride)
        outputs = self.kernel.by_name(batch)
        self._recipe.complete(query, [boxes.tensor(outputs[head.output][0]) for head in self.heads])
        query.threshold = threshold
        return query, outputs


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
