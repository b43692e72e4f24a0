"""Builds graphs, folding constants and dropping operations that do nothing."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from operator import floordiv
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.limits import MAX_FOLDED_ELEMENTS, MAX_FOLDED_TOTAL, MAX_NODES, MAX_RANK
from layergen.common.reals import Real
from layergen.common.sizes import Condition, Size, TiedError, at, axes_of, is_open, settled, typical, whole
from layergen.errors import SpecError
from layergen.graph.core import Graph, Node, Tensor, evaluate
from layergen.graph.spelling import Spelling
from layergen.ops import Cut, Expr, Op, Sampling, Shape, Taps, Window
from layergen.ops.elementwise import broadcast
from layergen.ops.reduce import normalize_axis

FLOPS_PER_FOLDED_ELEMENT = 16  # arithmetic counts towards the total, so that a small product cannot take hours


class Sizing(NamedTuple):
    """A layer that its file may tell a literal size, with the shapes of its input and its result.

    A "reshape" has `stated` the axis whose size is inferred, if others may be computed, and a "window" its kernel.
    """

    layer: str
    kind: Literal["reshape", "window", "extent"]
    before: Shape
    after: Shape
    stated: tuple[int, ...] = ()


class Builder:
    """Set `label` to the layer being translated; new nodes carry it. A misfit raises `SpecError`."""

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.named: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        self.sizings: dict[Hashable, Sizing] = {}  # by a key that is the same at any size
        self.conditions: list[Condition] = []
        self.spelling = Spelling()
        self.extents: set[int] = set()  # open sizes of tensors, which are therefore positive
        self.label = ""
        self.folded = 0

    @property
    def opened(self) -> bool:
        return any(is_open(*tensor.shape) for tensor in self.inputs.values())

    def blank(self) -> "Builder":
        """Another, with the same inputs."""
        other = Builder()
        for name, tensor in self.inputs.items():
            other.input(name, tensor.shape, tensor.dtype)
        return other

    def inherit(self, graph: Graph) -> None:
        """Takes on the conditions of a graph that is being built again."""
        for condition in graph.conditions:
            self.label = condition.layer
            self.require(condition)

    def finish(self, outputs: Mapping[str, Tensor]) -> Graph:
        graph = Graph(self.inputs, dict(outputs), tuple(self.nodes), self.named, tuple(self.conditions))
        return self.spelling.applied(graph.pruned())

    def _varies(self, op: Op | Sampling) -> bool:
        return self.opened and settled(op) is not op

    def require(self, condition: Condition) -> None:
        """Tests it now at the typical size, and leaves any other to the graph's conditions."""
        found, expected = condition.found, condition.expected
        if condition.always_holds:
            return
        if condition.relation == "==" and is_open(found) != is_open(expected):
            axes = axes_of(found, expected)
            if all(at(found - expected, {a.name: a.typical * times for a in axes}) for times in (2, 257, 65537)):
                raise TiedError(f"{condition.subject} is {found}; expected {expected}")
        if not condition.holds():
            raise SpecError(str(condition))
        if condition.relation != "==" or self.spelling.equate(found, expected):
            self.conditions.append(replace(condition, layer=self.label))

    def agree(self, shape: Sequence[int], expected: Sequence[int], whose: str = "an input") -> bool:
        """Whether they are equal at the typical size. If so, they are required to be at any other."""
        if settled(tuple(shape)) != settled(tuple(expected)):
            return False
        for axis, (size, other) in enumerate(zip(shape, expected)):
            self.require(Condition(f"the size of {whose} along axis {axis}", size, "==", other))
        return True

    def at_least(self, subject: str, size: int, least: int) -> bool:
        """Whether it is so at the typical size. If so, it is required to be at any other."""
        condition = Condition(subject, size, ">=", least)
        if holds := condition.holds():
            self.require(condition)
        return holds

    def divides(self, divisor: int, size: int, subject: str) -> bool:
        """Whether it does at the typical size. If so, it is required to at any other."""
        if holds := typical(size) % typical(divisor) == 0:
            subject += "" if is_open(divisor) else f", which must be a multiple of {abs(divisor)},"
            self.require(Condition(subject, size, "==", size // divisor * divisor))
        return holds

    def squeezed(self, shape: Shape, axes: Collection[int]) -> Shape:
        """Without those of the axes that have size 1. An open one must not have, since the rank is fixed."""
        for axis in axes:
            single = typical(shape[axis]) == 1
            self.require(Condition(f"the size of axis {axis}", shape[axis], "==" if single else ">=", 2 - single))
        return tuple(size for axis, size in enumerate(shape) if typical(size) != 1 or axis not in axes)

    def inferred(self, total: int, others: Sequence[int]) -> int:
        """The size that makes up the total with the others, if there is one."""
        return reduce(
            floordiv, sorted(map(self.spelling.of, others), key=is_open, reverse=True), self.spelling.of(total)
        )

    def _fitted(self, op: Op, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Requires what `op` needs of open sizes, and gives those that must be equal one spelling."""
        shapes = [tensor.shape for tensor in inputs]
        for condition in op.conditions(*shapes):
            if is_open(condition.found, condition.expected):  # `infer` tests the others
                self.require(condition)
                if condition.relation == "==" and condition.found != condition.expected:
                    old, new = condition.found, condition.expected
                    old, new = (old, new) if is_open(old) else (new, old)
                    shapes = [tuple(new if size == old else size for size in shape) for shape in shapes]
        return tuple(map(self._respelled, inputs, shapes))

    def _respelled(self, x: Tensor, shape: Shape) -> Tensor:
        """A view, which `finish` most often makes needless."""
        if shape == x.shape:
            return x
        self.nodes.append(Node(ops.Slice.whole(shape), (x,), (Tensor(shape, x.dtype),), self.label))
        return self.nodes[-1].outputs[0]

    def input(self, name: str, shape: Shape, dtype: DType = DType.FLOAT32) -> Tensor:
        self.extents.update(filter(is_open, shape))
        self.inputs[name] = self.named[name] = Tensor(tuple(shape), dtype)
        return self.inputs[name]

    def constant(self, values: ArrayLike, dtype: DType = DType.FLOAT32) -> Tensor:
        with np.errstate(over="ignore"):
            data = np.asarray(values, dtype.value)
        return Tensor(data.shape, dtype, data)

    def reserve(self, shape: Sequence[int]) -> Shape:
        """Call before computing a constant of this shape."""
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or prod(shape) > MAX_FOLDED_ELEMENTS:
            raise SpecError(
                f"it makes a constant of shape {tuple(shape)}; "
                f"expected at most {MAX_RANK} axes and {MAX_FOLDED_ELEMENTS} elements"
            )
        self.folded += prod(shape)
        if self.folded > MAX_FOLDED_TOTAL:
            raise SpecError(f"the model computes constants of more than {MAX_FOLDED_TOTAL} elements in all")
        return tuple(shape)

    def add(self, op: Op, *inputs: Tensor, dtype: DType | None = None) -> tuple[Tensor, ...]:
        """Applies `op` and returns all of its outputs. `dtype` is the first's, if that is not the usual one."""
        if self.opened:
            inputs = self._fitted(op, inputs)
        shapes = [tensor.shape for tensor in inputs]
        shape = op.infer(*shapes)
        usual = inputs[0].dtype if op.exact and op.dtypes[0] == DType.FLOAT32 else op.dtypes[0]
        outputs = tuple(Tensor(shape, each) for each in (dtype or usual, *op.dtypes[1:]))
        self.extents.update(filter(is_open, shape))
        if len(outputs) == 1 and all(tensor.data is not None for tensor in inputs) and not self._varies(op):
            self.folded += op.flops(*shapes) // FLOPS_PER_FOLDED_ELEMENT
            self.reserve(shape)
            return (self.constant(evaluate(op, [tensor.data for tensor in inputs])[0], outputs[0].dtype),)
        if len(self.nodes) >= MAX_NODES:
            raise SpecError(f"the graph has more than {MAX_NODES} operations")
        self.nodes.append(Node(op, inputs, outputs, self.label))
        return outputs

    def apply(self, op: Op, *inputs: Tensor, dtype: DType | None = None) -> Tensor:
        return self.add(op, *inputs, dtype=dtype)[0]

    def conv(
        self,
        x: Tensor,
        weight: ArrayLike,
        bias: ArrayLike | None,
        window: Window,
        groups: int = 1,
        pad_value: float = 0.0,
    ) -> Tensor:
        """Weights of int8 or int16 make an `IntegerConv`. Passes give it bytes to read, or make it a float one."""
        if pad_value != 0 and window.padded:
            x = self.pad(x, [(0, 0), (0, 0), *window.margins], pad_value)
            window = window.unpadded()
        if isinstance(weight, np.ndarray) and weight.dtype in (np.int8, np.int16):
            codes = self.constant(np.ascontiguousarray(weight), DType(weight.dtype.name))
            line = np.zeros(len(weight)) if bias is None else bias, np.ones(len(weight))
            return self.apply(ops.IntegerConv(window, groups), x, codes, *map(self.constant, line))
        arrays = [weight] if bias is None else [weight, bias]
        return self.apply(ops.Conv(window, groups, has_bias=bias is not None), x, *map(self.constant, arrays))

    def map(self, expr: Expr, *inputs: Tensor, shape: Shape = (), dtype: DType = DType.FLOAT32) -> Tensor:
        """`expr` of the inputs, broadcast as in NumPy with each other and with `shape`."""
        shape = broadcast(shape, *(tensor.shape for tensor in inputs))
        if self.opened:
            inputs = self._fitted(ops.Elementwise(expr, shape), inputs)
            shape = broadcast(*(tensor.shape for tensor in inputs), shape)
        args: list[Expr] = []
        kept: list[Tensor] = []
        used = {int(part.value) for part in expr.walk() if part.function == "arg"}
        for index, tensor in enumerate(inputs):
            if index not in used:
                args.append(ops.const(0))
            elif tensor.data is not None and tensor.size == 1 and not (tensor.dtype.wide and _rounds(tensor.data)):
                args.append(ops.const(tensor.data.item()))
            else:
                kept += [] if tensor in kept else [tensor]
                args.append(ops.arg(kept.index(tensor)))
        expr = expr.substitute(args)
        kept = [self.reshape(tensor, (1,) * (len(shape) - len(tensor.shape)) + tensor.shape) for tensor in kept]
        if expr == ops.X and (kept[0].shape, kept[0].dtype) == (shape, dtype):
            return kept[0]
        return self.apply(ops.Elementwise(expr, shape), *kept, dtype=dtype)

    def count(self, start: int, length: int = 1, dtype: DType = DType.FLOAT32) -> Tensor:
        """The whole numbers from `start` on. Either may be open."""
        return self.apply(ops.Count(start, length), dtype=dtype)

    def number(self, value: Real | float, dtype: DType = DType.FLOAT32) -> Tensor:
        """A size, or a formula of sizes, as a tensor of one element."""
        if not isinstance(value, Real):
            return self.count(value, dtype=dtype) if isinstance(value, Size) else self.constant([value], dtype)
        expr = ops.X if value.function == "same" else ops.call(value.function, *(ops.X, ops.Y)[: len(value.operands)])
        return self.map(expr, *map(self.number, value.operands))

    def stored(self, x: Tensor, dtype: DType) -> Tensor:
        """The same values in another type, which must hold them."""
        if x.dtype == dtype:
            return x
        return self.map(ops.X, x, dtype=dtype) if x.data is None else self.constant(x.data, dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(map(whole, shape))
        return x if shape == x.shape else self.apply(ops.Reshape(shape), x)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        order = tuple(map(int, order))
        return x if order == tuple(range(len(x.shape))) else self.apply(ops.Transpose(order), x)

    def slice(self, x: Tensor, cuts: Mapping[int, slice]) -> Tensor:
        """Python's slicing, along the given axes."""
        cuts = {normalize_axis(axis, x.shape): cut for axis, cut in cuts.items()}
        return self.cut(x, {axis: Cut.of(cut, x.shape[axis], self.extents) for axis, cut in cuts.items()})

    def cut(self, x: Tensor, cuts: Mapping[int, Cut]) -> Tensor:
        """The cuts must lie within their axes."""
        op = ops.Slice(tuple(cuts.get(axis, Cut(0, size)) for axis, size in enumerate(x.shape)))
        return x if op == ops.Slice.whole(x.shape) else self.apply(op, x)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        axis = normalize_axis(axis, parts[0].shape)
        computed = {part.dtype for part in parts if part.data is None} or {part.dtype for part in parts}
        dtype = computed.pop() if len(computed) == 1 else DType.FLOAT32
        parts = [self.stored(part, dtype) for part in parts]
        return parts[0] if len(parts) == 1 else self.apply(ops.Concat(axis), *parts)

    def pad(self, x: Tensor, widths: Sequence[Sequence[int]], value: float = 0.0) -> Tensor:
        pairs = tuple((whole(before), whole(after)) for before, after in widths)
        return self.apply(ops.Pad(pairs, float(value)), x) if any(map(any, pairs)) else x

    def reduce(self, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The reduced axes stay, with size 1."""
        wide = sorted({normalize_axis(axis, x.shape) for axis in axes if x.shape[normalize_axis(axis, x.shape)] != 1})
        return self.apply(ops.Reduce(kind, tuple(wide)), x) if wide else x

    def resample(self, x: Tensor, tables: Sequence[Taps | Sampling]) -> Tensor:
        """Applies any number of tables, each along its own axis."""
        rules = [each for each in tables if isinstance(each, Sampling)]
        rules = rules if any(map(self._varies, rules)) else []
        listed = [each.table() if isinstance(each, Sampling) else each for each in tables if each not in rules]
        listed = [taps for taps in listed if not taps.copies(x.shape[taps.axis])]
        for first in range(0, len(listed), 2):
            x = self.apply(ops.Resample(tuple(listed[first : first + 2])), x)
        for first in range(0, len(rules), 2):
            x = self.apply(ops.Resize(tuple(rules[first : first + 2])), x)
        return x


def _rounds(integer: np.ndarray) -> bool:
    return ops.const(integer.item()).value != integer.item()
