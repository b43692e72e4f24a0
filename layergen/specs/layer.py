"""What every layer spec provides, and a spec together with its arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from math import prod, sqrt
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from layergen.common import arguments
from layergen.errors import SpecError
from layergen.graph import Builder, Graph, Source, Tensor
from layergen.graph.opening import explained
from layergen.graph.source import DeclaredShape
from layergen.ops import Shape


@dataclass_transform(frozen_default=True)
class Layer(ABC):
    """A layer's hyperparameters. Every subclass is a frozen dataclass.

    Arguments are stored in one normal form, so equal layers compare equal.
    """

    prefix: ClassVar[str] = ""  # where the class is found, under `lg.`

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, repr=False)

    @abstractmethod
    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        """Adds the layer to a graph. Returns its result, then its indices if it has any."""

    def parameter_shapes(self) -> dict[str, Shape]:
        """The shapes of "weight" and "bias", as far as the layer has them."""
        return {}

    def _store(self, **normalized: object) -> None:
        vars(self).update(normalized)

    def _check(self, check: Callable[[str, Any], object], *names: str) -> None:
        """Puts these arguments in the normal form that `check` gives."""
        self._store(**{name: check(name, getattr(self, name)) for name in names})

    def _fields(self: Any) -> tuple[Field[Any], ...]:
        return fields(self)

    def _defaults(self) -> dict[str, object]:
        """What each optional argument would be if it were left out."""
        return {argument.name: argument.default for argument in self._fields() if argument.default is not MISSING}

    def __repr__(self) -> str:
        defaults, written = self._defaults(), []
        for argument in self._fields():
            value = getattr(self, argument.name)
            if argument.name not in defaults:
                written.append(repr(value))
            elif value != defaults[argument.name]:
                written.append(f"{argument.name}={value!r}")
        return f"{self.prefix}{type(self).__name__}({', '.join(written)})"


class Flatten(Layer):
    """Merges every axis after the batch, in NCHW order."""

    def apply(self, builder: Builder, x: Tensor, *parameters: np.ndarray) -> tuple[Tensor, ...]:
        return (builder.reshape(x, (*x.shape[:1], prod(x.shape[1:]))),)


@dataclass(eq=False)
class BoundLayer(Source):
    """A layer with its own float32 copy of its weight and bias. Make one with `bind`."""

    layer: Layer
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.has_weights = "weight" in self.arrays or not self.layer.parameter_shapes()

    def parameters(self, seed: int = 0) -> list[np.ndarray]:
        """The weight, then the bias. A missing bias is zeros; without a weight, what is missing is random."""
        shapes = self.layer.parameter_shapes()
        if self.has_weights:
            return [self.arrays.get(name, np.zeros(shape, np.float32)) for name, shape in shapes.items()]
        random = np.random.default_rng(seed)
        scale = sqrt(2 / prod(shapes["weight"][1:]))  # keeps values of like size through a deep network
        drawn = {name: random.standard_normal(shape, np.float32) * scale for name, shape in shapes.items()}
        return list((drawn | self.arrays).values())

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return {"x": None}

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        return explained(repr(self.layer), self._graph, shapes)

    def _graph(self, shapes: Mapping[str, Shape]) -> Graph:
        builder = Builder()
        builder.label = repr(self.layer)
        results = self.layer.apply(builder, builder.input("x", shapes["x"]), *self.parameters())
        return builder.finish(dict(zip(("y", "indices"), results)))


def bind(layer: Layer, weight: Any = None, bias: Any = None) -> BoundLayer:
    """Checks a user's arrays against the layer, and copies them, so that later changes to them do not reach it."""
    shapes, arrays = layer.parameter_shapes(), {}
    for name, value in {"weight": weight, "bias": bias}.items():
        if value is None:
            continue
        if name not in shapes:
            raise SpecError(f"{name} was given; expected none, since {layer!r} has no {name}")
        array = arguments.real_array(name, value)
        arguments.require_shape(name, array.shape, shapes[name])
        arrays[name] = arguments.float32(array, copy=True)
    return BoundLayer(layer, arrays)
