"""A detector as the structures of templates/detection/detector.c, for calling that C and for exporting it."""

from collections.abc import Sequence
from ctypes import POINTER, Structure, c_float, c_int, c_ssize_t, c_void_p
from typing import Any

from layergen.formats.darknet.heads import Head


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Tensor(Structure):
    _fields_ = _fields((c_void_p, "data"), (c_int, "channels height width"), (c_ssize_t, "channel row pixel"))


class Grid(Structure):
    """The C's `head`."""

    _fields_ = _fields(
        (Tensor, "output"),
        (POINTER(c_float), "anchor_sizes"),
        (c_int, "anchors classes region gaussian new_coords"),
        (c_float, "centre_shift"),
    )


class Query(Structure):
    _fields_ = _fields(
        (Tensor, "photo input"),
        (POINTER(Grid), "heads"),
        (c_int, "head_count letterbox distance_iou"),
        (c_float, "beta threshold nms"),
        (c_int, "capacity"),
    )

    def set_heads(self, heads: Sequence[Head], outputs: Sequence[Tensor], nms_beta: float | None) -> None:
        """The axes of `outputs` are in Darknet's own order."""
        grids = [_grid(head, output, self.input) for head, output in zip(heads, outputs)]
        self.heads, self.head_count = (Grid * len(grids))(*grids), len(grids)
        self.distance_iou, self.beta = nms_beta is not None, nms_beta or 0


def _grid(head: Head, out: Tensor, image: Tensor) -> Grid:
    if region := head.kind == "region":
        image = out = Tensor(out.data, out.width, out.channels, out.height, out.pixel, out.channel, out.row)
    width, height = (head.stride * out.width, head.stride * out.height) if head.stride else (image.width, image.height)
    sizes = [side for across, down in head.anchors for side in (across / width, down / height)]
    kind = region, head.kind == "Gaussian_yolo", head.new_coords, head.centre_shift
    return Grid(out, (c_float * len(sizes))(*sizes), len(head.anchors), head.classes, *kind)
