"""Resize and Upsample. Coordinates are float32, as in ONNX Runtime: that decides which pixel is nearest at a tie."""

from collections.abc import Callable
from functools import reduce
from math import ceil, floor
from typing import Literal, NamedTuple

import numpy as np

from layergen.common.reals import POSITION, Real, real
from layergen.common.sizes import differs, greater, positive, settled
from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.signatures import Flag, Floats, Ints, converts
from layergen.graph import Tensor
from layergen.ops import Sampling
from layergen.ops.reduce import normalize_axis

Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

HALF = 0.5 + 1e-6  # a coordinate this close to halfway is a tie, as in ONNX Runtime
ROUNDINGS: dict[str, Callable[[Real], Real]] = {
    "round_prefer_floor": lambda x: (real(x) - HALF).ceil(),
    "round_prefer_ceil": lambda x: (real(x) + HALF).floor(),
    "floor": Real.floor,
    "ceil": Real.ceil,
}


class Change(NamedTuple):
    scale: Real
    outputs: int
    happens: int  # 0 at sizes at which the axis is copied, and else 1


@converts("Upsample", "Resize")
def upsample(
    scope: Scope, x: Tensor, /, scales: Floats, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    """Up to opset 10 coordinates are asymmetric, and the nearest pixel is found downwards, or upwards to shrink."""
    tables = []
    for axis, (scale, outputs, happens) in _scaled(x, tuple(range(len(x.shape))), scales).items():
        source = _coordinates("asymmetric", x.shape[axis], outputs, scale)
        if mode == "nearest":
            source = source.ceil().unless(positive(floor(scale)), source.floor())
        kind: Literal["nearest", "linear"] = "nearest" if mode == "nearest" else "linear"
        tables.append(Sampling(kind, axis, x.shape[axis], outputs, source.unless(1 - happens, POSITION)))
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
    for axis, (scale, outputs, happens) in changes.items():
        sizes_of_axis = axis, x.shape[axis], outputs
        source = _coordinates(coordinate_transformation_mode, x.shape[axis], outputs, scale)
        source = source.unless(1 - happens, POSITION)
        if mode == "nearest":
            tables.append(Sampling("nearest", *sizes_of_axis, ROUNDINGS[nearest_mode](source)))
        elif mode == "linear" and not antialias:
            tables.append(Sampling("linear", *sizes_of_axis, source))
        else:
            stretch = (1 / scale).at_least(1).unless(1 - happens, 1) if antialias else real(1)
            shape = cubic_coeff_a if mode == "cubic" else None, stretch, bool(exclude_outside)
            tables.append(Sampling("filtered", *sizes_of_axis, source, *shape))
    return scope.resample(x, tables)


def _scaled(x: Tensor, axes: Ints, scales: Floats) -> dict[int, Change]:
    """For each axis that may change."""
    factors = [real(scale) for scale in scales]
    if len(scales) != len(axes) or not all(0 < scale.at() < np.inf for scale in factors):
        raise SpecError(f"scales is {scales}; expected {len(axes)} positive numbers for shape {x.shape}")
    outputs = [floor(real(scale, True) * x.shape[axis]) for axis, scale in zip(axes, factors)]
    # ONNX Runtime and PyTorch copy a tensor that keeps its shape, whatever the scales.
    reshapes = positive(sum(differs(size, x.shape[axis]) for axis, size in zip(axes, outputs)))
    changes = {
        axis: Change(scale, size, reshapes * _scales(scale)) for axis, scale, size in zip(axes, factors, outputs)
    }
    return {axis: change for axis, change in changes.items() if change.happens}


def _sized(x: Tensor, axes: Ints, sizes: Ints, policy: Policy) -> dict[int, Change]:
    if len(sizes) != len(axes) or min(settled(sizes)) < 1:
        raise SpecError(f"sizes is {sizes}; expected {len(axes)} positive numbers for shape {x.shape}")
    wanted = [(axis, x.shape[axis], outputs) for axis, outputs in zip(axes, sizes)]
    changes = {axis: Change(real(outputs) / size, outputs, differs(outputs, size)) for axis, size, outputs in wanted}
    if policy != "stretch":
        scale = reduce(Real.at_most if policy == "not_larger" else Real.at_least, (c.scale for c in changes.values()))
        rounded = {axis: floor(real(real(scale, True) * size) + 0.5) for axis, size, _ in wanted}
        changes = {axis: Change(scale, outputs, _scales(scale)) for axis, outputs in rounded.items()}
    return {axis: change for axis, change in changes.items() if change.happens}


def _scales(scale: Real) -> int:
    """0 where it is 1, and else 1."""
    return differs(floor(scale) + ceil(scale), 2)


def _coordinates(transformation: Transformation, size: int, outputs: int, scale: Real) -> Real:
    """Where an output lies in the input."""
    index = real(POSITION, True)
    match transformation:
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (size - 1) / greater(outputs - 1, 1)
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "pytorch_half_pixel":
            return index.unless(positive(outputs - 1), (index + 0.5) / scale - 0.5)
        case "half_pixel_symmetric":
            offset = (1 - real(outputs, True) / (real(scale, True) * size)) * (real(size) / 2)
            return real((POSITION + 0.5) / real(scale, True) + offset - 0.5, True)
    return (index + 0.5) / scale - 0.5
