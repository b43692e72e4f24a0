"""Follows the types that a file gives to computed tensors, and stores each tensor in its type.

Converters compute in float32, which stands in for float16 too. Integers of 8 and 16 bits wrap around. Formulas on int32
and int64 are exact; other arithmetic on integers is refused where it shows that float32 may not hold the result.
float64 may be moved and cast, and nothing else.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.sizes import Condition, is_open, typical
from layergen.errors import ModelError
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.shape_arithmetic import Sizes
from layergen.formats.onnx.storage import NUMBER_TYPES, type_name
from layergen.graph import Builder, Tensor
from layergen.ops import Elementwise, Expr, X, call

LARGEST_EXACT = 2**24 - 2  # a quotient of such integers never rounds up to a whole number
FLOAT32, BOOL = np.dtype(np.float32), np.dtype(np.bool_)


class Held(NamedTuple):
    """A tensor's type and, for integers, bounds on its values. Wide ones that come from outside have none."""

    dtype: np.dtype
    bounds: tuple[int, int] | None = None


# These give only values that they were given: in the inputs that the slice picks.
RESHAPING = "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile DepthToSpace SpaceToDepth"
PICKING = "Slice Split SplitToSequence SequenceAt Gather GatherElements GatherND ReduceMax ReduceMin MaxPool Trilu"
MOVING = {
    **dict.fromkeys([*RESHAPING.split(), *PICKING.split()], slice(1)),
    **dict.fromkeys(["Concat", "Max", "Min"], slice(None)),
    **dict.fromkeys(["ScatterND", "ScatterElements", "Pad"], slice(0, 3, 2)),
    "Where": slice(1, 3),
    "Clip": slice(3),
}
PREDICATES = "Greater Less GreaterOrEqual LessOrEqual Equal And Or Xor Not IsNaN IsInf"
# From a bound of each input to values that bound the result. A reduction's second input is its count of terms.
ARITHMETIC: dict[str, Callable[..., Sequence[int]]] = {
    "Add": lambda a, b: [a + b],
    "Sub": lambda a, b: [a - b],
    "Mul": lambda a, b: [a * b],
    "Div": lambda a, b: [0, a if b >= 0 else -a],
    "Mod": lambda a, b: [-abs(b), abs(b)],
    "Neg": lambda a: [-a],
    "Abs": lambda a: [0, abs(a)],
    "Relu": lambda a: [max(a, 0)],
    "Sign": lambda a: [int(np.sign(a))],
    "ReduceSum": lambda a, count: [a * count],
    "CumSum": lambda a, count: [a * count],
    "ReduceL1": lambda a, count: [0, abs(a) * count],
    "ReduceSumSquare": lambda a, count: [0, a * a * count],
}


def storage_of(dtype: np.dtype) -> DType:
    """How a computed tensor of this type is stored."""
    return DType(dtype.name) if dtype.kind != "f" and dtype.name in list(DType) else DType.FLOAT32


def wrapped(whole: Expr, dtype: np.dtype) -> Expr:
    """A whole number, brought into the range of a narrow type by dropping its high bits."""
    span, low = 256**dtype.itemsize, np.iinfo(dtype).min
    return whole - call("floor", (whole - low) / span) * span


