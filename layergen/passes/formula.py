"""An expression together with the tensors that it reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from layergen import ops
from layergen.graph import Node, Tensor
from layergen.ops import Expr

# Past these a fused loop spills registers and compiles slowly, for the sake of one saved pass over memory.
MAX_SIZE = 40
MAX_INPUTS = 8
MAX_QUANTIZED_SIZE = 160  # most of such a formula lies between two bytes, and becomes a table


class Formula(NamedTuple):
    expr: Expr
    inputs: tuple[Tensor, ...]

    @staticmethod
    def of(node: Node) -> Formula:
        """The formula of an `Elementwise` node."""
        assert isinstance(node.op, ops.Elementwise)
        return Formula(node.op.expr, node.inputs)

    @property
    def fusable(self) -> bool:
        if self.expr.size > MAX_QUANTIZED_SIZE or len(self.inputs) > MAX_INPUTS:
            return False
        return self.expr.size <= MAX_SIZE or any(part.function == "to_byte" for part in self.expr.walk())

    def node(self, output: Tensor, label: str) -> Node:
        return Node(ops.Elementwise(self.expr, output.shape), self.inputs, (output,), label)

    def inline(self, tensor: Tensor, definition: Formula) -> Formula:
        """With `definition` in place of `tensor`. The definition's inputs come first."""
        inputs = list(dict.fromkeys([*definition.inputs, *(other for other in self.inputs if other is not tensor)]))
        inner = definition.expr.substitute(_args(definition.inputs, inputs))
        args = [inner if other is tensor else ops.arg(inputs.index(other)) for other in self.inputs]
        return Formula(self.expr.substitute(args), tuple(inputs))

    def trimmed(self) -> Formula:
        """With each tensor that it reads listed once, and no other."""
        read = {self.inputs[int(part.value)] for part in self.expr.walk() if part.function == "arg"}
        if len(read) == len(self.inputs):
            return self
        inputs = [tensor for tensor in dict.fromkeys(self.inputs) if tensor in read]
        return Formula(self.expr.substitute(_args(self.inputs, inputs)), tuple(inputs))


def per_channel(tensor: Tensor, image: Tensor) -> bool:
    return len(image.shape) == 4 and tensor.shape == (1, image.shape[1], 1, 1)


def _args(old: Sequence[Tensor], new: Sequence[Tensor]) -> list[Expr]:
    return [ops.arg(new.index(tensor)) if tensor in new else ops.const(0) for tensor in old]
