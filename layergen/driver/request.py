"""What a user asks to have compiled, checked and put in one form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen.common import arguments
from layergen.common.dtypes import DType
from layergen.common.options import Options
from layergen.common.shapes import CHANNELS_LAST, Frames, Shape, from_nchw, in_layout, to_nchw
from layergen.errors import SpecError
from layergen.graph import Graph, Node, Source, Tensor
from layergen.graph.source import DeclaredShape
from layergen.ops import Transpose
from layergen.specs import BoundLayer, Layer, bind

if TYPE_CHECKING:
    from layergen.driver.program import Program
    from layergen.targets import Target


@dataclass(frozen=True, eq=False)
class Request:
    """Says nothing of the machine, so it can be pickled and built elsewhere. `shapes` are in the layout's order."""

    source: Source
    shapes: dict[str, Shape]
    options: Options

    @staticmethod
    def of(what: Layer | Source, shape: Any = None, *, weight: Any = None, bias: Any = None, **options: Any) -> Request:
        """From the arguments of `lg.compile`. Raises `SpecError` for a bad one."""
        source = as_source(what, weight, bias)
        checked = Options(**{"precision": source.precision, **options})
        return Request(source, _input_shapes(source, shape, checked.layout), checked)

    @property
    def layer(self) -> Layer | None:
        """The spec, unless this is a model."""
        return self.source.layer if isinstance(self.source, BoundLayer) else None

    def graph(self) -> Graph:
        """The graph as written, unoptimised. Its images are NCHW."""
        layout, declared = self.options.layout, self.source.declared_shapes()
        frames = [name for name in self.shapes if layout == "NHWC" and isinstance(declared[name], Frames)]
        shapes = {name: shape if name in frames else _in_nchw(shape, layout) for name, shape in self.shapes.items()}
        graph = self.source.graph(shapes)
        for name in frames:  # like any other input, it is to be the NCHW view of what the caller gives
            frame = graph.inputs[name]
            image = Tensor(_in_nchw(frame.shape, layout), frame.dtype)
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
        """Seeded inputs: normal for a layer, and in 0..1, like pixels, for a model. Integers suit their type."""
        random = np.random.default_rng(1)
        draw = random.random if self.layer is None else random.standard_normal
        dtypes = self.source.input_dtypes()

        def values(shape: Shape, dtype: DType) -> np.ndarray:
            drawn = random.choice(dtype.trial_values, shape) if dtype.whole else draw(shape, np.float32)
            return np.asarray(drawn, dtype.value)

        return [values(shape, dtypes[name]) for name, shape in self.shapes.items()]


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


def _in_nchw(shape: Shape, layout: str) -> Shape:
    return tuple(shape[axis] for axis in to_nchw(len(shape), layout))


def _input_shapes(source: Source, shape: Any, layout: str) -> dict[str, Shape]:
    declared = source.declared_shapes()
    if shape is None:
        given = {}
    elif isinstance(shape, Mapping):
        given = {arguments.choice("a key of shape", name, declared): sizes for name, sizes in shape.items()}
    elif len(declared) == 1:
        given = dict.fromkeys(declared, shape)
    else:
        raise arguments.refusal("shape", shape, f"a dict of shapes for the inputs {', '.join(map(repr, declared))}")
    return {
        name: _given_shape(given[name]) if name in given else _default_shape(name, known, layout)
        for name, known in declared.items()
    }


def _given_shape(sizes: Any) -> Shape:
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) and sizes.ndim == 1 else sizes
    if not isinstance(sizes, tuple | list):
        raise arguments.refusal("shape", sizes, "a tuple of sizes, batch first")
    return tuple(arguments.integer(f"shape[{axis}]", size) for axis, size in enumerate(sizes))


def _default_shape(name: str, declared: DeclaredShape, layout: str) -> Shape:
    if declared is None:
        raise SpecError(f"shape is missing; expected the shape of the input {name!r}, batch first")
    sizes = tuple(1 if size is None and axis == 0 else size for axis, size in enumerate(declared))
    shape: tuple[Any, ...] = sizes if isinstance(declared, Frames) else in_layout(sizes, layout)
    if None in shape:
        shown = ", ".join("?" if size is None else str(size) for size in shape)
        raise SpecError(f"shape is missing; expected one, since the input {name!r} has open sizes: ({shown})")
    return shape
