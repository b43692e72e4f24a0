"""An ONNX graph as plain, picklable values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from layergen.formats.refusal import Fault
from layergen.graph.source import DeclaredShape


@dataclass(frozen=True)
class Unreadable:
    """Stands for a constant or an attribute of a kind that layergen has no use for, such as strings."""

    kind: str


@dataclass(frozen=True)
class Node:
    """As the file has it. An empty name marks an absent input, or an output that nothing reads."""

    operator: str
    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.operator} node {self.label!r}"

    def locate(self, problem: object) -> Fault:
        return Fault(str(problem), str(self), self.operator)

    @property
    def branches(self) -> list[Block]:
        return [value for value in self.attributes.values() if isinstance(value, Block)]

    def reads(self) -> Iterator[str]:
        """Its inputs, and what its branches take from outside."""
        yield from filter(None, self.inputs)
        for branch in self.branches:
            used = {*branch.outputs, *(name for node in branch.nodes for name in node.reads())}
            yield from sorted(used.difference(branch.constants, *(node.outputs for node in branch.nodes)))


@dataclass(frozen=True)
class Block:
    """The main graph, or a branch of an `If`."""

    nodes: tuple[Node, ...]
    constants: dict[str, np.ndarray | Unreadable]
    outputs: tuple[str, ...]

    def pruned(self, outputs: Iterable[str]) -> Block:
        """With these outputs, and only what they need."""
        outputs = tuple(outputs)
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(filter(None, node.outputs)):
                kept.append(replace(node, outputs=tuple(name if name in needed else "" for name in node.outputs)))
                needed.update(node.reads())
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return Block(tuple(reversed(kept)), constants, outputs)

    def with_distinct_outputs(self) -> Block:
        """An output that is listed again becomes a copy, named "y#2", "y#3" and so on."""
        taken = {*self.constants, *(name for node in self.nodes for name in (*node.inputs, *node.outputs))}
        counts: Counter[str] = Counter()
        outputs, copies = [], []
        for name in self.outputs:
            counts[name] += 1
            while counts[name] > 1 and f"{name}#{counts[name]}" in taken:
                counts[name] += 1
            outputs.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
            copies += [identity(name, outputs[-1])] if counts[name] > 1 else []
        return Block((*self.nodes, *copies), self.constants, tuple(outputs))


def identity(source: str, result: str) -> Node:
    return Node("Identity", result, (source,), (result,), {})


@dataclass(frozen=True)
class Network:
    """`types` holds the declared element type of each input and output, by ONNX's name in lower case."""

    opset: int
    body: Block
    inputs: dict[str, DeclaredShape]
    types: dict[str, str]
    metadata: dict[str, str] = field(default_factory=dict)
    axis_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
