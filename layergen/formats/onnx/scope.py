"""The state of one translation, and operations on values that may be constants of any type."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import Condition, is_open, typical
from layergen.formats.onnx.element_types import storage_of
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.shape_arithmetic import Sizes
from layergen.graph import Builder, Tensor
from layergen.ops import Expr, Shape

Value = Tensor | np.ndarray  # computed, or constant


def settled(value: Any, numbers: type | tuple[type, ...] = np.generic) -> Any:
    """Constants pass from operator to operator as arrays."""
    if isinstance(value, Tensor) and value.data is not None:
        return value.data
    return np.asarray(value) if isinstance(value, numbers) else value


class Scope(Builder):
    """Adds to another builder's graph. `node` is the one being translated."""

    node: Node

    def __init__(self, builder: Builder, opset: int) -> None:
        vars(self).update(vars(builder))
        self.opset = opset

    def tensor(self, value: Value | Sizes) -> Tensor:
        if isinstance(value, Sizes):
            dtype = storage_of(value.dtype)
            parts = [
                self.stored(self.number(x, dtype if dtype.wide else DType.FLOAT32), dtype) for x in value.values.flat
            ]
            return self.reshape(self.concat(parts, 0), value.shape)
        return value if isinstance(value, Tensor) else self.constant(np.asarray(value, order="C"))

    def integers(self, value: Value) -> Tensor:
        """As `tensor`, but a constant of 32 or 64 bits keeps all of them."""
        if isinstance(value, np.ndarray) and value.dtype in (np.int32, np.int64):
            return self.constant(np.asarray(value, order="C"), DType(value.dtype.name))
        return self.tensor(value)

    def table(self, x: Value) -> Tensor:
        """As `tensor`, but a constant keeps its type, so that bytes stay small and integers exact."""
        return (
            self.constant(np.asarray(x, order="C"), storage_of(x.dtype))
            if isinstance(x, np.ndarray)
            else self.tensor(x)
        )

    def formula(self, expr: Expr, *values: Value, dtype: np.dtype | None = None) -> Value:
        """`expr` with broadcasting. Constants are folded in their own type, to `dtype` or else that of the first."""
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if len(arrays) < len(values):
            whole = all(np.dtype(value.dtype).kind != "f" for value in values)
            return self.map(expr, *map(self.integers if whole else self.tensor, values))
        shape = self.reserve(ops.elementwise.broadcast(*(array.shape for array in arrays)))
        numbers = [array.view(np.int8) if array.dtype == np.bool_ else array for array in arrays]
        return np.broadcast_to(expr.evaluate(numbers), shape).astype(dtype or arrays[0].dtype)

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        if not isinstance(x, np.ndarray) or is_open(*shape):
            return self.reshape(self.table(x), shape)
        if not x.flags.c_contiguous:
            self.reserve(x.shape)
        return x.reshape(shape)

    def sliced(self, x: Value, cuts: Mapping[int, slice]) -> Value:
        """An empty result is a constant, since a graph has no empty tensors. `Concat` drops it."""
        index = tuple(cuts.get(axis, slice(None)) for axis in range(len(x.shape)))
        if isinstance(x, np.ndarray) and not any(is_open(cut.start, cut.stop) for cut in index):
            return x[index]
        shape = [ops.Cut.of(cut, size, self.extents).length for size, cut in zip(x.shape, index)]
        if typical(shortest := min(shape, key=typical, default=1)) > 0:
            return self.slice(self.table(x), cuts)
        self.require(Condition("the length of a slice that is empty at the typical size", shortest, "<=", 0))
        return np.empty([max(0, typical(size)) for size in shape], np.float32)

    def sized(self, shape: Sequence[int]) -> Shape:
        """Requires the open sizes that a model has computed to be positive."""
        for axis, size in enumerate(shape):
            if is_open(size) and size not in self.extents:
                self.require(Condition(f"the size that it gives axis {axis}", size, ">=", 1))
        return tuple(shape)

    def counted(self, start: Any, length: int, step: Any, dtype: np.dtype) -> Tensor:
        """So many values, of which the start and the step are numbers, sizes or formulas."""
        stored = storage_of(dtype)
        (length,), terms = self.sized([length]), [self.number(x, stored) for x in (step, start)]
        expr = ops.X if step == 1 else ops.X * ops.Y
        return self.map(expr if start == 0 else expr + ops.Z, self.count(0, length, stored), *terms, dtype=stored)

    def expanded(self, x: Value, shape: Sequence[int]) -> Value:
        if not isinstance(x, np.ndarray) or is_open(*shape):
            x = self.table(x)
            return self.map(ops.X, x, shape=self.sized(shape), dtype=x.dtype)
        return np.broadcast_to(x, self.reserve(ops.elementwise.broadcast(x.shape, tuple(shape))))
