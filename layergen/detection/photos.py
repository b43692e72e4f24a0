"""Any photo as upright 8-bit pixels."""

import struct
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from layergen.errors import ModelError, SpecError
from layergen.limits import MAX_IMAGE_SIDE

Photo = str | PathLike[str] | Image.Image | ArrayLike


def pixels(photo: Photo, *, bgr: bool = False) -> np.ndarray:
    """H x W x 3 RGB or H x W x 1 grey, as a view where possible. Alpha is dropped, as Darknet drops it.

    `bgr` gives the order of pixels that are already in memory. A file says its own.
    """
    from_file = isinstance(photo, str | PathLike)
    array = _decode(photo) if isinstance(photo, str | PathLike | Image.Image) else _as_array(photo)
    shape = array.shape
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4 or not 1 <= min(shape) <= max(shape) <= MAX_IMAGE_SIDE:
        raise SpecError(f"the image's shape is {shape}; expected height x width x 3, or grey, or with alpha")
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise SpecError(f"the image holds {array.dtype}; expected uint8 (0 to 255) or uint16")
    if array.itemsize == 2:
        array = (array >> 8).astype(np.uint8)
    colours = array[:, :, :3] if array.shape[2] >= 3 else array[:, :, :1]
    return colours[:, :, ::-1] if bgr and not from_file else colours


def to_image(colours: np.ndarray, mode: str) -> Image.Image:
    """A new picture from the result of `pixels`."""
    return Image.fromarray(colours[:, :, 0] if colours.shape[2] == 1 else colours).convert(mode)


def _as_array(photo: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(photo)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SpecError(f"the image is not a path, a PIL image or an array: {error}") from error


def _decode(photo: str | PathLike[str] | Image.Image) -> np.ndarray:
    try:
        if isinstance(photo, Image.Image):
            return _upright(photo)
        with Image.open(photo) as image:
            return _upright(image)
    except (OSError, TypeError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        name = "the PIL image" if isinstance(photo, Image.Image) else photo
        raise ModelError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _upright(image: Image.Image) -> np.ndarray:
    # Pillow widens some 16-bit files to mode I, and its own conversion from the wide modes clips them to white.
    deep = image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
    if not deep and image.mode in ("I", "F"):
        raise ValueError(f"its mode is {image.mode}, whose range is unknown; expected 8 or 16 bits a channel")
    image = ImageOps.exif_transpose(image)
    if deep:
        return np.asarray(image).astype(np.uint16)
    return np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGBA"))
