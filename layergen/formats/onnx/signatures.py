"""The table of operators. A converter's signature states all that it supports, so a file is checked without shapes.

After the `Scope`, positional-only parameters are inputs and keyword-only ones are attributes. Those in between were
attributes in old opsets and are inputs now. An input must be constant unless its annotation includes `Tensor`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np

from layergen.errors import ModelError
from layergen.formats.onnx.network import Node, Unreadable
from layergen.graph import Tensor

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Flag = Literal[0, 1]
Check = Callable[[Node, list[Any], bool], Iterator[str]]
Converter = TypeVar("Converter", bound=Callable[..., Any])

_NUMBERS = {
    int: ("iub", "an integer"),
    float: ("iubf", "a number"),
    Ints: ("iu", "a list of integers"),
    Floats: ("iuf", "a list of numbers"),
}


@dataclass(frozen=True)
class Operator:
    """A converter, for opsets from `since` on. Of inputs after the first `values`, it reads only the shape or type.

    `check` finds further faults on loading, given the node, what the file stores for each of its inputs (or None),
    and whether the first input is computed. A `typed` one chooses its results' types; others' follow their inputs.
    """

    convert: Callable[..., Any]
    since: int = 0
    outputs: int | None = 1
    values: int | None = None
    check: Check | None = None
    typed: bool = False

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return dict(list(signature(self.convert).parameters.items())[1:])

    def inputs(self, node: Node) -> list[tuple[Parameter, str]]:
        """Pairs the node's inputs with parameters, as far as those go."""
        slots = [slot for slot in self.parameters.values() if slot.kind != Parameter.KEYWORD_ONLY]
        if slots and slots[-1].kind == Parameter.VAR_POSITIONAL:
            slots += slots[-1:] * len(node.inputs)
        return list(zip(slots, node.inputs))

    def attribute(self, name: str) -> Parameter | None:
        slot = self.parameters.get(name)
        return slot if slot and slot.kind in (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD) else None


_OPERATORS: dict[str, list[Operator]] = {}


def converts(*names: str, **options: Any) -> Callable[[Converter], Converter]:
    """Registers a converter, with `Operator`'s options."""

    def register(convert: Converter) -> Converter:
        for name in names:
            _OPERATORS.setdefault(name, []).append(Operator(convert, **options))
        return convert

    return register


def find_operator(name: str, opset: int) -> Operator | None:
    versions = [operator for operator in _OPERATORS.get(name, []) if operator.since <= opset]
    return max(versions, key=lambda operator: operator.since, default=None)


def accepted_types(slot: Parameter) -> list[Any]:
    union = get_origin(slot.annotation) in (Union, UnionType)
    return [kind for kind in (get_args(slot.annotation) if union else [slot.annotation]) if kind is not NoneType]


def is_required(slot: Parameter) -> bool:
    """An optional input has no default if a required one follows it."""
    return slot.default is Parameter.empty and NoneType not in get_args(slot.annotation)


def fit(slot: Parameter, value: Any) -> Any:
    """`value` in the form that the parameter's annotation asks for."""
    kinds = accepted_types(slot)
    kind = kinds[0]
    if isinstance(value, Unreadable):
        raise ModelError(f"{slot.name} is {value.kind}, which is not supported")
    if get_origin(kind) is Literal:
        if not isinstance(value, int | str) or value not in get_args(kind):
            raise ModelError(f"{slot.name} is {value!r}; expected {' or '.join(map(repr, get_args(kind)))}")
    elif kind in _NUMBERS:
        return _numbers(slot.name, kind, np.asarray(value))
    elif kinds == [Tensor] and isinstance(value, np.ndarray):
        if value.dtype.kind != "f":
            raise ModelError(f"{slot.name} holds {value.dtype}; expected floats")
        return Tensor(value.shape, data=np.asarray(value, np.float32, order="C"))
    elif not isinstance(value, tuple(get_origin(kind) or kind for kind in kinds)):
        raise ModelError(f"{slot.name} is of the wrong type")
    return value


def _numbers(name: str, kind: Any, array: np.ndarray) -> Any:
    letters, description = _NUMBERS[kind]
    scalar = kind in (int, float)
    if (array.size and array.dtype.kind not in letters) or (array.size != 1 if scalar else array.ndim > 1):
        raise ModelError(f"{name} is {np.array2string(array, threshold=8)}; expected {description}")
    return kind(array.item()) if scalar else tuple(array.ravel().tolist())
