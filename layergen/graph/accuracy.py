"""The error that results are promised to stay within. `check` and the tests hold kernels to these same rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.errors import CheckError
from layergen.graph import Graph, Node, Tensor
from layergen.graph.core import evaluate

CANCELLING_TOLERANCE = 2e-6  # of a channel's largest sum of |x * w|, where that allows more
WINDOW_TOLERANCE = 1e-3  # of a filter's L2 norm times the largest |x| in one output's window
ROUNDING = 2.0**-22  # of the result itself: sigmoid(1e-6) cannot be held to 5e-5 of its input
SMALLEST_NORMAL = 2.0**-126
STEEPEST_ACTIVATION = 2  # SELU's slope is 1.76


@dataclass(frozen=True)
class Tolerances:
    """Those that depend on the precision. "The norms" are the L2 norms of a filter and of a window, multiplied."""

    layer: float  # of a channel's largest value before the activation
    model: float  # of an output's largest value
    activation: float  # of its input
    activated_rounding: float = ROUNDING  # of its result
    cancelling_norms: float = 0  # of the norms, where that allows more than `layer`
    window_norms: float = 0  # of the norms, where that allows more than WINDOW_TOLERANCE


TOLERANCES = {
    "float32": Tolerances(5e-5, 1e-4, 5e-5),
    "16bit": Tolerances(3e-3, 3e-3, 3e-4, activated_rounding=3e-4, cancelling_norms=1e-3, window_norms=3e-3),
}


@dataclass(frozen=True)
class Expected:
    """A result may differ from `value` by `tolerance` times `scale`, or by `cap` if that is less."""

    value: np.ndarray
    scale: Any = 1
    tolerance: float = 0
    cap: Any = np.inf
    rounding: float = ROUNDING

    @staticmethod
    def of_model(value: np.ndarray, precision: str = "float32") -> "Expected":
        if value.dtype == np.int32:
            return Expected(value)
        return Expected(value, largest(value), TOLERANCES[precision].model)

    def allowed(self) -> np.ndarray:
        """The error that each value may have."""
        with np.errstate(all="ignore"):
            rounding = self.rounding * np.abs(self.value)
            bound = np.minimum(np.maximum(self.tolerance * self.scale, rounding), self.cap + rounding)
        return bound if self.tolerance else np.zeros(self.value.shape)

    def errors(self, actual: np.ndarray) -> np.ndarray:
        """Each value's, as a fraction of `scale`. It is infinite where just one of the two is finite."""
        with np.errstate(all="ignore"):
            finite = np.isfinite(self.value.astype(actual.dtype))
            error = np.where(finite, np.abs(actual - np.where(finite, self.value, 0)), 0)
            relative = error / np.maximum(self.scale, SMALLEST_NORMAL / (self.tolerance or 1))
        return np.where(np.isfinite(actual) == finite, relative, np.inf)

    def compare(self, name: str, actual: np.ndarray) -> float:
        """The worst of `errors`, if all are allowed. With no tolerance, NaN must be NaN."""
        errors = self.errors(actual)
        with np.errstate(all="ignore"):
            rounded, allowed = self.value.astype(actual.dtype), self.allowed()
            if self.tolerance:
                wrong = np.isfinite(rounded) & (np.abs(actual - self.value) > np.maximum(allowed, SMALLEST_NORMAL))
                wrong |= np.isfinite(actual) != np.isfinite(rounded)
            else:
                wrong = (actual != rounded) & ~(np.isnan(actual) & np.isnan(rounded))
        if wrong.any():
            at = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), wrong.shape)
            raise CheckError(
                f"{name!r} differs from NumPy in {np.count_nonzero(wrong)} of {wrong.size} values; the worst, at "
                f"{tuple(map(int, at))}, is {actual[at]:.9g} for {self.value[at]:.9g} "
                f"(allowed error: {allowed[at]:.3g})"
            )
        return float(errors.max())

    def rearranged(self, op: ops.Op) -> "Expected":
        value, scale, cap = (
            op.evaluate(np.broadcast_to(array, self.value.shape))[0] for array in (self.value, self.scale, self.cap)
        )
        return replace(self, value=value, scale=scale, cap=cap)


def expected_of_layers(graph: Graph, inputs: Sequence[np.ndarray], precision: str = "float32") -> dict[str, Expected]:
    """For each output, by the rule for the layer that computes it; or for a model, if several do."""
    tensors = [*graph.inputs.values(), *graph.constants(), *(t for node in graph.nodes for t in node.outputs)]
    values = dict(
        zip(tensors, replace(graph, outputs=dict(zip(map(str, range(len(tensors))), tensors))).evaluate(inputs))
    )
    return {
        name: _expected(replace(graph, outputs={name: tensor}).pruned().nodes, values[tensor], values, precision)
        for name, tensor in graph.outputs.items()
    }


def largest(array: np.ndarray, *, by_channel: bool = False) -> np.ndarray:
    """The largest magnitude that float32 can hold."""
    others = tuple(axis for axis in range(array.ndim) if not by_channel or axis != min(1, array.ndim - 1))
    magnitudes = np.abs(array)
    return np.max(magnitudes, others, keepdims=True, initial=0, where=magnitudes <= ops.FLT_MAX)


