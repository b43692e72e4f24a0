"""Tensors, nodes and graphs, and their evaluation with NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from math import prod

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.limits import MAX_ELEMENTS, MAX_RANK
from layergen.common.sizes import Condition, settled, typical
from layergen.errors import SpecError
from layergen.ops import AvgPool, Conv, Elementwise, Op, Resample, Resize, Shape
from layergen.ops.pool import Selection

FLOPS_PER_ELEMENT = 16  # what moving one float is worth


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph, compared by identity. A constant carries its `data`.

    `dtype` only says how it is stored. Whatever computes it has already rounded it, so no conversion changes a value.
    """

    shape: Shape
    dtype: DType = DType.FLOAT32
    data: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (
            len(self.shape) > MAX_RANK
            or any(typical(size) < 1 for size in self.shape)
            or typical(self.size) > MAX_ELEMENTS
        ):
            raise SpecError(
                f"a tensor's shape is {self.shape}; expected at most {MAX_RANK} axes, "
                f"none empty, and at most {MAX_ELEMENTS} elements"
            )

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, eq=False)
class Node:
    """An operation applied to tensors. `label` names the user's layer; it is their text, so escape it."""

    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    label: str = ""

    @property
    def flops(self) -> int:
        return self.op.flops(*(tensor.shape for tensor in self.inputs))


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. `named` holds every tensor that a user may ask for, in the same order."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    nodes: tuple[Node, ...]
    named: dict[str, Tensor] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()  # on its open sizes, in the order of the layers

    @property
    def work(self) -> int:
        """Roughly what it takes to run, in FLOPs."""
        return sum(node.flops + FLOPS_PER_ELEMENT * sum(t.size for t in node.inputs) for node in self.nodes)

    def constants(self) -> list[Tensor]:
        """The constants in order of first use, which is their order in a weights file."""
        used = [*(tensor for node in self.nodes for tensor in node.inputs), *self.outputs.values()]
        return [tensor for tensor in dict.fromkeys(used) if tensor.data is not None]

    def weight_offsets(self) -> dict[Tensor, int]:
        """The byte at which each constant starts in that file."""
        constants = self.constants()
        return dict(zip(constants, accumulate(map(_filed_bytes, constants), initial=0)))

    @property
    def weight_bytes(self) -> int:
        return sum(map(_filed_bytes, self.constants()))

    def pruned(self) -> Graph:
        """Without the nodes that no output needs."""
        needed, kept = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        named = {name: tensor for name, tensor in self.named.items() if tensor in needed}
        return replace(self, nodes=tuple(reversed(kept)), named=named)

    def settled(self, axes: Mapping[str, int] | None = None) -> Graph:
        """The fixed graph for these sizes of its open axes, or else for their typical ones."""
        for condition in self.conditions:
            if not condition.holds(axes):
                raise SpecError(f"{condition.layer}: {settled(condition, axes)}")
        new = cache(partial(settled, axes=axes))
        nodes = (
            Node(settled(node.op, axes), tuple(map(new, node.inputs)), tuple(map(new, node.outputs)), node.label)
            for node in self.nodes
        )
        inputs, outputs, named = (
            {name: new(tensor) for name, tensor in each.items()} for each in (self.inputs, self.outputs, self.named)
        )
        return Graph(inputs, outputs, tuple(nodes), named)

    def evaluate(self, arrays: Sequence[np.ndarray], dtype: type = np.float64) -> list[np.ndarray]:
        """The outputs for inputs in the order of `inputs`. Images are NCHW.

        Floats are computed and returned in `dtype`. Integers and booleans have their own types.
        """
        values = {t: _held(t, np.asarray(array), dtype) for t, array in zip(self.inputs.values(), arrays, strict=True)}
        for node, finished in zip(self.nodes, self._last_uses()):
            results = evaluate(node.op, [values.get(t, t.data) for t in node.inputs], dtype)
            values.update((tensor, _held(tensor, result, dtype)) for tensor, result in zip(node.outputs, results))
            for tensor in finished:
                values.pop(tensor, None)
        return [np.array(_held(t, values.get(t, t.data), dtype), order="C") for t in self.outputs.values()]

    def _last_uses(self) -> Iterator[set[Tensor]]:
        last = {tensor: node for node in self.nodes for tensor in node.inputs}
        kept = set(self.outputs.values())
        return ({tensor for tensor in node.inputs if last[tensor] is node} - kept for node in self.nodes)


def evaluate(op: Op, arrays: Sequence[np.ndarray | None], dtype: type = np.float64) -> tuple[np.ndarray, ...]:
    """The reference result of one operation. NaN and infinity are results here, not warnings."""
    with np.errstate(all="ignore"):
        return op.evaluate(*(_operand(op, array, dtype) for array in arrays))


def _filed_bytes(constant: Tensor) -> int:
    """Padded, so that a float may follow."""
    return -(-constant.size * constant.dtype.size // DType.FLOAT32.size) * DType.FLOAT32.size


def _operand(op: Op, array: np.ndarray | None, dtype: type) -> np.ndarray:
    """Wide integers lose nothing: they stay as they are, or where floats may join them become the widest float."""
    assert array is not None, "a tensor is used before it is computed"
    if array.dtype not in (np.int32, np.int64) or isinstance(op, Conv | Selection | AvgPool):
        return np.asarray(array, dtype)
    return array.astype(np.longdouble) if isinstance(op, Elementwise | Resample | Resize) else array


def _held(tensor: Tensor, array: np.ndarray | None, dtype: type) -> np.ndarray:
    assert array is not None, "an output is never computed"
    with np.errstate(all="ignore"):
        if not tensor.dtype.whole:
            return np.asarray(array, dtype)
        return np.asarray(array if array.dtype == tensor.dtype.value else array.astype(np.int64), tensor.dtype.value)
