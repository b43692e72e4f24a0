"""The suppression that Ultralytics builds into an export with nms=True. Its shapes depend on the data."""

from dataclasses import dataclass

import numpy as np

from layergen.formats.onnx.network import Block, Node


@dataclass(frozen=True)
class Suppression:
    """Its settings are in its nodes alone, not in the metadata. None stands for one that was not found."""

    outputs: tuple[str, ...]  # the head that it reads, and the file's outputs that do not pass through it
    corners: bool  # the head gives x0, y0, x1, y1 rather than a centre and a size
    across_classes: bool
    threshold: float | None
    overlap: float | None
    most: float | None


def find_suppression(body: Block) -> Suppression | None:
    """The head joins boxes and scores, and is then transposed to a row for each box."""
    producers = {name: node for node in body.nodes for name in node.outputs if name}
    first = next((node for node in body.nodes if node.operator == "NonMaxSuppression" and node.inputs), None)
    if first is None:
        return None

    def source(name: str, *passed: str) -> Node:
        node = producers.get(name)
        while node and node.inputs and node.operator in ("Cast", "Identity", *passed):
            name, node = node.inputs[0], producers.get(node.inputs[0])
        return node or Node("", name, (), (), {"value": body.constants.get(name)})

    def number(node: Node | None, position: int) -> float | None:
        if node is None or len(node.inputs) <= position:
            return None
        value = source(node.inputs[position], "Unsqueeze").attributes.get("value")
        return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else None

    def before(names: tuple[str, ...], operator: str) -> list[Node]:
        return [node for node in body.pruned(names).nodes if node.operator == operator and node.inputs]

    joins = [source(node.inputs[0]) for node in before(first.inputs, "Transpose")]
    head = next((node for node in reversed(joins) if node.operator == "Concat" and node.inputs), None)
    if head is None:
        return None
    boxes = source(head.inputs[0], "Mul")
    sized = boxes.operator == "Concat" and len(boxes.inputs) == 2 and source(boxes.inputs[1]).operator == "Sub"
    cuts = (node for node in before(body.outputs, "Slice") if source(node.inputs[0], "Gather", "Squeeze") is first)
    return Suppression(
        (head.outputs[0], *(name for name in body.outputs if not before((name,), first.operator))),
        corners=not sized,
        across_classes=not before(first.inputs[:1], "ArgMax"),  # or each class's boxes are first moved apart
        threshold=number(next(reversed(before(first.inputs, "Greater")), None), 1),
        overlap=number(first, 3),
        most=number(next(cuts, None), 2),
    )
