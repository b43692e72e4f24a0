"""Gives open sizes that must be equal one spelling throughout a graph, so that passes and kernels see that they are."""

from dataclasses import replace
from functools import cache

from layergen import ops
from layergen.common.sizes import Factor, OpenAxis, solutions, substituted, with_sizes
from layergen.graph.core import Graph, Node, Tensor


class Spelling:
    def __init__(self) -> None:
        self._rules: list[tuple[Factor, int]] = []
        self.of = cache(self._respelled)

    def _respelled(self, size: int) -> int:
        for factor, value in self._rules:
            size = substituted(size, factor, value)
        return size

    def equate(self, left: int, right: int) -> bool:
        """Returns whether that is news."""
        difference = self.of(left) - self.of(right)
        if rules := sorted(solutions(difference), key=lambda rule: isinstance(rule[0], OpenAxis)):
            self._rules.append(rules[0])
            self.of.cache_clear()
        return difference != 0

    def applied(self, graph: Graph) -> Graph:
        """Inputs keep their axes, and are read through a view. So do conditions, on which the rules rest."""
        if not self._rules:
            return graph
        inputs = set(graph.inputs.values())

        @cache
        def new(tensor: Tensor) -> Tensor:
            return with_sizes(tensor, self.of)

        nodes = [
            Node(ops.Slice.whole(new(tensor).shape), (tensor,), (new(tensor),), name)
            for name, tensor in graph.inputs.items()
            if new(tensor) is not tensor
        ]
        for node in graph.nodes:
            operands, results = tuple(map(new, node.inputs)), tuple(map(new, node.outputs))
            nodes.append(Node(with_sizes(node.op, self.of), operands, results, node.label))
        outputs, named = (
            {name: tensor if tensor in inputs else new(tensor) for name, tensor in each.items()}
            for each in (graph.outputs, graph.named)
        )
        return replace(graph, outputs=outputs, nodes=tuple(nodes), named=named)
