"""Runs the converters over a network, for given input shapes."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from layergen.errors import ModelError
from layergen.formats.onnx import operators  # noqa: F401 (fills the table of operators)
from layergen.formats.onnx.codes import Weights
from layergen.formats.onnx.conversion import fitted, folded
from layergen.formats.onnx.element_types import ElementTypes
from layergen.formats.onnx.network import Block, Node
from layergen.formats.onnx.operators.weighted import WEIGHTED
from layergen.formats.onnx.scope import Scope, settled
from layergen.formats.onnx.shape_arithmetic import Sizes
from layergen.formats.onnx.signatures import find_operator, fit, is_required
from layergen.formats.onnx.sizings import sizing
from layergen.formats.refusal import last_usable
from layergen.graph import Tensor

Values = MutableMapping[str, Any]


class Translation:
    """Goes on after a node fails, leaving out only what depends on it, so that `failures` ends up with every cause."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.types = ElementTypes(scope)
        self.failures: list[tuple[Node, Exception]] = []

    def run(self, block: Block, values: Values) -> None:
        """Adds the block's tensors to `values`."""
        values.update(block.constants)
        for node in block.nodes:
            if not all(name in values for name in node.inputs if name):
                continue
            try:
                with np.errstate(all="ignore"):
                    results = self._convert(node, values)
            except (ValueError, IndexError, ArithmeticError) as error:  # ours, and NumPy's on senseless constants
                self.failures.append((node, error))
                continue
            values.update({name: settled(result) for name, result in zip(node.outputs, results) if name})

    def _convert(self, node: Node, values: Values) -> Sequence[Any]:
        operator = find_operator(node.operator, self.scope.opset)
        assert operator, "unknown operators are refused on loading"
        given = [_argument(slot, name, values) for slot, name in operator.inputs(node)]
        named = {name: fit(operator.parameters[name], value) for name, value in node.attributes.items()}
        if twice := [slot.name for slot, _ in operator.inputs(node) if slot.name in named]:
            raise ModelError(f"{twice[0]} is both an input and an attribute")
        self.scope.node, self.scope.label = node, node.label
        if (sizes := folded(self.scope, operator, self.types.shown(node, given), named)) is not None:
            return sizes if isinstance(sizes, tuple) else (sizes,)
        positional = [fitted(self.scope, slot, value) for (slot, _), value in zip(operator.inputs(node), given)]
        convert = operator.convert
        if node.operator in WEIGHTED and isinstance(weights := values[node.inputs[1]], Weights):
            convert, positional[1] = WEIGHTED[node.operator], weights
        result = convert(self.scope, *self.types.shown(node, positional), **named)
        if isinstance(result, Block):
            return self._take(result, node, values)
        results = result if isinstance(result, tuple) else (result,)
        if not self.scope.opened and (
            noted := sizing(node, dict(zip(operator.parameters, positional)) | named, results[0])
        ):
            self.scope.sizings[id(node)] = noted
        if operator.typed:
            return self.types.noted(node.outputs, results)
        return self.types.settled(node, [values.get(name) for name in node.inputs], results)

    def _take(self, branch: Block, node: Node, values: Values) -> Sequence[Any]:
        if len(branch.outputs) != len(node.outputs):
            raise ModelError(f"its branch has {len(branch.outputs)} outputs; expected {len(node.outputs)}")
        inner = ChainMap({}, values)
        self.run(branch, inner)
        self.types.alias(branch.outputs, node.outputs)
        return [inner[name] for name in branch.outputs] if all(name in inner for name in branch.outputs) else []


def usable_tensors(block: Block, values: Values) -> list[str]:
    """The last tensors that a failed translation did compute."""
    wiring = [
        (
            list(node.reads()),
            names,
            not all(isinstance(values.get(name), Tensor | np.ndarray | Sizes) for name in names),
        )
        for node in block.nodes
        for names in [list(filter(None, node.outputs))]
    ]
    return [name for name in last_usable(wiring, block.outputs) if isinstance(values[name], Tensor)]


def _argument(slot: Parameter, name: str, values: Values) -> Any:
    if name:
        return values[name]
    if is_required(slot):
        raise ModelError(f"{slot.name} is missing")
    return None