def _expected(
    nodes: Sequence[Node], result: np.ndarray, values: Mapping[Tensor, np.ndarray], precision: str
) -> Expected:
    rules = TOLERANCES[precision]
    arithmetic = [node for node in nodes if not node.op.exact]
    sums = [node for node in arithmetic if not isinstance(node.op, ops.Elementwise)]
    if not arithmetic or result.dtype == np.int32:
        return Expected(result)
    if len(sums) > 1 and not all(isinstance(node.op, ops.AvgPool) for node in sums):  # a blur is two averages
        return Expected.of_model(result, precision)
    if any(isinstance(node.op, ops.IntegerConv) for node in sums):
        return Expected.of_model(result, precision)
    last = (sums or arithmetic[:1])[-1]
    if sums:
        expected = _of_sums(sums, values, rules)
    else:
        operand = np.broadcast_to(values[(*last.inputs, *last.outputs)[0]], last.outputs[0].shape)
        expected = Expected(
            values[last.outputs[0]], largest(operand, by_channel=True), rules.layer, rounding=rules.activated_rounding
        )
    for node in nodes[nodes.index(last) + 1 :]:
        if isinstance(node.op, ops.Reshape | ops.Transpose) and node.inputs[0].shape == expected.value.shape:
            expected = expected.rearranged(node.op)
        elif node.outputs[0].shape == expected.value.shape and isinstance(node.op, ops.Elementwise):
            expected = _activated(expected, node.op.expr, rules)
        else:
            expected = Expected(values[node.outputs[0]], np.max(expected.scale), rules.layer)
    if any(map(_joins, arithmetic)):  # more than an activation follows, with a scale of its own
        return Expected(result, np.maximum(expected.scale, largest(result, by_channel=True)), rules.layer)
    return replace(expected, value=result)


def _joins(node: Node) -> bool:
    if isinstance(node.op, ops.Conv | ops.MatMul):
        return len(node.inputs) > node.op.first_extra
    return isinstance(node.op, ops.Elementwise) and len(node.inputs) > 1


def _of_sums(nodes: Sequence[Node], values: Mapping[Tensor, np.ndarray], rules: Tolerances) -> Expected:
    """The bounds on the last of these nodes, which together are one linear layer."""
    op, operands = nodes[-1].op, [values[tensor] for tensor in nodes[-1].inputs]
    if not isinstance(op, ops.Conv):
        magnitudes: dict[Tensor, np.ndarray] = {}
        for node in nodes:
            sizes = [magnitudes.get(t, values[t] if t.dtype == DType.INT32 else np.abs(values[t])) for t in node.inputs]
            magnitudes[node.outputs[0]] = evaluate(node.op, sizes)[0]
        result = nodes[-1].outputs[0]
        return _by_channel(values[result], magnitudes[result], _norms(op, operands, rules), rules)
    image, weight = operands[:2]
    linear = replace(op, epilogue=ops.X)
    sums = values[nodes[-1].outputs[0]] if op == linear else evaluate(linear, operands[: op.first_extra])[0]
    norms = _norms(op, operands, rules)
    expected = _by_channel(
        sums, evaluate(replace(linear, has_bias=False), [np.abs(image), np.abs(weight)])[0], norms, rules
    )
    flushed = weight[0].size * _flushed_product(image, weight)
    with np.errstate(invalid="ignore"):
        cap = np.maximum(WINDOW_TOLERANCE * op.window_scale(image, weight), rules.window_norms * norms) + flushed
    return _activated(replace(expected, scale=expected.scale + flushed / rules.layer, cap=cap), op.epilogue, rules)


def _norms(op: ops.Op, operands: Sequence[np.ndarray], rules: Tolerances) -> Any:
    """For each sum of products, the L2 norms of its two sides multiplied. Only finite values count."""
    if not (rules.window_norms and isinstance(op, ops.Conv | ops.MatMul)):
        return 0
    left, right = (np.square(np.where(np.isfinite(array), array, 0), dtype=np.float64) for array in operands[:2])
    if isinstance(op, ops.MatMul):
        return np.sqrt(left.sum(-1, keepdims=True) * right.sum(-2, keepdims=True))
    ones = np.ones((op.groups, *right.shape[1:]))
    (windows,) = evaluate(ops.Conv(op.window, op.groups, has_bias=False), [left, ones])
    return np.sqrt(windows.repeat(len(right) // op.groups, 1) * right.sum((1, 2, 3))[:, None, None])


def _by_channel(sums: np.ndarray, magnitudes: np.ndarray, norms: Any, rules: Tolerances) -> Expected:
    cancelling = np.maximum(CANCELLING_TOLERANCE * largest(magnitudes, by_channel=True), rules.cancelling_norms * norms)
    return Expected(sums, np.maximum(largest(sums, by_channel=True), cancelling / rules.layer), rules.layer)


def _activated(expected: Expected, activation: ops.Expr, rules: Tolerances) -> Expected:
    """Any but a ReLU may steepen an error, and adds one of its own."""
    if activation in (ops.X, ops.call("relu", ops.X)):
        return expected
    cap = STEEPEST_ACTIVATION * expected.cap + rules.activation * np.abs(expected.value)
    return replace(expected, cap=cap, rounding=rules.activated_rounding)


def _flushed_product(x: np.ndarray, weight: np.ndarray) -> float:
    """The most that one product can lose when it, or one of its factors, is subnormal and counts as zero."""
    losses = [SMALLEST_NORMAL]
    for small, other in (x, weight), (weight, x):
        subnormal = np.max(np.abs(small), initial=0, where=np.abs(small) < SMALLEST_NORMAL)
        losses.append(float(subnormal) * largest(other).item())
    return max(losses)
