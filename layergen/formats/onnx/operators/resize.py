"""Resize and Upsample. Coordinates are float32, as in ONNX Runtime: that decides which pixel is nearest at a tie."""

from collections.abc import Callable
from math import floor
from typing import Literal

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.signatures import Flag, Floats, Ints, converts
from layergen.graph import Tensor, resizing
from layergen.ops.reduce import normalize_axis

Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

HALF = np.float64(0.5 + 1e-6)  # a coordinate this close to halfway is a tie, as in ONNX Runtime
ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - HALF),
    "round_prefer_ceil": lambda x: np.floor(x + HALF),
    "floor": np.floor,
    "ceil": np.ceil,
}


@converts("Upsample", "Resize")
def upsample(
    scope: Scope, x: Tensor, /, scales: Floats, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    """Up to opset 10 coordinates are asymmetric, and the nearest pixel is found downwards, or upwards to shrink."""
    tables = []
    for axis, (scale, outputs) in _scaled(x, tuple(range(len(x.shape))), scales).items():
        size = x.shape[axis]
        coordinates = _coordinates("asymmetric", size, outputs, scale)
        if mode == "nearest":
            tables.append(resizing.nearest(axis, size, np.ceil(coordinates) if scale < 1 else np.floor(coordinates)))
        else:
            tables.append(resizing.linear(axis, size, coordinates))
    return scope.resample(x, tables)


@converts("Resize", since=11)
def resize(
    scope: Scope,
    x: Tensor,
    roi: np.ndarray | None = None,  # this and `extrapolation_value` bear only on "tf_crop_and_resize"
    scales: Floats = (),
    sizes: Ints = (),
    /,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    antialias: Flag = 0,
    axes: Ints = (),
    keep_aspect_ratio_policy: Policy = "stretch",
) -> Tensor:
    if bool(scales) == bool(sizes):
        raise ModelError("expected exactly one of scales and sizes")
    axes = tuple(normalize_axis(axis, x.shape) for axis in axes or range(len(x.shape)))
    changes = _scaled(x, axes, scales) if scales else _sized(x, axes, sizes, keep_aspect_ratio_policy)
    tables = []
    for axis, (scale, outputs) in changes.items():
        size = x.shape[axis]
        coordinates = _coordinates(coordinate_transformation_mode, size, outputs, scale)
        if mode == "nearest":
            tables.append(resizing.nearest(axis, size, ROUNDINGS[nearest_mode](coordinates)))
        elif mode == "linear" and not antialias:
            tables.append(resizing.linear(axis, size, coordinates))
        else:
            shape = cubic_coeff_a if mode == "cubic" else None, max(1, antialias / scale)
            tables.append(resizing.filtered(axis, size, coordinates, *shape, exclude_outside=bool(exclude_outside)))
    return scope.resample(x, tables)


def _scaled(x: Tensor, axes: Ints, scales: Floats) -> dict[int, tuple[float, int]]:
    """The scale and the new size of each axis that changes."""
    if len(scales) != len(axes) or not all(0 < scale < np.inf for scale in scales):
        raise SpecError(f"scales is {scales}; expected {len(axes)} positive numbers for shape {x.shape}")
    changed = [(axis, scale) for axis, scale in zip(axes, scales) if scale != 1]
    changes = {axis: (scale, floor(np.float32(scale) * x.shape[axis])) for axis, scale in changed}
    # ONNX Runtime and PyTorch copy a tensor that keeps its shape, whatever the scales.
    return changes if any(size != x.shape[axis] for axis, (_, size) in changes.items()) else {}


def _sized(x: Tensor, axes: Ints, sizes: Ints, policy: Policy) -> dict[int, tuple[float, int]]:
    if len(sizes) != len(axes) or min(sizes) < 1:
        raise SpecError(f"sizes is {sizes}; expected {len(axes)} positive numbers for shape {x.shape}")
    changes = {axis: (size / x.shape[axis], size) for axis, size in zip(axes, sizes)}
    if policy != "stretch":
        scale, _ = (min if policy == "not_larger" else max)(changes.values())
        changes = {axis: (scale, floor(float(np.float32(scale) * x.shape[axis]) + 0.5)) for axis in axes}
    return {axis: (scale, size) for axis, (scale, size) in changes.items() if scale != 1}


def _coordinates(transformation: Transformation, size: int, outputs: int, scale: float) -> np.ndarray:
    """Where each output lies in the input."""
    index = resizing.positions(outputs).astype(np.float32)
    match transformation:
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (size - 1) / max(outputs - 1, 1)
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "pytorch_half_pixel" if outputs == 1:
            return index
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - outputs / (np.float32(scale) * size))
            return (offset + (index + np.float64(0.5)) / np.float32(scale) - 0.5).astype(np.float32)
    return (index + 0.5) / scale - 0.5
