"""A detector as the structures of templates/detection/query.c, for calling that C and for exporting it."""

from collections.abc import Sequence
from ctypes import POINTER, Structure, c_float, c_int, c_ssize_t, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from layergen.formats.darknet.heads import Head

TYPES = ("float32", "float16", "uint8")
ALL = 2**31 - 1
RANKED_FIELDS = 6


class Form(IntEnum):
    GRID, CENTRES, CORNERS, RANKED = range(4)


class Fit(IntEnum):
    STRETCH, DARKNET, ULTRALYTICS = range(3)


@dataclass(frozen=True)
class ListHead:
    """An output with a column for each box, or a row if they are ranked. Masks' and keypoints' fields come last."""

    output: str
    classes: int
    form: Form
    extras: bool = False  # whether it has such fields

    def form_for(self, columns: int) -> Form:
        """Older end-to-end exports do not say that they are."""
        return Form.RANKED if columns == RANKED_FIELDS and not self.extras else self.form


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Tensor(Structure):
    _fields_ = _fields(
        (c_void_p, "data"), (c_int, "channels height width"), (c_ssize_t, "channel row pixel"), (c_int, "type")
    )

    @staticmethod
    def of(data: int | None, shape: Sequence[int], strides: Sequence[int], dtype: str) -> "Tensor":
        """Of channels x height x width, or of channels x width."""
        if len(shape) == 2:
            shape, strides = (shape[0], 1, shape[1]), (strides[0], 0, strides[1])
        return Tensor(data, *shape, *strides, TYPES.index(dtype))


class Layout(Structure):
    """The C's `head`."""

    _fields_ = _fields(
        (Tensor, "output"),
        (c_int, "form classes"),
        (POINTER(c_float), "anchor_sizes"),
        (c_int, "anchors region logits gaussian new_coords"),
        (c_float, "centre_shift"),
    )


class Query(Structure):
    _fields_ = _fields(
        (Tensor, "photo input"),
        (POINTER(Layout), "heads"),
        (c_int, "head_count fit distance_iou across_classes"),
        (c_float, "beta threshold nms"),
        (c_int, "capacity most frame_width frame_height stride"),
    )

    def set_heads(
        self, heads: Sequence[Head | ListHead], outputs: Sequence[Tensor], nms_beta: float | None, most: int = ALL
    ) -> None:
        """The axes of `outputs` are in the model's own order."""
        layouts = [
            _grid(head, output, self.input) if isinstance(head, Head) else _list(head, output)
            for head, output in zip(heads, outputs)
        ]
        self.heads, self.head_count = (Layout * len(layouts))(*layouts), len(layouts)
        self.distance_iou, self.beta, self.most = nms_beta is not None, nms_beta or 0, most


def _list(head: ListHead, out: Tensor) -> Layout:
    if (form := head.form_for(out.width)) == Form.RANKED:
        out = Tensor(out.data, out.width, 1, out.channels, out.pixel, 0, out.channel, out.type)
    return Layout(out, form, head.classes)


def _grid(head: Head, out: Tensor, image: Tensor) -> Layout:
    if region := head.kind == "region":
        image = out = Tensor(out.data, out.width, out.channels, out.height, out.pixel, out.channel, out.row)
    width, height = (head.stride * out.width, head.stride * out.height) if head.stride else (image.width, image.height)
    sizes = [side for across, down in head.anchors for side in (across / width, down / height)]
    kind = region, head.logits, head.kind == "Gaussian_yolo", head.new_coords, head.centre_shift
    return Layout(out, Form.GRID, head.classes, (c_float * len(sizes))(*sizes), len(head.anchors), *kind)
