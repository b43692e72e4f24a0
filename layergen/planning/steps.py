"""Buffers, references to tensors in them, and the steps that read and write those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from layergen.common.sizes import typical
from layergen.graph import Tensor
from layergen.kernels import Schedule
from layergen.kernels.view import View
from layergen.ops import Shape


@dataclass(frozen=True, eq=False)
class Buffer:
    """A stretch of memory. `space` is "arena", "scratch", "packed", or the name of a C argument such as "input0"."""

    space: str
    bytes: int
    constant: Tensor | None = None  # what a "packed" buffer is a copy of

    @property
    def typical_bytes(self) -> int:
        return typical(self.bytes)


@dataclass(frozen=True)
class MemRef:
    """Where a tensor lies: a buffer, the offset of its first element, and its view."""

    buffer: Buffer
    view: View
    offset: int = 0  # in elements, like the view's strides

    @staticmethod
    def fresh(view: View, space: str = "arena") -> MemRef:
        return MemRef(Buffer(space, view.bytes), view)

    def sliced(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] = ()) -> MemRef:
        strides = [stride * step for stride, step in zip_longest(self.view.strides, steps, fillvalue=1)]
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.view.strides))
        return MemRef(self.buffer, View.of(shape, strides, self.view.dtype), offset)

    def transposed(self, order: Sequence[int]) -> MemRef:
        return replace(self, view=self.view.transposed(order))

    def reshaped(self, shape: Shape) -> MemRef | None:
        view = self.view.reshaped(shape)
        return replace(self, view=view) if view else None


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a schedule. `inputs` has an entry for each of the problem's inputs, those that get packed too."""

    schedule: Schedule
    inputs: tuple[MemRef, ...]
    outputs: tuple[MemRef, ...]
    label: str = ""

    @property
    def operands(self) -> list[MemRef]:
        """What the step's function reads."""
        return [ref for index, ref in enumerate(self.inputs) if index not in self.schedule.packed_inputs]

    @property
    def flops(self) -> int:
        """Of the operation as defined, however few the algorithm takes. Like its bytes, at the typical size."""
        problem = self.schedule.problem.typical
        return problem.op.flops(*(view.shape for view in problem.inputs))

    @property
    def bytes_moved(self) -> int:
        """The least traffic that it needs: its packed weights and each tensor once."""
        return self.schedule.packed_bytes + sum(typical(ref.view.bytes) for ref in (*self.operands, *self.outputs))
