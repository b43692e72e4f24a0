"""Has the readers of a dequantised tensor read its bytes instead.

Every tensor that is known to be scaled bytes keeps a node that computes it, which is pruned if nothing needs it.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Graph, Node, Tensor
from layergen.graph.core import evaluate
from layergen.graph.quantized import SIGNED_ZERO
from layergen.ops import Expr, X, call
from layergen.passes.affine import as_line
from layergen.passes.formula import Formula
from layergen.passes.selection import on_codes

CODES = np.arange(256.0)
VIEWS = ops.Reshape, ops.Transpose, ops.Slice


class Coded(NamedTuple):
    """A tensor's values are (codes - zero_point) * scale, with one of each, or one for each channel of an image."""

    codes: Tensor
    scale: tuple[float, ...] = (1.0,)
    zero_point: tuple[float, ...] = (0.0,)

    @property
    def uniform(self) -> bool:
        return len(self.scale) == len(self.zero_point) == 1

    def code_of(self, value: float) -> float | None:
        code = value / self.scale[0] + self.zero_point[0]
        return code if code in CODES else None

    def formula(self) -> Formula:
        inputs = [self.codes]

        def operand(values: tuple[float, ...]) -> Expr | float:
            if len(values) == 1:
                return values[0]
            inputs.append(Tensor((1, len(values), 1, 1), data=np.array(values, np.float32).reshape(1, -1, 1, 1)))
            return ops.arg(len(inputs) - 1)

        centred = X - operand(self.zero_point) if any(self.zero_point) else X
        return Formula(centred * operand(self.scale), tuple(inputs))


def is_quantized(graph: Graph) -> bool:
    return any(
        isinstance(node.op, ops.IntegerConv)
        or (isinstance(node.op, ops.Elementwise) and node.op.expr.function == "to_byte")
        for node in graph.nodes
    )


def keep_bytes(graph: Graph) -> Graph:
    rewrite = _Rewrite(graph)
    for node in graph.nodes:
        rewrite.visit(replace(node, inputs=tuple(rewrite.same.get(tensor, tensor) for tensor in node.inputs)))
    named = {name: rewrite.same.get(tensor, tensor) for name, tensor in graph.named.items()}
    return replace(graph, nodes=tuple(rewrite.nodes), named=named).pruned()


class _Rewrite:
    def __init__(self, graph: Graph) -> None:
        self.inputs, self.outputs = set(graph.inputs.values()), set(graph.outputs.values())
        self.nodes: list[Node] = []
        self.same: dict[Tensor, Tensor] = {}
        self.codings: dict[Tensor, Coded] = {}
        self.decoded: dict[Hashable, Tensor] = {}  # by coding and type

    def visit(self, node: Node) -> None:
        match node.op:
            case ops.Elementwise():
                self._formula(node)
            case ops.IntegerConv():
                self.nodes.append(_convolution(node, self._coded(node.inputs[0], node)))
            case _:
                self._other(node)

    def _coded(self, tensor: Tensor, reader: Node) -> Coded | None:
        if tensor.data is None and tensor.dtype == DType.UINT8:
            return Coded(tensor)
        if tensor.data is None and tensor.dtype == DType.INT8 and tensor not in self.codings:
            codes = Tensor(tensor.shape, DType.UINT8)
            self.nodes.append(Formula(call("to_byte", X + SIGNED_ZERO), (tensor,)).node(codes, reader.label))
            self.codings[tensor] = Coded(codes, zero_point=(SIGNED_ZERO,))
        return self.codings.get(tensor)

    def _define(self, node: Node, coded: Coded, *, keep: bool = False) -> None:
        """Notes what the node's result is. It is computed from the codes, unless the node is to be kept."""
        (output,) = node.outputs
        known = coded.codes if (coded, output.dtype) == (Coded(coded.codes), DType.UINT8) else None
        if (known := known or self.decoded.get((coded, output.dtype))) and output not in self.outputs:
            self.same[output] = known
            return
        self.codings[output] = coded
        self.decoded.setdefault((coded, output.dtype), output)
        self.nodes.append(node if keep else coded.formula().node(output, node.label))

    def _formula(self, node: Node) -> None:
        formula, (output,) = Formula.of(node).trimmed(), node.outputs
        computed = [tensor for tensor in formula.inputs if tensor.data is None]
        coded = self._coded(computed[0], node) if [tensor.shape for tensor in computed] == [output.shape] else None
        if coded and (result := _through(formula, computed[0], coded)):
            return self._define(node, result)
        for tensor in computed:
            if tensor in self.codings and tensor not in self.inputs and not _normalizes(formula, tensor):
                inlined = formula.inline(tensor, self.codings[tensor].formula())
                formula = inlined if inlined.fusable else formula
        self.nodes.append(formula.node(output, node.label))

    def _other(self, node: Node) -> None:
        parts = [self.codings.get(tensor) for tensor in node.inputs]
        first, output = next(iter(parts), None), node.outputs[0]
        if not first or not all(part and part[1:] == first[1:] for part in parts):
            return self.nodes.append(node)
        inputs = tuple(part.codes for part in parts if part)
        if first.uniform and (op := on_codes(node.op, first.code_of)):
            codes = Tensor(output.shape, DType.UINT8)
            self.nodes.append(Node(op, inputs, (codes,), node.label))
            self._define(node, first._replace(codes=codes), keep=isinstance(op, VIEWS))
        elif _averages_pixels(node):
            mean = Tensor(output.shape)
            self.nodes.append(Node(node.op, inputs, (mean,), node.label))
            self.nodes.append(first._replace(codes=mean).formula().node(output, node.label))
        else:
            self.nodes.append(node)


