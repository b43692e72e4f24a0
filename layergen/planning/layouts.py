"""Picks a node's schedule together with the layouts of its tensors, looking ahead to what their readers will pay.

A type is chosen as a layout is. Where no schedule takes a tensor's own, or none does well, a copy converts it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Graph, Node, Tensor
from layergen.kernels import Schedule
from layergen.kernels.view import View
from layergen.ops.movement import Movement
from layergen.ops.pool import Selection
from layergen.planning.choice import Chooser
from layergen.planning.destinations import inner_view, row_major
from layergen.planning.steps import MemRef


class Layouts:
    def __init__(self, graph: Graph, destinations: dict[Tensor, MemRef], chooser: Chooser) -> None:
        self.destinations, self.chooser = destinations, chooser
        # For each dense layout of an image: how many more cycles its readers, and theirs, take than with the best.
        self._penalties: defaultdict[Tensor, defaultdict[View, float]] = defaultdict(lambda: defaultdict(float))
        for node in reversed(graph.nodes):
            self._note_penalties(node)

    def choose(self, node: Node, given: Sequence[View], at_hand: Sequence[Collection[View]]) -> tuple[float, Schedule]:
        """The best schedule, and its cost with every copy that it needs. Layouts `at_hand` need none."""

        def total(schedule: Schedule) -> float:
            cycles = self.chooser.price(schedule)
            for source, view, ready in zip(given, schedule.problem.inputs, at_hand):
                cycles += 0 if view in ready else self._copy_cost(source, view)
            for tensor, view in zip(node.outputs, schedule.problem.outputs):
                cycles += self._onward_cost(tensor, view)
            return cycles

        priced = ((total(schedule), schedule) for schedule in self._options(node, given))
        return min(priced, key=lambda option: (_rounds(node, option[1]), self.chooser.off_family(option[1]), option[0]))

    def _note_penalties(self, node: Node) -> None:
        images = [tensor for tensor in node.inputs if tensor.data is None and len(set(_dense(tensor))) > 1]
        if not images:
            return
        totals = [0.0, float("inf")]  # slices and joins are planned for the layout inside a network
        if not isinstance(node.op, Movement):
            for index in range(2):
                given = [_dense(t)[index] if t in images else row_major(t) for t in node.inputs]
                totals[index], _ = self.choose(node, given, [{view} for view in given])
        for tensor in images:
            views = _dense(tensor)
            best = views[totals.index(min(totals))]
            for view, cycles in zip(views, totals):
                self._penalties[tensor][view] += min((cycles - min(totals)) / len(images), self._copy_cost(view, best))

    def _onward_cost(self, tensor: Tensor, view: View) -> float:
        if tensor in self.destinations:
            return self._copy_cost(view, self.destinations[tensor].view)
        own = view.typed(tensor.dtype)
        return self._copy_cost(view, own) + self._penalties[tensor][own]

    def _copy_cost(self, source: View, destination: View) -> float:
        return 0 if source == destination else self.chooser.price(self.chooser.mapper(ops.X, (source,), destination))

    def _options(self, node: Node, given: Sequence[View]) -> Iterator[Schedule]:
        """The best schedule for each way of laying out the node's inputs and outputs."""
        wanted = [self.destinations[t].view if t in self.destinations else inner_view(t) for t in node.outputs]
        for reads, writes in product(_input_types(node, given), _output_types(node)):
            inputs, outputs = tuple(map(View.typed, given, reads)), tuple(map(View.typed, wanted, writes))
            yield from self._laid_out(node, inputs, outputs)

    def _laid_out(self, node: Node, given: Sequence[View], wanted: tuple[View, ...]) -> Iterator[Schedule]:
        op = node.op
        orders = [view.order for view in (*_dense(node.outputs[0]), *given[: not hasattr(op, "window")])]
        for outputs in dict.fromkeys([wanted, *(tuple(view.compact(order) for view in wanted) for order in orders)]):
            choices = [list(dict.fromkeys([view, *_dense(view)])) for view in given]
            if isinstance(op, ops.Elementwise):
                choices = [[_following(view, outputs[0])] for view in given]
                if given and {given[0].dtype, outputs[0].dtype} != {DType.FLOAT32}:  # a conversion may also transpose
                    choices[0] = list(dict.fromkeys([*choices[0], given[0]]))
            elif isinstance(op, ops.Conv | ops.MatMul):
                choices[op.first_extra :] = [[_following(view, outputs[0])] for view in given[op.first_extra :]]
                if isinstance(op, ops.Conv):
                    choices[1 : op.first_extra] = [[weights] for weights in given[1 : op.first_extra]]
            elif isinstance(op, ops.Attention | ops.Normalize):
                choices = [[view if view.runs_along(-1) else row_major(view)] for view in given]
            for inputs in product(*choices):
                if schedule := self.chooser.best(self.chooser.problem(op, inputs, outputs)):
                    yield schedule


def _input_types(node: Node, given: Sequence[View]) -> list[tuple[DType, ...]]:
    """The types that a node may read its inputs in: their own, their own only if bytes, and the usual ones."""
    op = node.op
    if isinstance(op, ops.Elementwise):
        return [tuple(view.dtype for view in given)]
    fixed: dict[int, DType] = {}
    if isinstance(op, ops.IntegerConv):
        fixed = {index: given[index].dtype for index in range(1, op.first_extra)}
        fixed[0] = DType.UINT8 if DType.UINT8 in (node.inputs[0].dtype, given[0].dtype) else DType.INT16
    own = [_offered(op, tensor.dtype) for tensor in node.inputs]
    options = own, [each if each == DType.UINT8 else DType.FLOAT32 for each in own], [DType.FLOAT32] * len(own)
    return list(dict.fromkeys(tuple(fixed.get(*pair) for pair in enumerate(types)) for types in options))


def _output_types(node: Node) -> list[tuple[DType, ...]]:
    op, own = node.op, tuple(tensor.dtype for tensor in node.outputs)
    if isinstance(op, ops.Elementwise):
        return [own]
    if isinstance(op, ops.IntegerConv) and own[0].wide:
        return [(DType.INT32,)]
    offered = tuple(usual if usual.wide else _offered(op, each) for each, usual in zip(own, op.dtypes))
    return list(dict.fromkeys([offered, op.dtypes]))


def _rounds(node: Node, schedule: Schedule) -> bool:
    """Whether it takes integers through floats, which may be too short for them."""
    views = schedule.problem.inputs + schedule.problem.outputs
    return any(tensor.dtype.wide and not view.dtype.wide for tensor, view in zip(node.inputs + node.outputs, views))


def _offered(op: ops.Op, dtype: DType) -> DType:
    """To a pooling algorithm int32 means indices, so values are never offered to it in that type."""
    return DType.FLOAT32 if dtype.wide and isinstance(op, Selection) else dtype


def _dense(tensor: Tensor | View) -> tuple[View, View]:
    return inner_view(tensor), row_major(tensor)


def _following(view: View, output: View) -> View:
    """`view`, or a dense copy in the output's order if that is needed to read it in whole vectors."""
    if not output.shape or view.runs_along(output.order[-1]) or not output.runs_along(output.order[-1]):
        return view
    return view.compact(output.order)
