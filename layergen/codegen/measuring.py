"""What NAME_measure requires of the inputs' shapes, and what it works out from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from layergen.codegen.interface import Interface
from layergen.common.limits import MAX_ELEMENTS, MAX_SCRATCH_BYTES
from layergen.common.signature import ACCOUNT_BYTES, ALIGNMENT
from layergen.common.sizes import Condition, greater, named
from layergen.planning.plan import Plan


@dataclass(frozen=True)
class Measure:
    interface: Interface
    plans: Sequence[Plan]  # of every target and routine

    @property
    def conditions(self) -> list[Condition]:
        """In the order of the layers, without those that always hold."""
        every = [*self.interface.graph.conditions, *self._limits()]
        firsts = {(each.found, each.relation, each.expected): each for each in reversed(every)}
        return [each for each in dict.fromkeys(every) if each in firsts.values() and not each.always_holds]

    def _limits(self) -> Iterator[Condition]:
        for name, tensor in self.interface.graph.inputs.items():
            yield Condition("the number of elements", tensor.size, "<=", MAX_ELEMENTS, name)
        for node in self.interface.graph.nodes:
            for tensor in node.outputs:
                yield from (Condition("a size of the output", size, ">=", 1, node.label) for size in tensor.shape)
                yield Condition("the number of elements in the output", tensor.size, "<=", MAX_ELEMENTS, node.label)
        for plan in self.plans:
            for step in plan.steps:
                for subject, found, most in step.schedule.limits:
                    yield Condition(subject, found, "<=", most, step.label)
        yield Condition("the number of bytes that each thread needs", self.scratch_bytes, "<=", MAX_SCRATCH_BYTES)

    @property
    def arena_bytes(self) -> int:
        return _largest("arena", [plan.open_arena_bytes for plan in self.plans]) + ACCOUNT_BYTES + ALIGNMENT

    @property
    def scratch_bytes(self) -> int:
        return _largest("scratch", [plan.open_scratch_bytes for plan in self.plans])

    @property
    def most_bytes(self) -> int:
        """Of any input or output."""
        ports = self.interface.arguments
        return _largest("an input or output", [port.size * port.port.dtype.size for port in ports])


def _largest(name: str, sizes: Sequence[int]) -> int:
    return named(f"bytes of {name}", reduce(greater, sizes))
