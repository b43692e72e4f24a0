"""Finds the layers of an optimised graph that can be quantised, and the tensors that must share a scale."""

from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple
from zlib import crc32

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Graph, Node, Tensor
from layergen.ops import Shape
from layergen.passes.selection import on_codes

DEEPEST_SUM = 2**31 // (255 * 127)


class Key(NamedTuple):
    """Names a layer in the graphs of all input shapes. One whose weights are folded otherwise gets another."""

    label: str
    shape: Shape
    checksum: int
    repeat: int


class Place(NamedTuple):
    """Names a group in the graphs of all input shapes, by the first layer that reads it, or else the one that writes.

    At another shape it may hold other values: a mean of one pixel is no node. So its sources are part of its name.
    """

    layer: Key
    side: str
    sources: frozenset[str]


@dataclass(eq=False)
class Group:
    """Tensors that are selected from each other, by pooling, joining and the like, and so share their codes."""

    tensors: list[Tensor]
    links: list[Node] = field(default_factory=list)
    layers: list[Node] = field(default_factory=list)  # that read one of them as their image
    readers: list[Node] = field(default_factory=list)  # that read one in any other way
    returned: bool = False

    @property
    def sources(self) -> list[Tensor]:
        """Those that hold all of its values."""
        linked = {link.outputs[0] for link in self.links}
        return [tensor for tensor in self.tensors if tensor not in linked]

    def channel_axis(self, tensor: Tensor) -> int | None:
        """Where a member has its channels, if each can have a scale of its own in all members."""
        images = [t for t in self.tensors if len(t.shape) == 4]
        if len(images) == len(self.tensors) and all(map(_keeps_channels, self.links)):
            return 1
        rows = {layer.inputs[0] for layer in self.layers}
        depths = {t.shape[1:] if t in rows else (*t.shape[-1:], 1, 1) for t in self.tensors}
        if rows and len(depths) == 1 and all(isinstance(link.op, ops.Reshape) for link in self.links):
            return 1 if tensor in rows else len(tensor.shape) - 1
        return None


class Survey:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.layers = _layers(graph)
        self.writers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self.groups = _groups(graph)
        for node in graph.nodes:
            for index, tensor in enumerate(node.inputs):
                if (group := self.groups.get(tensor)) and not is_link(node):
                    (group.layers if index == 0 and node in self.layers else group.readers).append(node)
        for tensor in self.groups.keys() & graph.outputs.values():
            self.groups[tensor].returned = True

    def candidates(self) -> dict[Place, Group]:
        """The groups that may be stored as bytes."""
        found = {}
        for group in dict.fromkeys(self.groups.values()):
            sources = frozenset(self.writers[tensor].label for tensor in group.sources if tensor in self.writers)
            if group.layers:
                found[Place(self.layers[group.layers[0]], "input", sources)] = group
            elif not group.links and (writer := self.writers.get(group.tensors[0])) in self.layers:
                found[Place(self.layers[writer], "output", sources)] = group
        return found


def is_link(node: Node) -> bool:
    floats = all(tensor.dtype == DType.FLOAT32 for tensor in (*node.inputs, *node.outputs))
    return floats and on_codes(node.op, lambda value: None if value else 0) is not None


def _layers(graph: Graph) -> dict[Node, Key]:
    keys, repeats = {}, Counter[tuple]()
    for node in graph.nodes:
        if type(node.op) is not ops.Conv or node.inputs[0].dtype != DType.FLOAT32:
            continue
        weight = node.inputs[1].data
        if weight is not None and prod(weight.shape[1:]) <= DEEPEST_SUM and np.isfinite(weight).all():
            name = node.label, weight.shape, crc32(np.ascontiguousarray(weight).data)
            keys[node] = Key(*name, repeats[name])
            repeats[name] += 1
    return keys


def _groups(graph: Graph) -> dict[Tensor, Group]:
    tensors = [*graph.inputs.values(), *(tensor for node in graph.nodes for tensor in node.outputs)]
    groups = {tensor: Group([tensor]) for tensor in tensors if tensor.dtype == DType.FLOAT32}
    for link in filter(is_link, graph.nodes):
        members = [groups.setdefault(tensor, Group([tensor])) for tensor in (*link.inputs, *link.outputs)]
        whole, *others = sorted(dict.fromkeys(members), key=lambda group: -len(group.tensors))
        for other in others:
            whole.tensors += other.tensors
            whole.links += other.links
            groups.update(dict.fromkeys(other.tensors, whole))
        whole.links.append(link)
    return groups


def _keeps_channels(link: Node) -> bool:
    match link.op:
        case ops.Resample() | ops.Resize():
            return all(taps.axis != 1 for taps in link.op.tables)
        case ops.Pad():
            return not any(link.op.widths[1])
        case ops.Slice():
            return link.op.ranges[1] == ops.Cut(0, link.inputs[0].shape[1])
    return isinstance(link.op, ops.MaxPool)
