"""Whole models."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial

from layergen.graph import Builder, Graph, Source
from layergen.graph.fitting import fitted
from layergen.graph.opening import explained
from layergen.graph.source import DeclaredShape
from layergen.ops import Shape


class Model(Source):
    """A network with its weights. `outputs` names the tensors that it returns."""

    name: str
    outputs: tuple[str, ...]
    is_network = True

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.declared_shapes())

    @property
    def original(self) -> "Model":
        """The model as it was loaded, which knows its format: this one, unless it was quantised since."""
        return self

    @abstractmethod
    def translate(self, builder: Builder) -> None:
        """Adds the layers that `outputs` need to a builder that holds the inputs, filling in `builder.named`."""

    def fixed_shapes(self) -> dict[str, DeclaredShape]:
        return self.declared_shapes()

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        graph_of = partial(fitted, self.name, self._translated, self.fixed_shapes())
        return explained(self.name, graph_of, {name: shapes[name] for name in self.inputs})

    def _translated(self, shapes: Mapping[str, Shape], builder: Builder) -> Graph:
        dtypes = self.input_dtypes()
        for name, shape in shapes.items():
            builder.input(name, shape, dtypes[name])
        self.translate(builder)
        return builder.finish({name: builder.named[name] for name in self.outputs})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"
