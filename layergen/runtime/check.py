"""Compares a kernel with the NumPy reference, by the documented accuracy rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen import progress
from layergen.accuracy import CANCELLING_TOLERANCE, LAYER_TOLERANCE, MODEL_TOLERANCE
from layergen.errors import CheckError
from layergen.graph import Graph, Source
from layergen.graph.source import DeclaredShape
from layergen.ops import Shape
from layergen.request import Request
from layergen.specs import BoundLayer, Conv2d, Linear, Pooling, bind
from layergen.specs.activations import Activation

if TYPE_CHECKING:
    from layergen.runtime.kernel import Kernel

ROUNDING = 2.0**-22  # of the result itself: sigmoid(1e-6) cannot be held to 5e-5 of its input
SMALLEST_NORMAL = 2.0**-126


def check(kernel: Kernel, inputs: Sequence[np.ndarray]) -> dict[str, float]:
    """Each output's worst relative error. Raises `CheckError` if one is more than is allowed."""
    with progress.working("Checking against NumPy"):
        try:
            return _compare_outputs(kernel, inputs)
        except CheckError as failure:
            if kernel.request.layer is not None:
                raise
            # Only now is the model compiled again, to show every layer's result. Outputs are compared in order.
            try:
                _compare_outputs(kernel.like(replace(kernel.request, source=_Probed(kernel.request.source))), inputs)
            except CheckError as first:
                raise CheckError(f"the first layer to differ: {first}\nin the end, {failure}") from None
            raise CheckError(f"{failure}\nno layer differs when each is computed on its own") from None


def compare(name: str, actual: np.ndarray, expected: np.ndarray, scale: Any, tolerance: float) -> float:
    """The worst error, as a fraction of `scale`, if it is within `tolerance`. With none allowed, NaN must be NaN."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        finite = np.isfinite(rounded)
        error = np.where(finite, np.abs(actual - np.where(finite, expected, 0)), 0)
        if tolerance:
            slack = np.maximum(ROUNDING * np.abs(np.where(finite, expected, 0)), SMALLEST_NORMAL)
            wrong = (np.isfinite(actual) != finite) | (error > np.maximum(tolerance * scale, slack))
        else:
            wrong = (actual != rounded) & ~(np.isnan(actual) & np.isnan(rounded))
        relative = error / np.maximum(scale, SMALLEST_NORMAL / (tolerance or 1))
    if wrong.any():
        worst = np.unravel_index(np.argmax(np.where(wrong, np.where(finite, relative, np.inf), -1)), wrong.shape)
        allowed = tolerance * np.broadcast_to(scale, wrong.shape)[worst]
        raise CheckError(
            f"{name!r} differs from NumPy in {np.count_nonzero(wrong)} of {wrong.size} values; the worst, at "
            f"{tuple(map(int, worst))}, is {actual[worst]:.9g} for {expected[worst]:.9g} (allowed error: {allowed:.3g})"
        )
    return float(relative.max())


def _compare_outputs(kernel: Kernel, inputs: Sequence[np.ndarray]) -> dict[str, float]:
    results = kernel.unchecked()(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    return {
        name: compare(name, actual, expected, *_accuracy(kernel.request, inputs, expected))
        for name, actual, expected in zip(kernel.outputs, results, kernel.request.evaluate(inputs))
    }


def _accuracy(request: Request, inputs: Sequence[np.ndarray], expected: np.ndarray) -> tuple[Any, float]:
    """The scale of an output's errors, and the fraction of it that is allowed."""
    source, layer = request.source, request.layer
    if expected.dtype == np.int32:
        return 1, 0
    if not isinstance(source, BoundLayer):
        return _largest(expected), MODEL_TOLERANCE

    def result_of(other: Source, x: np.ndarray) -> np.ndarray:
        return replace(request, source=other).evaluate([x])[0]

    (x,) = inputs
    flushed = SMALLEST_NORMAL
    if isinstance(layer, Conv2d | Linear):
        weight, *bias = source.parameters()
        linear = replace(layer, activation=None)
        sums = expected if layer.activation is None else result_of(bind(linear, weight, *bias), x)
        unsigned = replace(linear, pad_value=abs(linear.pad_value)) if isinstance(linear, Conv2d) else linear
        magnitudes = result_of(bind(unsigned, np.abs(weight)), np.abs(x))
        flushed = weight[0].size * _flushed_product(x, weight)
    elif isinstance(layer, Pooling) and not layer.exact:
        # |v| = 2 max(v, 0) - v, and unlike |v|, max(v, 0) leaves the same winner in each window of a max pool.
        with np.errstate(invalid="ignore"):
            sums, magnitudes = expected, 2 * result_of(source, np.maximum(x, 0)) - expected
    elif isinstance(layer, Activation):
        sums = magnitudes = x.astype(np.float64)
    else:
        return 1, 0
    channel = _channel_axis(request, expected.ndim)
    cancelling = _largest(magnitudes, channel) * (CANCELLING_TOLERANCE / LAYER_TOLERANCE)
    return np.maximum(_largest(sums, channel), cancelling) + flushed / LAYER_TOLERANCE, LAYER_TOLERANCE


def _flushed_product(x: np.ndarray, weight: np.ndarray) -> float:
    """The most that one product can lose when it, or one of its factors, is subnormal and counts as zero."""
    losses = [SMALLEST_NORMAL]
    for small, other in (x, weight), (weight, x):
        subnormal = np.max(np.abs(small), initial=0, where=np.abs(small) < SMALLEST_NORMAL)
        losses.append(float(subnormal) * _largest(other).item())
    return max(losses)


def _channel_axis(request: Request, rank: int) -> int:
    channels_last = rank == 4 and request.layout == "NHWC"
    if isinstance(request.layer, Linear):
        return 2 if channels_last else rank - 1
    return 3 if channels_last else min(1, rank - 1)


def _largest(array: np.ndarray, channel: int | None = None) -> np.ndarray:
    """The largest magnitude that float32 can hold, in each channel or in all."""
    others = tuple(axis for axis in range(array.ndim) if axis != channel)
    magnitudes = np.abs(array)
    return np.max(magnitudes, others, keepdims=True, initial=0, where=magnitudes <= np.finfo(np.float32).max)


@dataclass
class _Probed(Source):
    """A model that returns each of its named tensors, in running order."""

    model: Source

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return self.model.declared_shapes()

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        graph = self.model.graph(shapes)
        names = {tensor: name for name, tensor in reversed((graph.named | graph.outputs).items())}
        computed = [tensor for node in graph.nodes for tensor in node.outputs if tensor in names]
        return replace(graph, outputs={names[tensor]: tensor for tensor in computed} or graph.outputs)
