"""What a program's C offers its callers, in the terms that the header and the entry points spell out."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from layergen.codegen.environment import offset
from layergen.codegen.open_sizes import SizeTable
from layergen.common.dtypes import DType
from layergen.common.options import Options
from layergen.common.shapes import in_layout
from layergen.common.signature import Port, Signature
from layergen.common.sizes import factors, is_axis, is_open, settled
from layergen.common.text import shape_text
from layergen.graph import Graph, Tensor
from layergen.ops import Conv, Shape
from layergen.ops.pool import Selection


@dataclass(frozen=True)
class Shipping:
    """How an export differs from the C that the JIT runs."""

    separate_weights: bool = False  # NAME_pack takes a layer's weight and bias, which the caller brings
    embedded_weights: bool = False  # the header declares NAME_weights


@dataclass(frozen=True)
class Argument:
    """An input or output of NAME_run."""

    name: str
    port: Port
    layout: str
    written: bool

    @property
    def element(self) -> str:
        """As the header spells it, which C++ reads too."""
        return "bool" if self.port.dtype == DType.BOOL else self.port.dtype.c_type

    @property
    def pointer(self) -> str:
        return f"{'' if self.written else 'const '}{self.port.dtype.c_type} *"

    @property
    def declaration(self) -> str:
        return f"{'' if self.written else 'const '}{self.element} *{self.name}"

    @property
    def size(self) -> int:
        return prod(self.port.shape)

    @property
    def description(self) -> str:
        order = f"in {self.layout} order" if len(self.port.shape) == 4 else "row-major"
        bits = ", as the bits of IEEE float16" if self.port.dtype == DType.FLOAT16 else ""
        return f"{self.element}{subscripts(self.port.shape)}, {order}{bits}"


@dataclass(frozen=True)
class Interface:
    graph: Graph
    signature: Signature
    options: Options
    shipping: Shipping | None

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def prefix(self) -> str:
        """Of the macros."""
        return self.name.upper()

    @cached_property
    def open_axes(self) -> dict[int, str]:
        """Each open axis, and where the caller first gives it."""
        axes: dict[int, str] = {}
        for argument in self.arguments:
            for axis, size in enumerate(argument.port.shape):
                if not argument.written and is_axis(size):
                    axes.setdefault(size, f"{argument.name}[{axis}]")
        return axes

    @property
    def is_open(self) -> bool:
        return bool(self.open_axes)

    @property
    def typical_shapes(self) -> str:
        return " and ".join(shape_text(settled(each.port.shape)) for each in self.arguments if not each.written)

    @cached_property
    def table(self) -> SizeTable:
        """It grows as the C is written."""
        return SizeTable({next(factors(size)): f"(double)sizes->{place}" for size, place in self.open_axes.items()})

    @cached_property
    def layer(self) -> str | None:
        """The spec, if the program is one layer."""
        labels = {node.label for node in self.graph.nodes}
        return labels.pop() if len(labels) == 1 and "(" in self.graph.nodes[0].label else None

    @property
    def title(self) -> str:
        return (self.layer or "a neural network's forward pass") + self.options.precision_note

    @property
    def arguments(self) -> list[Argument]:
        layout = self.options.layout
        return [
            Argument(f"{side}{index}", Port(name, in_layout(t.shape, layout), t.dtype), layout, side == "output")
            for side, tensors in (("input", self.graph.inputs), ("output", self.graph.outputs))
            for index, (name, t) in enumerate(tensors.items())
        ]

    @property
    def separate_weights(self) -> bool:
        return bool(self.shipping and self.shipping.separate_weights)

    @property
    def weight_parameters(self) -> list[str]:
        return ["weight", "bias"] if self.separate_weights else ["weights"]

    @cached_property
    def weight_type(self) -> str:
        """What NAME_pack's pointers point to."""
        return "float" if all(tensor.dtype == DType.FLOAT32 for tensor in self.graph.constants()) else "void"

    @property
    def quantised(self) -> bool:
        """Whether any weights are narrower than floats."""
        return any(tensor.dtype.size < DType.FLOAT32.size for tensor in self.graph.constants())

    @cached_property
    def pooling_indices(self) -> set[str]:
        """The outputs that say where maxima lie."""
        indices = {tensor for node in self.graph.nodes if isinstance(node.op, Selection) for tensor in node.outputs[1:]}
        return {name for name, tensor in self.graph.outputs.items() if tensor in indices}

    @property
    def weight_shapes(self) -> list[str]:
        """Of the weight and the bias, if the constants are just those of one convolution."""
        constants = self.graph.constants()
        filters = [list(node.inputs[1 : node.op.first_extra]) for node in self.graph.nodes if isinstance(node.op, Conv)]
        return (
            [subscripts(tensor.shape) for tensor in constants]
            if filters == [constants] and self.weight_type == "float"
            else []
        )

    def weight_addresses(self) -> dict[Tensor | None, str]:
        """Where NAME_pack finds each constant."""
        if self.separate_weights:
            assert self.weight_shapes, "a pass has changed the layer's constants"
            return dict(zip(self.graph.constants(), self.weight_parameters))
        starts = self.graph.weight_offsets().items()
        if self.weight_type == "float":
            return {tensor: "weights" + offset(start // DType.FLOAT32.size) for tensor, start in starts}
        return {t: f"(const {t.dtype.c_type} *)((const char *)weights{offset(start)})" for t, start in starts}


def subscripts(shape: Shape) -> str:
    return "".join(f"[{'_' if is_open(size) else size}]" for size in shape)
