"""Finds everything in a network that cannot be translated, as far as that shows without shapes."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from enum import Enum, auto
from pathlib import Path
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.text import shortened
from layergen.errors import ModelError
from layergen.formats.onnx.network import Block, Network, Node, Unreadable
from layergen.formats.onnx.signatures import Operator, accepted_types, find_operator, fit, is_required
from layergen.formats.refusal import Fault, last_usable, refuse
from layergen.graph import Tensor

PORT_TYPES = {"float" if dtype == DType.FLOAT32 else dtype.value: dtype for dtype in DType}  # by ONNX's names
MOST_LABELS = 3


class Kind(Enum):
    CONSTANT = auto()  # once the shapes are known
    COMPUTED = auto()
    UNKNOWN = auto()  # made by an unsupported operator, which is reported once


def require_supported(path: Path, network: Network) -> None:
    survey = _Survey(network.opset)
    kinds = dict.fromkeys(network.inputs, Kind.COMPUTED)
    survey.visit(network.body, kinds, {})
    boundary = dict(_boundary_faults(network, kinds))
    unknown = [Fault(_unknown(operator, labels), kind=operator) for operator, labels in survey.unknown.items()]
    if faults := [*boundary.values(), *unknown, *survey.faults]:
        spoiled = survey.spoiled | boundary.keys()
        wiring = [
            (reads, results, node.operator == "SplitToSequence" or not spoiled.isdisjoint([*reads, *results]))
            for node in network.body.nodes
            for reads, results in [(list(node.reads()), list(filter(None, node.outputs)))]
        ]
        usable = [name for name in last_usable(wiring, network.body.outputs) if kinds[name] is not Kind.CONSTANT]
        refuse(path, faults, usable)


def _unknown(operator: str, labels: list[str]) -> str:
    shown = ", ".join(repr(shortened(label, 50)) for label in labels[:MOST_LABELS])
    return f"{operator} is not supported: {shown}" + (f", ... ({len(labels)} nodes)" if labels[MOST_LABELS:] else "")


def _boundary_faults(network: Network, kinds: Mapping[str, Kind]) -> Iterator[tuple[str, Fault]]:
    """Each with the name of its tensor."""
    if not network.inputs:
        yield "", Fault("the model has no inputs")
    readers = defaultdict(set)
    for node in network.body.nodes:
        for name in node.reads():
            readers[name].add(node.operator)
    for name in network.inputs:
        declared = network.types[name]
        if declared not in PORT_TYPES and not readers[name] <= ({"Cast"} if declared == "uint16" else set()):
            yield name, Fault(f"input {name!r} holds {declared}; expected {', '.join(PORT_TYPES)}")
    for name in network.body.outputs:
        declared = network.types.get(name, "float")
        if declared not in PORT_TYPES and kinds.get(name) is not Kind.UNKNOWN:
            yield name, Fault(f"output {name!r} holds {declared}; expected {', '.join(PORT_TYPES)}")


class _Survey:
    """`spoiled` holds the outputs of the nodes that are at fault."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.unknown: dict[str, list[str]] = defaultdict(list)
        self.faults: list[Fault] = []
        self.spoiled: set[str] = set()

    def visit(self, block: Block, kinds: MutableMapping[str, Kind], outer: Mapping[str, Any]) -> list[Kind]:
        """Adds the block's tensors to `kinds`, and returns the kinds of its outputs."""
        constants = ChainMap(block.constants, outer)  # type: ignore[arg-type]
        kinds.update(dict.fromkeys(block.constants, Kind.CONSTANT))
        for node in block.nodes:
            before = len(self.faults), len(self.spoiled)
            operator = find_operator(node.operator, self.opset)
            if operator is None:
                self.unknown[node.operator].append(node.label)
                results = [Kind.UNKNOWN] * len(node.outputs)
            else:
                self.faults += map(node.locate, _step_faults(node, operator, kinds, constants))
                results = self._results(node, operator, kinds, constants)
            for name, kind in zip(node.outputs, results):
                if name and name in kinds:
                    self.faults.append(node.locate(f"its output {name!r} is already defined"))
                elif name:
                    kinds[name] = kind
            if operator is None or (len(self.faults), len(self.spoiled)) != before:  # its branches count too
                self.spoiled.update(node.outputs)
        for name in block.outputs:
            if name not in kinds or isinstance(constants.get(name), Unreadable):
                self.faults.append(Fault(f"nothing computes the output {name!r}"))
        return [kinds.get(name, Kind.UNKNOWN) for name in block.outputs]

    def _results(
        self, node: Node, operator: Operator, kinds: MutableMapping[str, Kind], constants: Mapping[str, Any]
    ) -> list[Kind]:
        sources = {kinds.get(name, Kind.UNKNOWN) for name in node.inputs[: operator.values] if name}
        for branch in node.branches:
            sources.update(self.visit(branch, ChainMap({}, kinds), constants))
        if node.branches and len(sources) > 1:
            sources = {Kind.UNKNOWN}  # which branch runs depends on the shapes
        result = next((kind for kind in (Kind.UNKNOWN, Kind.COMPUTED) if kind in sources), Kind.CONSTANT)
        return [result] * len(node.outputs)


def _step_faults(
    node: Node, operator: Operator, kinds: Mapping[str, Kind], constants: Mapping[str, Any]
) -> Iterator[str]:
    faults = [*_input_faults(node, operator, kinds), *_attribute_faults(node, operator)]
    if operator.outputs is not None and any(node.outputs[operator.outputs :]):
        faults.append(f"outputs after the first {operator.outputs} are not supported")
    stored = [constants.get(name) for name in node.inputs]
    unreadable = {name: value for name, value in zip(node.inputs, stored) if isinstance(value, Unreadable)}
    faults += [f"its input {name!r} is {value.kind}, which is not supported" for name, value in unreadable.items()]
    yield from faults
    if operator.check and not faults:
        yield from operator.check(node, stored, kinds.get(node.inputs[0]) is Kind.COMPUTED)


def _input_faults(node: Node, operator: Operator, kinds: Mapping[str, Kind]) -> Iterator[str]:
    paired = operator.inputs(node)
    if any(node.inputs[len(paired) :]):
        yield f"it has {len(node.inputs)} inputs; expected at most {len(paired)}"
    given = {slot.name for slot, name in paired if name} | set(filter(operator.attribute, node.attributes))
    for slot in operator.parameters.values():
        if is_required(slot) and slot.name not in given:
            yield f"{slot.name} is missing"
    for slot, name in paired:
        if name and name not in kinds:
            yield f"nothing computes its input {name!r}"
        elif kinds.get(name) is Kind.COMPUTED and Tensor not in accepted_types(slot):
            yield f"{slot.name} ({name!r}) depends on the input's values; expected a constant"


def _attribute_faults(node: Node, operator: Operator) -> Iterator[str]:
    for name, value in node.attributes.items():
        slot = operator.attribute(name)
        if slot is None:
            yield f"attribute {name!r} is not supported"
            continue
        try:
            fit(slot, value)
        except ModelError as error:
            yield str(error)
