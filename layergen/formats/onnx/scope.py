"""The state of one translation, and operations on values that may be constants of any type."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.formats.onnx.network import Node
from layergen.graph import Builder, Tensor
from layergen.ops import Expr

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

    def tensor(self, value: Value) -> Tensor:
        return value if isinstance(value, Tensor) else self.constant(np.asarray(value, order="C"))

    def integers(self, value: Value) -> Tensor:
        """As `tensor`, but a constant of 32 or 64 bits keeps all of them."""
        if isinstance(value, np.ndarray) and value.dtype in (np.int32, np.int64):
            return self.constant(np.asarray(value, order="C"), DType(value.dtype.name))
        return self.tensor(value)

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
        if isinstance(x, Tensor):
            return self.reshape(x, shape)
        if not x.flags.c_contiguous:
            self.reserve(x.shape)
        return x.reshape(shape)

    def sliced(self, x: Value, cuts: Mapping[int, slice]) -> Value:
        """An empty result is a constant, since a graph has no empty tensors. `Concat` drops it."""
        index = tuple(cuts.get(axis, slice(None)) for axis in range(len(x.shape)))
        if isinstance(x, np.ndarray):
            return x[index]
        shape = [len(range(size)[cut]) for size, cut in zip(x.shape, index)]
        return self.slice(x, cuts) if all(shape) else np.empty(shape, np.float32)

    def expanded(self, x: Value, shape: Sequence[int]) -> Value:
        if isinstance(x, Tensor):
            return self.map(ops.X, x, shape=tuple(shape))
        return np.broadcast_to(x, self.reserve(ops.elementwise.broadcast(x.shape, tuple(shape))))
