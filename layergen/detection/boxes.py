"""From a photo to a network's input, and from its outputs to boxes, by the C that an export has."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from layergen.common.template_folder import TEMPLATES
from layergen.detection.photos import to_image
from layergen.detection.query import Fit, Form, Query, Tensor
from layergen.jit.build import compile_source
from layergen.runtime.library import pointer_to
from layergen.toolchain.compiler import find_compiler

DETECTION = np.dtype([("class_id", "i4"), ("score", "f4"), ("box", "f4", 4), ("box_id", "i4")])
FIRST_SCORE = 5  # in a candidate's row


def tensor(array: np.ndarray) -> Tensor:
    """Of height x width x channels, or of a list of boxes. It does not keep the array alive."""
    order = (2, 0, 1) if array.ndim == 3 else (0, 1)
    shape, strides = [array.shape[axis] for axis in order], [array.strides[axis] // array.itemsize for axis in order]
    return Tensor.of(array.ctypes.data, shape, strides, array.dtype.name)


def least_input(colours: np.ndarray, frame: tuple[int, int], stride: int) -> tuple[int, int]:
    """The frame's height and width, less each whole stride that would hold only padding."""
    query = Query(tensor(colours), frame_height=frame[0], frame_width=frame[1], stride=stride)
    _call("input_size", query, size := np.zeros(2, np.intc))
    return size.item(1), size.item(0)


def fit(
    colours: np.ndarray,
    image: np.ndarray,
    how: Fit,
    bgr: bool = False,
    frame: tuple[int, int] = (0, 0),
    stride: int = 0,
) -> Query:
    """Fills `image` with bytes, or with values from 0 to 1. A grey photo feeds every channel."""
    if image.shape[2] < colours.shape[2]:
        colours = np.asarray(to_image(colours, "L"))[:, :, None]
    if not (1 <= colours.strides[1] <= 4 and (colours.shape[2] == 1 or abs(colours.strides[2]) == 1)):
        colours = colours.copy(order="C")
    query = Query(tensor(colours[:, :, ::-1] if bgr else colours), tensor(image), fit=how, stride=stride)
    query.frame_height, query.frame_width = frame
    query.photo.channel *= colours.shape[2] > 1
    _call("prepare", query, image)
    return query


def candidates(query: Query) -> np.ndarray:
    rows = np.empty((_count(query), FIRST_SCORE + query.heads[0].classes), np.float32)
    _call("candidates", query, rows)
    return rows


def objects(query: Query) -> np.ndarray:
    query.capacity = _count(query) * (query.heads[0].classes if query.heads[0].form == Form.GRID else 1)
    found = np.empty(query.capacity, DETECTION)
    return found[: _call("objects", query, found)]


def _count(query: Query) -> int:
    count = np.zeros(1, np.intc)
    _call("count", query, count)
    return count.item()


def _call(name: str, query: Query, out: np.ndarray) -> int:
    return _function(name)(pointer_to(query), pointer_to(out))


@cache
def _function(name: str) -> Callable[..., int]:
    def text(file: str) -> str:
        return (TEMPLATES / "detection" / file).read_text("utf-8")

    source = re.sub(r'#include "(.*)"', lambda line: text(line[1]), text("python.c"))
    return compile_source(source, find_compiler()).function(name, 2)
