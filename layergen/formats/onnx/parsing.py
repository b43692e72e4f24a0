"""From the bytes of an ONNX file to a `Network`."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from layergen.common.limits import MAX_NODES
from layergen.errors import ModelError
from layergen.formats.onnx.functions import Function, Inliner, Reference
from layergen.formats.onnx.messages import proto
from layergen.formats.onnx.network import Block, Network, Node, Unreadable
from layergen.formats.onnx.storage import Storage, type_name
from layergen.graph.source import DeclaredShape

OLDEST_OPSET = 7  # the first with NumPy's broadcasting
NEWEST_OPSET = 29
STANDARD_DOMAINS = ("", "ai.onnx")


def parse(content: memoryview, name: str, storage: Storage) -> Network:
    try:
        model = proto.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(f"{name} is damaged, cut short or not an ONNX file") from None
    opset = next((opset for owner in (model, *model.functions) if (opset := _opset(owner)) is not None), None)
    if opset is None and any(entry.domain == "com.microsoft" for entry in model.opset_import):
        opset = NEWEST_OPSET
    if opset is None or not model.graph.output:
        raise ModelError(f"{name} is empty, cut short or not an ONNX model: it declares no opset or no outputs")
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        _require_known(opset, name)
    graph = model.graph
    if len(graph.node) + sum(len(function.node) for function in model.functions) > MAX_NODES:
        raise ModelError(f"{name} has more than {MAX_NODES} nodes")
    functions = {
        _operator(function.domain, function.name, function.overload): _function(function, opset, storage)
        for function in model.functions
    }
    body = Inliner(functions, opset, name).inlined(_block(graph, storage))
    if storage.override and len(storage.locations) != 1:
        raise ModelError(f"a weights file was named, but {name} refers to {len(storage.locations)} external files")
    inputs = {_text(value.name): _shape(value) for value in graph.input if _text(value.name) not in body.constants}
    types = {_text(value.name): _element_type(value) for value in [*graph.input, *graph.output]}
    metadata = {_text(entry.key): _text(entry.value) for entry in model.metadata_props}
    axis_names = {_text(value.name): _axis_names(value) for value in graph.input}
    return Network(opset, body, inputs, types, metadata, axis_names)


def _require_known(opset: int, name: str) -> None:
    """A later opset is read if the onnx package knows it. Its new operators and attributes are refused by name."""
    from onnx.defs import onnx_opset_version

    newest = max(NEWEST_OPSET, onnx_opset_version())
    if not OLDEST_OPSET <= opset <= newest:
        raise ModelError(f"{name} uses opset {opset}; expected {OLDEST_OPSET} to {newest}")


def _opset(owner: proto.ModelProto | proto.FunctionProto) -> int | None:
    return next((entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS), None)


def _function(function: proto.FunctionProto, opset: int, storage: Storage) -> Function:
    nodes = _in_running_order([_node(node, storage) for node in function.node])
    body = Block(nodes, {}, tuple(map(_text, function.output)))
    defaults = _attributes(function.attribute_proto, storage)
    return Function(tuple(map(_text, function.input)), body, defaults, _opset(function) or opset)


def _block(graph: proto.GraphProto, storage: Storage) -> Block:
    constants = {_text(tensor.name): storage.read(tensor) for tensor in graph.initializer}
    constants |= {_text(sparse.values.name): Unreadable("a sparse tensor") for sparse in graph.sparse_initializer}
    nodes = _in_running_order([_node(node, storage) for node in graph.node])
    return Block(nodes, constants, tuple(_text(value.name) for value in graph.output))


def _in_running_order(nodes: list[Node]) -> tuple[Node, ...]:
    """Graph editors often leave nodes out of order. A file that is in order keeps it."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    needs = {index: [producers[name] for name in node.reads() if name in producers] for index, node in enumerate(nodes)}
    if all(earlier < index for index in needs for earlier in needs[index]):
        return tuple(nodes)
    try:
        return tuple(nodes[index] for index in TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ModelError(f"{nodes[error.args[1][0]]} depends on its own result") from None


def _node(node: proto.NodeProto, storage: Storage) -> Node:
    inputs, outputs = tuple(map(_text, node.input)), tuple(map(_text, node.output))
    label = _text(node.name) or next(filter(None, outputs), "")
    operator = _operator(node.domain, node.op_type, node.overload)
    if operator == "BatchNormalization" and not any(outputs[1:]):  # their number tells its mode, read or not
        outputs = outputs[:1]
    return Node(operator, label, inputs, outputs, _attributes(node.attribute, storage))


def _operator(domain: str, name: str, overload: str) -> str:
    prefix = "" if domain in STANDARD_DOMAINS else f"{_text(domain)}."
    return prefix + _text(name) + (f":{_text(overload)}" if overload else "")


def _attributes(attributes: Iterable[proto.AttributeProto], storage: Storage) -> dict[str, Any]:
    return {_text(attribute.name): _attribute(attribute, storage) for attribute in attributes}


def _attribute(attribute: proto.AttributeProto, storage: Storage) -> Any:
    if attribute.ref_attr_name:
        return Reference(_text(attribute.ref_attr_name))
    match attribute.type:
        case proto.AttributeProto.INT:
            return attribute.i
        case proto.AttributeProto.FLOAT:
            return attribute.f
        case proto.AttributeProto.STRING:
            return _text(attribute.s)
        case proto.AttributeProto.STRINGS:
            return tuple(map(_text, attribute.strings))
        case proto.AttributeProto.INTS:
            return tuple(attribute.ints)
        case proto.AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case proto.AttributeProto.TENSOR:
            return storage.read(attribute.t)
        case proto.AttributeProto.GRAPH:
            return _block(attribute.g, storage)
    return Unreadable(f"of type {proto.AttributeProto.AttributeType.Name(attribute.type).lower()}")


def _shape(value: proto.ValueInfoProto) -> DeclaredShape:
    """A dynamic axis is written as a name, as nothing, as 0 or as -1."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


def _axis_names(value: proto.ValueInfoProto) -> tuple[str, ...]:
    """Some exporters call every dynamic axis "?" or "None"."""
    names = (_text(axis.dim_param) for axis in value.type.tensor_type.shape.dim)
    return tuple(name if any(map(str.isalpha, name)) and name != "None" else "" for name in names)


def _element_type(value: proto.ValueInfoProto) -> str:
    kind = value.type.WhichOneof("value") or "tensor_type"
    if kind != "tensor_type":
        return kind.removesuffix("_type")
    return type_name(value.type.tensor_type.elem_type or proto.TensorProto.FLOAT)


def _text(field: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")
