"""The table of ATen operators, and what their converters build with."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, TypeVar

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.reals import Real, varies
from layergen.errors import ModelError
from layergen.formats.onnx import operators  # noqa: F401 (fills the table of ONNX operators)
from layergen.formats.onnx.conversion import fitted
from layergen.formats.onnx.network import Node
from layergen.formats.onnx.scope import Scope, Value, settled
from layergen.formats.onnx.shape_arithmetic import Sizes, numbers
from layergen.formats.onnx.signatures import find_operator, fit
from layergen.graph import Builder, Tensor
from layergen.ops import Expr, Shape
from layergen.ops.indexing import LONGEST_AXIS

OPSET = 21
Operand = Value | float  # ATen's tensors and scalars mix freely
Ints = Sequence[int]
Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Registers a converter for operators ("sum") or single overloads ("max.dim").

    After the scope it takes the arguments of the operator's schema, less those on type, device and storage.
    """

    def register(convert: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, convert))
        return convert

    return register


def find_converter(operator: str, overload: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> str | None:
    """The name under which a converter takes these arguments."""
    name = f"{operator}.{overload}" if f"{operator}.{overload}" in CONVERTERS else operator
    try:
        signature(CONVERTERS[name]).bind(None, *arguments, **keywords)
    except (KeyError, TypeError):
        return None
    return name


class AtenScope(Scope):
    """`operator` is being translated. PyTorch gave its result this `shape` and `dtype`."""

    operator: str
    shape: Shape
    dtype: np.dtype

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder, OPSET)
        self.booleans: set[Tensor] = set()  # which a graph holds as ones and zeros

    def onnx(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        """The first result of an ONNX operator, since most of ATen's are these under other names."""
        operator = find_operator(name, OPSET)
        assert operator, name
        self.node = Node(name, self.label, ("input",) * len(inputs), ("output",), attributes)
        slots = [slot for slot, _ in operator.inputs(self.node)]
        positional = [
            None if value is None else fitted(self, slot, _listed(value)) for slot, value in zip(slots, inputs)
        ]
        named = {key: fit(operator.parameters[key], value) for key, value in attributes.items()}
        result = operator.convert(self, *positional, **named)
        return settled(result[0] if isinstance(result, tuple) else result)

    def compute(self, expr: Expr, *operands: Operand) -> Value:
        values = [self.tensor(x) if isinstance(x, Sizes) else x for x in map(as_value, operands)]
        if self.dtype != np.int64 or not any(isinstance(value, Tensor) for value in values):
            return self.formula(expr, *values, dtype=self.dtype)
        if any(isinstance(value, np.ndarray) and np.abs(value).max(initial=0) > LONGEST_AXIS for value in values):
            raise ModelError(f"it combines indices with a number beyond {LONGEST_AXIS}")
        return self.map(expr, *map(self.tensor, values), dtype=DType.INT64)


def constant(what: str, value: Value) -> np.ndarray:
    if isinstance(value, Tensor):
        raise ModelError(f"{what} depends on the input's values; expected a constant")
    return value


def _listed(value: Any) -> Any:
    """Open sizes, alone or in a list, in the form that ONNX's operators take."""
    if isinstance(value, list | tuple) and varies(*value):
        return numbers(value, np.int64)
    return as_value(value) if varies(value) else settled(value)


def as_value(operand: Operand) -> Any:
    if isinstance(operand, Real) or varies(operand):
        return numbers(operand, np.float32 if isinstance(operand, Real) else np.int64)
    return np.asarray(operand, np.float32) if isinstance(operand, float) else settled(operand, (int, np.generic))
