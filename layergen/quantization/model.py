"""A model that `quantize` has made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isnan

from layergen.common import text
from layergen.common.dtypes import DType
from layergen.graph import Builder, Graph
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape
from layergen.ops import Shape
from layergen.passes import optimize
from layergen.quantization.choice import LayerReport, Scheme
from layergen.quantization.rewriting import rewritten

LONGEST_NAME = 60


class QuantizedModel(Model):
    """Takes whatever shapes the model within does. `layers` has a record for each convolution and linear layer."""

    precision = "16bit"

    def __init__(self, model: Model, scheme: Scheme, layers: Sequence[LayerReport]) -> None:
        self.model, self.scheme, self.layers = model, scheme, tuple(layers)
        self.name, self.outputs = model.name, model.outputs

    @property
    def original(self) -> Model:
        return self.model.original

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return self.model.declared_shapes()

    def fixed_shapes(self) -> dict[str, DeclaredShape]:
        return self.model.fixed_shapes()

    def axis_names(self) -> dict[str, tuple[str, ...]]:
        return self.model.axis_names()

    def input_dtypes(self) -> dict[str, DType]:
        return self.model.input_dtypes()

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        return rewritten(optimize(self.model.graph(shapes)), self.scheme)

    def translate(self, builder: Builder) -> None:
        graph = self.graph({name: tensor.shape for name, tensor in builder.inputs.items()})
        builder.conditions += graph.conditions
        fed = {tensor: builder.inputs[name] for name, tensor in graph.inputs.items()}
        builder.nodes += [replace(node, inputs=tuple(fed.get(t, t) for t in node.inputs)) for node in graph.nodes]
        builder.named |= {name: fed.get(tensor, tensor) for name, tensor in (graph.named | graph.outputs).items()}

    def summary(self) -> str:
        """A table of each layer's width, and of the error that int8 gives it or would."""
        rows = [
            (text.shortened(name, LONGEST_NAME), f"{weights:,}", "" if isnan(error) else f"{error:.2%}", width, note)
            for name, weights, error, width, note in self.layers
        ]
        lines = text.table([("Layer", "Weights", "Error", "Width", ""), *rows], "<>><<")
        narrow = sum(layer.width == "int8" for layer in self.layers)
        return "\n".join([*lines, f"{narrow} of {text.counted(len(self.layers), 'layer')} in int8"])
