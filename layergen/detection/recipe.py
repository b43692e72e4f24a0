"""What a model's makers do before and after its network, for `Detector` and for exports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layergen.common import arguments
from layergen.common.shapes import Shape
from layergen.detection.query import ALL, RANKED_FIELDS, Fit, Form, ListHead, Query, Tensor
from layergen.errors import ModelError, SpecError
from layergen.formats import ultralytics
from layergen.formats.darknet import DarknetModel
from layergen.formats.darknet.heads import Head
from layergen.formats.ncnn import NcnnModel
from layergen.graph.model import Model
from layergen.graph.preprocessing import Preprocessed

BOXED_TASKS = ("detect", "segment", "pose")


@dataclass(frozen=True)
class Recipe:
    heads: tuple[Head | ListHead, ...]
    fit: Fit
    names: tuple[str, ...] | None = None
    threshold: float = 0.25
    nms: float = 0.45
    nms_beta: float | None = None
    across_classes: bool = False  # a box suppresses those of other classes too
    most: int = ALL  # detections in a photo
    batch: int = 1
    channels: int = 3
    size: tuple[int | None, int | None] = (None, None)
    stride: int = 0  # by which an input of any size is cut down to the photo, if the makers do that
    takes_frames: bool = False  # the model is from `preprocess`
    bgr: bool = False  # the order of those frames

    def complete(self, query: Query, outputs: Sequence[Tensor]) -> None:
        query.set_heads(self.heads, outputs, self.nms_beta, self.most)
        query.across_classes = self.across_classes

    def require_fitting(self, shapes: Mapping[str, Shape]) -> None:
        """The C trusts the heads to describe their outputs. Images are NCHW."""
        for head in self.heads:
            shape = shapes[head.output]
            if isinstance(head, Head):
                channels, axis = len(head.anchors) * head.fields, 3 if head.kind == "region" else 1
                if len(shape) != 4 or shape[axis] != channels:
                    raise SpecError(f"{head.output!r} has shape {shape}; expected an image of {channels} channels")
                continue
            ranked = len(shape) == 3 and head.form_for(shape[2]) == Form.RANKED
            fields, axis = (RANKED_FIELDS, 2) if ranked else (4 + head.classes, 1)
            if len(shape) != 3 or shape[axis] < fields or (shape[axis] > fields and not head.extras):
                raise ModelError(
                    f"{head.output!r} has shape {shape}; expected {fields} values along axis {axis} of 3, "
                    f"as the metadata names {head.classes} classes"
                )


def recipe_for(model: Any) -> Recipe:
    """Raises an error that says why, if the model is no detector."""
    loaded: Any = model
    frames: Any = None
    while isinstance(loaded, Model) and isinstance(loaded := loaded.original, Preprocessed):
        loaded, frames = loaded.model, loaded
    if isinstance(loaded, Model) and ultralytics.is_export(getattr(loaded, "metadata", {})):
        recipe = _ultralytics(loaded)
    elif isinstance(loaded, DarknetModel | NcnnModel):
        recipe = _darknet(loaded)
    else:
        expected = "an ncnn or Darknet model from lg.load, or an ONNX model with Ultralytics' metadata"
        raise arguments.refusal("model", model, expected)
    if not loaded.has_weights:
        description, weights = (".param", ".bin") if isinstance(loaded, NcnnModel) else (".cfg", ".weights")
        raise ModelError(
            f"{loaded.name} was loaded without weights; name its {weights} file, or put it beside the {description}"
        )
    first, *others = loaded.declared_shapes().values()
    if others or len(first := first or (None,) * 4) != 4:
        raise ModelError(f"{loaded.name} takes {loaded.declared_shapes()}; a photo is one image of 1 or 3 channels")
    batch, channels, height, width = first
    return replace(
        recipe,
        batch=batch or 1,
        channels=channels or recipe.channels,
        size=(height or recipe.size[0], width or recipe.size[1]),
        stride=0 if height or width or isinstance(loaded, NcnnModel) else recipe.stride,  # ncnn's has its anchors fixed
        takes_frames=frames is not None,
        bgr=frames is not None and frames.bgr,
    )


def _darknet(model: DarknetModel | NcnnModel) -> Recipe:
    heads = tuple(head for head in model.heads if head.output in model.outputs)
    if not heads:
        layers = "Yolov3DetectionOutput" if isinstance(model, NcnnModel) else "[yolo], [Gaussian_yolo] or [region]"
        hint = ", and no metadata.yaml from Ultralytics beside it" if isinstance(model, NcnnModel) else ""
        raise ModelError(f"{model.name} has no {layers} layer among its outputs{hint}")
    letterbox = isinstance(model, DarknetModel) and model.letterbox
    return Recipe(heads, Fit.DARKNET if letterbox else Fit.STRETCH, nms_beta=model.heads[-1].nms_beta)


def _ultralytics(model: Any) -> Recipe:
    export = ultralytics.describe(model.name, model.metadata)
    if export.task not in BOXED_TASKS:
        raise ModelError(
            f"the task of {model.name} is {export.task!r}; expected one with upright boxes: {', '.join(BOXED_TASKS)}"
        )
    if "RTDETR" in export.head:
        raise ModelError(f"{model.name} has an RT-DETR head, whose boxes are not decoded; lg.compile runs its network")
    form = Form.RANKED if export.end_to_end else Form.CENTRES
    head = ListHead(model.outputs[0], len(export.names), form, extras=export.task != "detect")
    recipe = Recipe(
        (head,),
        Fit.ULTRALYTICS,
        export.names,
        nms=0.7,
        most=300,
        channels=export.channels,
        size=export.size,
        stride=export.stride,
    )
    if not (cut := getattr(model, "suppression", None)):
        return recipe
    return replace(
        recipe,
        heads=(replace(head, form=Form.CORNERS if cut.corners else Form.CENTRES),),
        threshold=max(recipe.threshold, cut.threshold or 0),
        nms=recipe.nms if cut.overlap is None else cut.overlap,
        across_classes=cut.across_classes,
        most=int(cut.most) if 0 < (cut.most or 0) < recipe.most else recipe.most,
    )
