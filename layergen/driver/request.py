"""What a user asks to have compiled, checked and put in one form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen.common import arguments
from layergen.common.dtypes import DType
from layergen.common.options import Options
from layergen.common.shapes import CHANNELS_LAST, Frames, Shape, as_declared, from_nchw, in_nchw, to_nchw
from layergen.common.sizes import is_open, settled
from layergen.driver.input_shapes import input_shapes
from layergen.errors import SpecError
from layergen.graph import Graph, Node, Source, Tensor
from layergen.ops import Transpose
from layergen.specs import BoundLayer, Layer, bind

if TYPE_CHECKING:
    from layergen.driver.program import Program
    from layergen.targets import Target


@dataclass(frozen=True, eq=False)
class Request:
    """Says nothing of the machine, so it can be pickled and built elsewhere.

    `shapes` are in the layout's order, and may have open sizes.
    """

    source: Source
    shapes: dict[str, Shape]
    options: Options

    @staticmethod
    def of(
        what: Layer | Source,
        shape: Any = None,
        *,
        typical: Any = None,
        weight: Any = None,
        bias: Any = None,
        **options: Any,
    ) -> Request:
        """From the arguments of `lg.compile`. Raises `SpecError` for a bad one."""
        source = as_source(what, weight, bias)
        checked = Options(**{"precision": source.precision, **options})
        return Request(source, input_shapes(source, shape, typical, checked.layout), checked)

    @property
    def is_open(self) -> bool:
        return any(is_open(*shape) for shape in self.shapes.values())

    @property
    def declared_shapes(self) -> dict[str, tuple[Any, ...]]:
        """As `shape=` takes them."""
        return {name: as_declared(shape) for name, shape in self.shapes.items()}

    def at(self, axes: Mapping[str, int] | None = None) -> Request:
        """Fixed at these sizes of its open axes, or else at their typical ones."""
        return replace(self, shapes={name: settled(shape, axes) for name, shape in self.shapes.items()})

    @property
    def layer(self) -> Layer | None:
        """The spec, unless this is a model."""
        return self.source.layer if isinstance(self.source, BoundLayer) else None

    def graph(self) -> Graph:
        """The graph as written, unoptimised. Its images are NCHW."""
        layout, declared = self.options.layout, self.source.declared_shapes()
        frames = [name for name in self.shapes if layout == "NHWC" and isinstance(declared[name], Frames)]
        shapes = {name: shape if name in frames else in_nchw(shape, layout) for name, shape in self.shapes.items()}
        graph = self.source.graph(shapes)
        for name in frames:  # like any other input, it is to be the NCHW view of what the caller gives
            frame = graph.inputs[name]
            image = Tensor(in_nchw(frame.shape, layout), frame.dtype)
            nodes = Node(Transpose(CHANNELS_LAST), (image,), (frame,), name), *graph.nodes
            graph = replace(graph, inputs=graph.inputs | {name: image}, nodes=nodes)
        return graph

    def program(self, targets: Sequence[Target], threads: int, **fields: Any) -> Program:
        """`fields` are those of `Program.of`."""
        from layergen.driver.program import Program

        return Program.of(self.graph(), targets, threads, self.options, strict=self.layer is not None, **fields)

    def in_nchw(self, arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
        return [array.transpose(to_nchw(array.ndim, self.options.layout)) for array in arrays]

    def evaluate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs, by NumPy in float64. Inputs and outputs are in the layout."""
        results = self.graph().evaluate(self.in_nchw(inputs))
        return [np.asarray(y.transpose(from_nchw(y.ndim, self.options.layout)), order="C") for y in results]

    def random_inputs(self) -> list[np.ndarray]:
        """Seeded, of the typical size: normal for a layer, in 0..1 like pixels for a model, or as suits a type."""
        random = np.random.default_rng(1)
        draw = random.random if self.layer is None else random.standard_normal
        dtypes = self.source.input_dtypes()

        def values(shape: Shape, dtype: DType) -> np.ndarray:
            drawn = random.choice(dtype.trial_values, shape) if dtype.whole else draw(shape, np.float32)
            return np.asarray(drawn, dtype.value)

        return [values(shape, dtypes[name]) for name, shape in self.at().shapes.items()]


def as_source(what: Layer | Source, weight: Any = None, bias: Any = None) -> Source:
    if isinstance(what, Layer):
        return bind(what, weight, bias)
    if not isinstance(what, Source):
        raise arguments.refusal(
            "what", what, "a layer such as lg.Conv2d(3, 8, 3), or a model from lg.load or lg.from_torch"
        )
    if weight is not None or bias is not None:
        raise SpecError("weight or bias was given with a model; expected neither, since a model has its own")
    return what
