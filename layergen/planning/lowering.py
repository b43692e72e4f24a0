"""Turns nodes into steps. Rearrangements become strides; a copy is added only where no schedule does better without."""

from collections import defaultdict

from layergen import ops
from layergen.graph import Graph, Node, Tensor
from layergen.kernels.view import View
from layergen.planning.choice import Chooser
from layergen.planning.destinations import find_destinations, inner_view, row_major, slots
from layergen.planning.layouts import Layouts
from layergen.planning.steps import Buffer, MemRef, Step


def lower(graph: Graph, inputs: list[MemRef], outputs: list[MemRef], chooser: Chooser) -> list[Step]:
    lowering = _Lowering(graph, inputs, outputs, chooser)
    for node in graph.nodes:
        lowering.add(node)
    for (name, tensor), ref in zip(graph.outputs.items(), outputs):
        lowering.label = name
        lowering.copy(lowering.refs[tensor], ref)
    return lowering.steps


class _Lowering:
    def __init__(self, graph: Graph, inputs: list[MemRef], outputs: list[MemRef], chooser: Chooser) -> None:
        self.chooser = chooser
        self.destinations = find_destinations(graph, outputs)
        self.refs = dict(zip(graph.inputs.values(), inputs))
        for tensor in graph.constants():
            self.refs[tensor] = MemRef(Buffer("packed", row_major(tensor).bytes, tensor), row_major(tensor))
        self.layouts = Layouts(graph, self.destinations, chooser)
        self.copies: defaultdict[Tensor, dict[View, MemRef]] = defaultdict(dict)
        self.steps: list[Step] = []
        self.label = ""

    def add(self, node: Node) -> None:
        self.label = node.label
        sources, result = [self.refs[tensor] for tensor in node.inputs], node.outputs[0]
        match node.op:
            case ops.Slice(ranges):
                starts, steps = [kept.start for kept in ranges], [kept.step for kept in ranges]
                self.refs[result] = sources[0].sliced(starts, result.shape, steps)
            case ops.Transpose(order):
                self.refs[result] = sources[0].transposed(order)
            case ops.Reshape(shape):
                self.refs[result] = sources[0].reshaped(shape) or self._reshape_by_copy(sources[0], result)
            case ops.Concat() | ops.Pad():
                self.refs[result] = self.destinations[result]
                for source, slot in zip(sources, slots(node, self.destinations[result])):
                    self.copy(source, slot)
                if isinstance(node.op, ops.Pad):
                    self._fill_margins(node.op, self.destinations[result])
            case _:
                self._compute(node)

    def copy(self, source: MemRef, destination: MemRef) -> None:
        if source != destination:
            self._map(ops.X, (source,), destination)

    def _map(self, expr: ops.Expr, sources: tuple[MemRef, ...], destination: MemRef) -> None:
        schedule = self.chooser.mapper(expr, tuple(source.view for source in sources), destination.view)
        self.steps.append(Step(schedule, sources, (destination,), self.label))

    def _reshape_by_copy(self, source: MemRef, result: Tensor) -> MemRef:
        options = [
            self.destinations.get(result),
            MemRef.fresh(inner_view(result)),
            MemRef.fresh(row_major(result)),
        ]
        for ref in filter(None, options):
            if reshaped := ref.reshaped(source.view.shape):
                self.copy(source, reshaped)
                return ref
        raise AssertionError("a row-major buffer takes any shape")

    def _fill_margins(self, pad: ops.Pad, whole: MemRef) -> None:
        starts, shape = [0] * len(pad.widths), list(whole.view.shape)
        for axis, ((before, after), size) in enumerate(zip(pad.widths, whole.view.shape)):
            for starts[axis], shape[axis] in (0, before), (size - after, after):
                if shape[axis]:
                    self._map(ops.const(pad.value), (), whole.sliced(starts, tuple(shape)))
            starts[axis], shape[axis] = before, size - before - after

    def _compute(self, node: Node) -> None:
        given = [self.refs[tensor].view for tensor in node.inputs]
        at_hand = [{view, *self.copies[tensor]} for tensor, view in zip(node.inputs, given)]
        _, schedule = self.layouts.choose(node, given, at_hand)
        sources = tuple(self._laid_out(tensor, view) for tensor, view in zip(node.inputs, schedule.problem.inputs))
        results = []
        for tensor, view in zip(node.outputs, schedule.problem.outputs):
            destination = self.destinations.get(tensor)
            results.append(destination if destination and destination.view == view else MemRef.fresh(view))
        self.steps.append(Step(schedule, sources, tuple(results), node.label))
        for tensor, ref in zip(node.outputs, results):
            own = ref if ref.view.dtype == tensor.dtype else MemRef.fresh(ref.view.typed(tensor.dtype))
            self.refs[tensor] = self.destinations.get(tensor, own)
            self.copy(ref, self.refs[tensor])

    def _laid_out(self, tensor: Tensor, view: View) -> MemRef:
        if self.refs[tensor].view == view:
            return self.refs[tensor]
        if view not in self.copies[tensor]:
            self.copies[tensor][view] = MemRef.fresh(view)
            self.copy(self.refs[tensor], self.copies[tensor][view])
        return self.copies[tensor][view]