def _through(formula: Formula, x: Tensor, coded: Coded) -> Coded | None:
    """What the formula makes of coded values, if that is the same codes under another scale."""
    line = as_line(formula, x)
    if line:
        scale = line[0] * coded.scale
        with np.errstate(all="ignore"):
            zero_point = coded.zero_point - line[1] / scale
    elif coded.uniform and len(formula.inputs) == 1:
        values = (CODES - coded.zero_point) * coded.scale
        (results,) = evaluate(ops.Elementwise(formula.expr, CODES.shape), [values])
        return coded if (results == values).all() else Coded(coded.codes) if (results == CODES).all() else None
    else:
        return None
    whole = np.rint(zero_point)
    if not ((scale > 1e-37) & (scale < 1e35) & np.isin(whole, CODES) & np.isclose(zero_point, whole, 0, 1e-9)).all():
        return None
    return Coded(coded.codes, *(tuple(each.tolist() if np.ptp(each) else each[:1].tolist()) for each in (scale, whole)))


def _normalizes(formula: Formula, x: Tensor) -> bool:
    """Whether it may be part of a softmax or a norm of x's rows, which is only recognised on x itself."""
    statistic = (*x.shape[:-1], 1)
    by_row = any(tensor.data is None and tensor.shape == statistic != x.shape for tensor in formula.inputs)
    return by_row or formula.expr == X * X


def _averages_pixels(node: Node) -> bool:
    """A mean that keeps channels apart, and is not a norm's."""
    if not isinstance(node.op, ops.Reduce) or node.op.kind != "mean":
        return False
    return len(node.inputs[0].shape) == 4 and node.op.axes in ((2, 3), (2,))


def _convolution(node: Node, coded: Coded | None) -> Node:
    """On bytes if its image has them and its sums fit in int32, or else in float32."""
    op, (image, weight, bias, scale, *extras) = node.op, node.inputs
    assert isinstance(op, ops.IntegerConv) and weight.data is not None and scale.data is not None
    if image.dtype in (DType.UINT8, DType.INT16):
        return replace(node, op=op.bounded_by(weight.data)) if image.dtype == DType.UINT8 else node
    filters = weight.data.reshape(len(weight.data), -1)
    fits = filters.shape[1] * 255**2 < 2**31 or np.abs(filters, dtype=np.int64).sum(1).max() * 255 < 2**31
    if coded and fits and len(coded.zero_point) == 1 and (coded.uniform or weight.shape[1] == 1):
        factors = scale.data * np.repeat(coded.scale, scale.size // len(coded.scale))
        inputs = coded.codes, weight, bias, Tensor(scale.shape, data=factors.astype(np.float32)), *extras
        return replace(node, op=replace(op, zero_point=int(coded.zero_point[0])).bounded_by(weight.data), inputs=inputs)
    floats = Tensor(weight.shape, data=weight.data * scale.data[:, None, None, None])
    return replace(node, op=ops.Conv(op.window, op.groups, True, op.epilogue), inputs=(image, floats, bias, *extras))
