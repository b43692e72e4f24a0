"""Which steps feed which, and which of the model's layers each has taken in."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from layergen.common.sizes import settled
from layergen.graph import Graph
from layergen.ops import Attention, Conv, Elementwise, MatMul, Resample, Resize, X
from layergen.passes import optimize
from layergen.planning.plan import Plan
from layergen.planning.steps import Buffer, MemRef, Step

OVERLAP_WORK = 1000  # after which NumPy gives up, and takes two views to overlap
_ORIGIN = np.zeros(1, np.uint8)


def edges(plan: Plan) -> list[tuple[int, int]]:
    """The numbers of each step that writes something, and of a step that reads it."""
    written: dict[Buffer, list[tuple[int, MemRef]]] = {}
    found = set()
    for reader, step in enumerate(plan.steps):
        for ref in step.operands:
            found |= {(writer, reader) for writer, part in written.get(ref.buffer, ()) if _overlap(part, ref)}
        for ref in step.outputs:
            written.setdefault(ref.buffer, []).append((reader, ref))
    return sorted(found)


def absorbed_layers(graph: Graph) -> dict[str, list[str]]:
    """For each layer that is left after optimising, the others that were folded or fused into it."""
    optimised = optimize(graph)
    kept = {tensor for node in optimised.nodes for tensor in node.outputs}
    surviving = {node.label for node in optimised.nodes}
    writers = {tensor: (position, node) for position, node in enumerate(graph.nodes) for tensor in node.outputs}
    absorbed: dict[str, list[str]] = {}
    for node in optimised.nodes:
        behind, pending = {}, list(node.outputs)
        while pending:
            position, original = writers.get(pending.pop(), (0, None))
            if (
                original
                and position not in behind
                and (original.label == node.label or original.label not in surviving)
            ):
                behind[position] = original.label
                pending += [tensor for tensor in original.inputs if tensor not in kept]
        labels = [*absorbed.get(node.label, ()), *(label for _, label in sorted(behind.items()))]
        absorbed[node.label] = [label for label in dict.fromkeys(labels) if label != node.label]
    return absorbed


def kind(step: Step) -> str:
    """Its work in plain words, for a legend."""
    match step.schedule.op:
        case Conv(groups=groups) if groups > 1:
            return "grouped or depthwise"
        case Conv(window=window) if window.taps > 1:
            return "Winograd convolution" if step.schedule.algorithm == "winograd" else "convolution"
        case Conv() | MatMul() | Attention():
            return "1x1 or matrix product"
        case Elementwise(expr=expr):
            return "elementwise" if expr.operands else "copying or resizing"
        case Resample() | Resize():
            return "copying or resizing"
    return "pooling or reduction"


def epilogue(step: Step) -> list[str]:
    """The functions that a convolution applies before it stores its result."""
    op = step.schedule.op
    formula = op.epilogue if isinstance(op, Conv) else X
    return [part.function for part in dict.fromkeys(formula.walk()) if part.operands]


def _overlap(first: MemRef, second: MemRef) -> bool:
    return np.may_share_memory(_addresses(first), _addresses(second), max_work=OVERLAP_WORK)  # type: ignore[arg-type]


def _addresses(ref: MemRef) -> np.ndarray:
    """An array with a byte where the tensor has an element. It is never read."""
    return as_strided(_ORIGIN, settled((2, *ref.view.shape)), settled((ref.offset, *ref.view.strides)))[1, ...]
