"""Calls a converter, with its inputs in the forms that it asks for."""

from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from layergen.common.sizes import TiedError
from layergen.formats.onnx import shape_arithmetic
from layergen.formats.onnx.blocks import Ranges, traced
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.shape_arithmetic import MOST_SIZES, Sizes, numbers, objects
from layergen.formats.onnx.signatures import Floats, Ints, Operator, accepted_types, fit
from layergen.graph import Tensor

# These rearrange arrays of any type, and so of sizes: the inputs that the slice picks.
MOVING = {
    **dict.fromkeys(
        [
            "Identity",
            "Reshape",
            "Flatten",
            "Squeeze",
            "Unsqueeze",
            "Transpose",
            "Expand",
            "Tile",
            "Slice",
            "Split",
            "Gather",
        ],
        slice(1),
    ),
    "Concat": slice(None),
    "ScatterND": slice(0, 3, 2),
}


def folded(scope: Scope, operator: Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """The result of the scope's node, if some inputs are `Sizes` and nothing need be left to run time."""
    node = scope.node
    if not any(isinstance(value, Sizes) for value in inputs):
        return None
    if node.operator not in MOVING:
        return shape_arithmetic.computed(scope, node, inputs)
    moved = range(len(inputs))[MOVING[node.operator]]
    small = (Sizes | np.ndarray if index in moved else np.ndarray | tuple | list for index in range(len(inputs)))
    if not all(value is None or isinstance(value, kind) for value, kind in zip(inputs, small)):
        return None
    if any(inputs[index].size > MOST_SIZES for index in moved):
        return None
    slots = [slot for slot, _ in operator.inputs(node)]
    given = [objects(x) if index in moved else fitted(scope, slots[index], x) for index, x in enumerate(inputs)]
    results, dtype = operator.convert(scope, *given, **attributes), inputs[0].dtype
    return tuple(numbers(each, dtype) for each in results) if isinstance(results, tuple) else numbers(results, dtype)


def fitted(scope: Scope, slot: Parameter, value: Any) -> Any:
    """As `fit`, for any input. Open sizes become a computed tensor, unless the converter wants numbers."""
    if value is None:
        return None if slot.default is Parameter.empty else slot.default
    kinds = accepted_types(slot)
    if isinstance(value, Tensor) and value.data is None and Tensor not in kinds and scope.opened:
        if Ranges in kinds:
            return traced(scope, value)
        raise TiedError(f"{slot.name} is computed from open sizes; expected a constant")
    if isinstance(value, Sizes) and Ranges in kinds:
        return traced(scope, scope.tensor(value))
    if not isinstance(value, Sizes) or Sizes in kinds:
        return fit(slot, value)
    if Tensor in kinds:
        return scope.tensor(value)
    if kinds[0] in (Ints, Floats) and len(value.shape) < 2 and (kinds[0] == Floats or value.dtype.kind != "f"):
        return tuple(value.values.flat)
    if kinds[0] is int and value.size == 1 and value.dtype.kind != "f":
        return value.values.item()
    raise TiedError(f"{slot.name} is {value.values.tolist()}; expected a constant")
