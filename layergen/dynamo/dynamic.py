"""The sizes that Dynamo has left open in a graph."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule


@dataclass(frozen=True)
class Dynamic:
    axes: tuple[tuple[int, ...], ...]  # of each input
    sizes: dict[int, tuple[int, int]]  # for each argument that is one of those sizes: an input's position, and its axis

    @staticmethod
    def of(graph: GraphModule, inputs: Sequence[int]) -> "Dynamic | None":
        """`inputs` are positions among the graph's arguments."""
        examples = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
        shapes = [list(map(_symbol, getattr(examples[place], "shape", ()))) for place in inputs]
        axes = tuple(tuple(axis for axis, size in enumerate(shape) if size) for shape in shapes)
        where = {shapes[position][axis]: (position, axis) for position, own in enumerate(axes) for axis in own}
        sizes = {place: where[_symbol(value)] for place, value in enumerate(examples) if _symbol(value) in where}
        return Dynamic(axes, sizes) if where else None

    def shape(self, position: int, shape: Sequence[int]) -> tuple[int | None, ...]:
        return tuple(None if axis in self.axes[position] else size for axis, size in enumerate(shape))

    def forms(self, inputs: Sequence[torch.Tensor]) -> Iterator[Hashable]:
        """What is the same for all the inputs that one kernel serves."""
        return ((self.shape(position, x.shape), memory_order(x.stride())) for position, x in enumerate(inputs))


def memory_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, from fastest to slowest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: (strides[axis], -axis)))


def _symbol(size: Any) -> str:
    return str(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.free_symbols else ""
