"""Layers that normalise a blob by its own statistics."""

from collections.abc import Callable, Sequence
from math import prod

from layergen.errors import SpecError
from layergen.formats.ncnn.kind import NEAR_ONE, NEAR_ZERO, Kind, Step, Stored
from layergen.formats.ncnn.param import Layer
from layergen.graph import Tensor, composites
from layergen.ops import X, Y, Z

_EPSILON = 0.001


def group_norm(step: Step) -> Tensor:
    x, groups = step.x, step.layer.integer(0, 1, least=1)
    if x.shape[1] != step.layer.integer(1) or x.shape[1] % groups:
        raise SpecError(f"the input's shape is {x.shape}; expected {step.layer.integer(1)} channels in {groups} groups")
    grouped = step.reshape(x, (groups, x.shape[1] // groups, prod(x.shape[2:])))
    standard, _, _ = composites.standardized(step.builder, grouped, (2, 3), step.layer.number(2, _EPSILON))
    return _affine(step, step.reshape(standard, x.shape[1:]), [1])


def instance_norm(step: Step) -> Tensor:
    x, epsilon = step.ranked(3, 4), step.layer.number(1, _EPSILON)
    return _affine(step, composites.standardized(step.builder, x, range(2, len(x.shape)), epsilon)[0], [1])


def layer_norm(step: Step) -> Tensor:
    """Over as many last axes as hold id 0 values, but never across the channels of a blob that has more axes."""
    builder, x, epsilon = step.builder, step.x, step.layer.number(1, _EPSILON)
    rank = len(x.shape)
    fitting = [first for first in range(2, rank) if prod(x.shape[first:]) == step.layer.integer(0)]
    axes = range(max(fitting, default=min(2, rank - 1)), rank)
    if step.layer.kind == "RMSNorm":
        return _affine(step, builder.map(X * Y, x, composites.inverse_rms(builder, x, axes, epsilon)), axes)
    return _affine(step, composites.standardized(builder, x, axes, epsilon)[0], axes)


def _affine(step: Step, x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    if any(array.size != prod(shape) for array in step.arrays):
        raise SpecError(f"it has {step.arrays[0].size} scales; expected {prod(shape)} for an input of shape {x.shape}")
    constants = [step.builder.constant(array.reshape(shape)) for array in step.arrays]
    return step.builder.map((X, X * Y, X * Y + Z)[len(constants)], x, *constants)


def _stored(size_id: int, affine_id: int, count: int = 2) -> Callable[[Layer], list[Stored]]:
    def stored(layer: Layer) -> list[Stored]:
        typical = (NEAR_ONE, NEAR_ZERO)[: count if layer.integer(affine_id, 1) else 0]
        return [Stored(layer.integer(size_id, least=1), values) for values in typical]

    return stored


KINDS = {
    "GroupNorm": Kind(group_norm, stored=_stored(1, 3), integers=(0, 1), numbers=[2]),
    "InstanceNorm": Kind(instance_norm, stored=_stored(0, 2), numbers=[1]),
    "LayerNorm": Kind(layer_norm, stored=_stored(0, 2), integers=[0], numbers=[1]),
    "RMSNorm": Kind(layer_norm, stored=_stored(0, 2, count=1), integers=[0], numbers=[1]),
}