class ElementTypes:
    """Keyed by name, since types that share a storage share their tensors. Those of float32 are left out."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.held: dict[str, Held] = {}

    def shown(self, node: Node, arguments: list[Any]) -> list[Any]:
        """The arguments as the converter must see them."""
        if node.operator == "CastLike" and node.inputs[1] in self.held:
            return [arguments[0], np.zeros((), self.held[node.inputs[1]].dtype)]
        return arguments

    def noted(self, names: Sequence[str], results: Sequence[Any]) -> Sequence[Any]:
        """For results that are stored in their types already."""
        for name, result in zip(names, results):
            if isinstance(result, Tensor) and result.dtype != DType.FLOAT32:
                self.held[name] = _any(np.dtype(result.dtype))
        return results

    def settled(self, node: Node, inputs: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
        """Notes the type of a node's computed results, and gives them as that type has them."""
        if not any(map(_computed, results)):
            return results
        held, expr = self._result(node, inputs, results), X
        if held.dtype.kind in "iu" and node.operator not in (*MOVING, "Cast", "CastLike"):
            expr = X if node.operator in ARITHMETIC and node.operator != "Div" else call("trunc", X)
            limits = _any(held.dtype).bounds
            if limits and not (held.bounds and limits[0] <= held.bounds[0] <= held.bounds[1] <= limits[1]):
                held, expr = _any(held.dtype), wrapped(expr, held.dtype)
        if held.dtype != FLOAT32:
            self.held.update(dict.fromkeys(filter(None, node.outputs), held))
        if node.operator == "MaxPool":  # its indices have a type of their own
            return self.noted(node.outputs, results)
        return [self._stored(result, expr, storage_of(held.dtype)) for result in results]

    def alias(self, sources: Sequence[str], names: Sequence[str]) -> None:
        self.held.update({name: self.held[source] for source, name in zip(sources, names) if source in self.held})

    def _stored(self, result: Any, expr: Expr, dtype: DType) -> Any:
        """The converter's own formula ends in `expr`, since a float32 between the two would lose bits."""
        if not isinstance(result, Tensor) or (expr, dtype) == (X, result.dtype):
            return result
        last = self.builder.nodes[-1] if self.builder.nodes else None
        if last and isinstance(last.op, Elementwise) and last.outputs == (result,):
            return self.builder.map(expr.substitute([last.op.expr]), *last.inputs, shape=result.shape, dtype=dtype)
        return self.builder.map(expr, result, dtype=dtype)

    def _result(self, node: Node, inputs: Sequence[Any], results: Sequence[Any]) -> Held:
        operator = node.operator
        if operator in ("Cast", "CastLike"):
            like = NUMBER_TYPES[type_name(node.attributes["to"])][0] if operator == "Cast" else None
            result = _any(np.dtype(like) if like else self._held(node.inputs[1], inputs[1]).dtype)
            limits = result.bounds or self._held(node.inputs[0], inputs[0]).bounds
            return result._replace(bounds=limits if result.dtype.kind != "f" else None)
        sources = [pair for pair in list(zip(node.inputs, inputs))[MOVING.get(operator, slice(None))] if pair[0]]
        sources = [(name, value) for name, value in sources if isinstance(value, list) or value.size]
        dtype = self._held(*sources[0]).dtype
        if dtype == np.float64 and operator not in MOVING:
            raise ModelError("it computes in float64; expected float32 or float16")
        if dtype.kind not in "iu":
            return _any(BOOL if operator in PREDICATES.split() else dtype)
        if operator == "Div" and isinstance(inputs[1], np.ndarray) and not inputs[1].all():
            raise ZeroDivisionError("it divides an integer by zero")
        bounds = [self._held(*source).bounds for source in sources]
        if operator in PREDICATES.split():
            return _any(BOOL)
        if operator.startswith(("Reduce", "Cum")) and operator not in MOVING:
            bounds[1:] = [(1, self._most_terms(operator, inputs, results[0], bounds[0]))]
        known = [pair for pair in bounds if pair]
        if len(known) < len(bounds) or operator not in MOVING | ARITHMETIC:
            return Held(dtype)
        if operator in MOVING:
            extremes = [bound for pair in known for bound in pair] + [0] * (operator in ("Pad", "Trilu"))
        else:
            extremes = [value for corner in product(*known) for value in ARITHMETIC[operator](*corner)]
        result = Held(dtype, (min(extremes), max(extremes)))
        return result if storage_of(dtype).wide and not operator.startswith(("Reduce", "Cum")) else _exact(result)

    def _most_terms(self, operator: str, inputs: Sequence[Any], result: Any, bounds: tuple[int, int] | None) -> int:
        """An open number of them is limited to what keeps their sum exact."""
        x = inputs[0]
        count = x.shape[np.asarray(inputs[1]).item()] if operator == "CumSum" else x.size // result.size
        if not is_open(count) or not bounds:
            return typical(count)
        most = LARGEST_EXACT // max(1, *map(abs, bounds)) ** (1 + (operator == "ReduceSumSquare"))
        self.builder.require(Condition("the number of integers in a sum", count, "<=", most))
        return most

    def _held(self, name: str, value: Any) -> Held:
        if name in self.held:
            return self.held[name]
        if isinstance(value, Sizes):
            return _any(value.dtype)
        if not isinstance(value, np.ndarray):
            return Held(FLOAT32)
        whole = value.dtype.kind in "iu" and value.size
        return Held(value.dtype, (int(value.min()), int(value.max()))) if whole else _any(value.dtype)


def _any(dtype: np.dtype) -> Held:
    """Any value of a type."""
    if dtype.kind in "iu" and dtype.itemsize < 4:
        return Held(dtype, (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return Held(FLOAT32 if dtype == np.float16 else dtype, (0, 1) if dtype == BOOL else None)


def _computed(value: Any) -> bool:
    return any(map(_computed, value)) if isinstance(value, list) else isinstance(value, Tensor) and value.data is None


def _exact(result: Held) -> Held:
    assert result.bounds
    least = -LARGEST_EXACT if result.dtype.kind == "i" or result.dtype.itemsize < 4 else 0
    low, high = result.bounds
    if low < least or high > LARGEST_EXACT:
        raise ModelError(
            f"it computes {result.dtype} values that may run from {low} to {high}; expected {least} to {LARGEST_EXACT}"
        )
    return result
