"""Turns nodes into steps. Rearrangements become strides; a copy is added only where no kernel does better without."""

from collections.abc import Iterator
from itertools import product

from layergen import ops
from layergen.graph import Graph, Node, Tensor
from layergen.kernels import Kernel
from layergen.kernels.view import View
from layergen.planning.choice import Chooser, cost
from layergen.planning.homes import find_homes, inner_view, slots
from layergen.planning.steps import Buffer, Place, Step

IMAGE_OPS = (ops.Conv, ops.MaxPool, ops.AvgPool, ops.ChannelMax)


def lower(graph: Graph, inputs: list[Place], outputs: list[Place], chooser: Chooser) -> list[Step]:
    lowering = _Lowering(graph, inputs, outputs, chooser)
    for node in graph.nodes:
        lowering.add(node)
    for (name, tensor), place in zip(graph.outputs.items(), outputs):
        lowering.label = name
        lowering.copy(lowering.places[tensor], place)
    return lowering.steps


class _Lowering:
    def __init__(self, graph: Graph, inputs: list[Place], outputs: list[Place], chooser: Chooser) -> None:
        self.chooser = chooser
        self.homes = find_homes(graph, outputs)
        self.places = dict(zip(graph.inputs.values(), inputs))
        for tensor in graph.constants():
            self.places[tensor] = Place(Buffer("packed", tensor.size, tensor), View.dense(tensor.shape))
        self.copies: dict[tuple[Tensor, View], Place] = {}
        self.steps: list[Step] = []
        self.label = ""

    def add(self, node: Node) -> None:
        self.label = node.label
        sources, result = [self.places[tensor] for tensor in node.inputs], node.outputs[0]
        match node.op:
            case ops.Slice(ranges):
                self.places[result] = sources[0].sliced(ranges)
            case ops.Transpose(order):
                self.places[result] = sources[0].transposed(order)
            case ops.Reshape(shape):
                self.places[result] = sources[0].reshaped(shape) or self._reshape_by_copy(sources[0], result)
            case ops.Concat() | ops.Pad():
                self.places[result] = self.homes[result]
                for source, slot in zip(sources, slots(node, self.homes[result])):
                    self.copy(source, slot)
                if isinstance(node.op, ops.Pad):
                    self._fill_margins(node.op, self.homes[result])
            case _:
                self._compute(node)

    def copy(self, source: Place, destination: Place) -> None:
        if source != destination:
            self.steps.append(Step(self._copier(source.view, destination.view), (source,), (destination,), self.label))

    def _copier(self, source: View, destination: View) -> Kernel:
        return self._map(ops.X, (source,), destination)

    def _map(self, expr: ops.Expr, sources: tuple[View, ...], destination: View) -> Kernel:
        op = ops.Elementwise(expr, destination.shape)
        return self.chooser.ranked(self.chooser.problem(op, sources, (destination,)))[0]

    def _copy_cost(self, source: View, destination: View) -> float:
        return 0 if source == destination else cost(self._copier(source, destination))

    def _reshape_by_copy(self, source: Place, result: Tensor) -> Place:
        options = [self.homes.get(result), Place.fresh(inner_view(result.shape)), Place.fresh(View.dense(result.shape))]
        for place in filter(None, options):
            if destination := place.reshaped(source.view.shape):
                self.copy(source, destination)
                return place
        raise AssertionError("a row-major buffer takes any shape")

    def _fill_margins(self, pad: ops.Pad, whole: Place) -> None:
        inside = [range(size) for size in whole.view.shape]
        for axis, ((before, after), size) in enumerate(zip(pad.widths, whole.view.shape)):
            for margin in filter(None, (range(before), range(size - after, size))):
                slab = whole.sliced([*inside[:axis], margin, *inside[axis + 1 :]])
                self.steps.append(Step(self._map(ops.const(pad.value), (), slab.view), (), (slab,), self.label))
            inside[axis] = range(before, size - after)

    def _compute(self, node: Node) -> None:
        kernel = min(self._options(node), key=lambda k: (self.chooser.off_family(k), self._total_cost(node, k)))
        sources = tuple(self._laid_out(tensor, view) for tensor, view in zip(node.inputs, kernel.problem.inputs))
        results = []
        for tensor, view in zip(node.outputs, kernel.problem.outputs):
            home = self.homes.get(tensor)
            results.append(home if home and home.view == view else Place.fresh(view))
        self.steps.append(Step(kernel, sources, tuple(results), node.label))
        for tensor, place in zip(node.outputs, results):
            self.places[tensor] = self.homes.get(tensor, place)
            self.copy(place, self.places[tensor])

    def _options(self, node: Node) -> Iterator[Kernel]:
        """The best kernel for each way of laying out the node's inputs and outputs."""
        given = [self.places[tensor].view for tensor in node.inputs]
        shape = node.outputs[0].shape
        wanted = [tuple(self.homes[t].view if t in self.homes else inner_view(shape) for t in node.outputs)]
        dense = [inner_view(shape), View.dense(shape), *(View.dense(shape, view.order) for view in given[:1])]
        all_outputs = dict.fromkeys(wanted + [(view,) * len(node.outputs) for view in dense])
        all_inputs = [
            [given[i]]
            if self._is_weight(node, i)
            else dict.fromkeys([view, inner_view(view.shape), View.dense(view.shape)])
            for i, view in enumerate(given)
        ]
        for outputs in all_outputs:
            if isinstance(node.op, ops.Elementwise):
                all_inputs = [[_following(view, outputs[0])] for view in given]
            elif isinstance(node.op, ops.Conv):
                all_inputs[node.op.first_extra :] = [[_following(v, outputs[0])] for v in given[node.op.first_extra :]]
            for inputs in product(*all_inputs):
                if kernel := self.chooser.best(self.chooser.problem(node.op, inputs, outputs)):
                    yield kernel

    @staticmethod
    def _is_weight(node: Node, index: int) -> bool:
        return isinstance(node.op, ops.Conv) and 1 <= index < node.op.first_extra

    def _total_cost(self, node: Node, kernel: Kernel) -> float:
        total = cost(kernel)
        for tensor, view in zip(node.inputs, kernel.problem.inputs):
            if (tensor, view) not in self.copies:
                total += self._copy_cost(self.places[tensor].view, view)
        for tensor, view in zip(node.outputs, kernel.problem.outputs):
            if tensor in self.homes:
                total += self._copy_cost(view, self.homes[tensor].view)
            elif isinstance(node.op, IMAGE_OPS):
                total += self._copy_cost(view, inner_view(tensor.shape))  # what its readers are likely to pay
        return total

    def _laid_out(self, tensor: Tensor, view: View) -> Place:
        if self.places[tensor].view == view:
            return self.places[tensor]
        if (tensor, view) not in self.copies:
            self.copies[tensor, view] = Place.fresh(view)
            self.copy(self.places[tensor], self.copies[tensor, view])
        return self.copies[tensor, view]


def _following(view: View, output: View) -> View:
    """`view`, or a dense copy in the output's order if that is needed to read it in whole vectors."""
    if not output.shape or view.runs_along(output.order[-1]) or not output.runs_along(output.order[-1]):
        return view
    return View.dense(view.shape, output.order)
