"""One of Dynamo's graphs, at one set of sizes or at open ones, as a model whose weights can be replaced."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.export import Dim, ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.multiprocessing.reductions import StorageWeakRef

from layergen.dynamo.dynamic import Dynamic, memory_order
from layergen.dynamo.fused import UNFUSED
from layergen.errors import ModelError
from layergen.formats.pytorch.comparison import compare
from layergen.formats.pytorch.exporting import quietly
from layergen.formats.pytorch.model import TorchModel
from layergen.formats.pytorch.modes import SYMBOLIC, OpenSizes
from layergen.formats.pytorch.reading import READS_VALUES, read
from layergen.formats.pytorch.running import borrowed
from layergen.formats.pytorch.trace import Trace
from layergen.ops.indexing import LONGEST_AXIS

EFFECTS = ("_assert_async", "_print")  # which nothing reads, so that translation would drop them
MODE_CHANGES = (
    torch._C._set_grad_enabled,
    torch.autograd.grad_mode._enter_inference_mode,
    torch.autograd.grad_mode._exit_inference_mode,
)


@dataclass(frozen=True)
class Result:
    """How PyTorch lays out a tensor that the graph returns. Later code may rely on it, as `view` does."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def resized(self, shape: tuple[int, ...]) -> "Result":
        """Dense, with its axes in the same order."""
        strides, step = [0] * len(shape), 1
        for axis in memory_order(self.strides):
            strides[axis], step = step, step * shape[axis]
        return Result(shape, tuple(strides), self.dtype)

    def lies_as(self, strides: Sequence[int]) -> bool:
        return all(size == 1 or own == other for size, own, other in zip(self.shape, self.strides, strides))


@dataclass(frozen=True)
class Input:
    """Stands for one that the graph returns."""

    position: int


@dataclass(frozen=True)
class Translation:
    trace: Trace  # without the weights
    weights: dict[str, int]  # the position of each constant that is one
    results: tuple[Any, ...]  # a `Result` or an `Input` for each tensor; other values follow from the sizes
    edits: dict[int, Result]  # by position, the inputs that change in place; the model's last outputs

    def model(self, weights: Sequence[torch.Tensor]) -> TorchModel:
        arrays = {name: weights[position].contiguous().numpy() for name, position in self.weights.items()}
        return TorchModel("the graph", [replace(self.trace, constants=self.trace.constants | arrays)])


def translate(
    graph: GraphModule,
    values: Sequence[Any],
    inputs: Sequence[int],
    weights: Sequence[int],
    dynamic: Dynamic | None = None,
) -> Translation:
    """`inputs` and `weights` are positions in `values`, the graph's arguments. Any other is frozen, or `dynamic`."""
    if not inputs:
        raise ModelError("it takes no tensor but weights")
    with borrowed(torch.nn.Module()):
        results, edits = _observe(graph, values, inputs)
    if dynamic and not all(_may_be_open(result) for result in results if isinstance(result, Result)):
        raise ModelError("a result's form, or its range, depends on the size")
    returned = [isinstance(result, Result) for result in results]
    module = _Closed(_simplified(graph), values, inputs, weights, returned, list(edits), dynamic)
    axes = (tuple(dict.fromkeys(own, Dim.AUTO) for own in dynamic.axes),) if dynamic else None
    examples = [
        torch.atleast_1d(values[place].detach().float()).clone(memory_format=torch.contiguous_format)
        for place in inputs
    ]
    with borrowed(module), quietly():
        try:
            program = torch.export.export(module, tuple(x.clone() for x in examples), dynamic_shapes=axes, strict=False)
        except (DataDependentOutputException, GuardOnDataDependentSymNode) as error:
            raise ModelError(READS_VALUES) from error
        _refuse_effects(program)
        trace = read(program, [tuple(x.shape) for x in examples], {})
    compare(TorchModel("the graph", [trace]), module, examples)
    positions = {f"/{name}": int(buffer[1:]) for name, buffer in program.graph_signature.inputs_to_buffers.items()}
    literals = {name: value for name, value in trace.constants.items() if name not in positions}
    used = {name: position for name, position in positions.items() if name in trace.constants}
    return Translation(replace(trace, constants=literals), used, results, edits)


def _may_be_open(result: Result) -> bool:
    return result.dtype != torch.int64 and result.lies_as(result.resized(result.shape).strides)


def _simplified(graph: GraphModule) -> Callable:
    """As no result needs gradients, `no_grad` and `inference_mode` within the graph change nothing."""
    nodes = deepcopy(graph.graph)
    for node in reversed(nodes.nodes):
        node.target = UNFUSED.get(node.target, node.target)
        if node.target in MODE_CHANGES:
            nodes.erase_node(node)
    return GraphModule(graph, nodes).forward


class _Closed(torch.nn.Module):
    """The graph as a pure function from its inputs to new tensors. A model's are float32, and have an axis or more."""

    def __init__(
        self,
        graph: Callable,
        values: Sequence[Any],
        inputs: Sequence[int],
        weights: Sequence[int],
        returned: Sequence[bool],
        edited: Sequence[int],
        dynamic: Dynamic | None,
    ) -> None:
        super().__init__()
        for position, place in enumerate(weights):
            self.register_buffer(f"w{position}", values[place].detach().clone())

        def run(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            given: list[Any] = [_Number(value) if is_number(value) else value for value in values]
            for position, place in enumerate(weights):
                given[place] = getattr(self, f"w{position}")
            for position, (place, x) in enumerate(zip(inputs, tensors)):
                x = x > 0 if values[place].dtype == torch.bool else x.clone() if position in edited else x
                given[place] = x if values[place].ndim else x[0]
            for place, (position, axis) in dynamic.sizes.items() if dynamic else ():
                given[place] = tensors[position].shape[axis]
            sizes = tensors[0].fake_mode.shape_env if dynamic and isinstance(tensors[0], FakeTensor) else None
            with OpenSizes(sizes) if sizes else nullcontext():
                results = graph(*given)
            if any(isinstance(result, SYMBOLIC) for result in results):
                raise ModelError(READS_VALUES)
            return [*compress(results, returned), *(given[inputs[position]] for position in edited)]

        self.run = run

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        results = [y if y.ndim else y[None] for y in self.run(tensors)]
        return [y.float() if y.dtype in (torch.bool, torch.int64) else y for y in results]


def is_number(value: Any) -> bool:
    """Dynamo passes a Python float that may change as such a tensor, and the graph takes its `item`."""
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64 and not value.ndim


class _Number:
    """Stands for such a tensor, whose value export would not read."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.value = tensor.tolist()

    def item(self) -> Any:
        return self.value


def _observe(graph: Callable, values: Sequence[Any], inputs: Sequence[int]) -> tuple[tuple, dict[int, Result]]:
    """Runs the graph on copies, for a translation's `results` and `edits`."""
    copies = {place: _copy(value) for place, value in enumerate(values) if isinstance(value, torch.Tensor)}
    results = graph(*(copies.get(place, value) for place, value in enumerate(values)))
    edited = [p for p, x in copies.items() if x._version > 1 or not torch.allclose(x, values[p], 0, 0, equal_nan=True)]
    if not set(edited) <= set(inputs):
        raise ModelError("it changes a weight or a buffer in place")
    own = {id(copies[place]): Input(position) for position, place in enumerate(inputs)}
    new = [y for y in results if isinstance(y, torch.Tensor) and id(y) not in own]
    if len({StorageWeakRef(x.untyped_storage()) for x in (*copies.values(), *new)}) < len(copies) + len(new):
        raise ModelError("it returns a view of an input, a weight or another result")
    if any(y.dtype == torch.int64 and (y.abs() > LONGEST_AXIS).any() for y in new):
        raise ModelError(f"it returns integers beyond {LONGEST_AXIS}")

    def described(y: torch.Tensor) -> Result:
        return Result(tuple(y.shape), y.stride(), y.dtype)

    edits = {inputs.index(place): described(copies[place]) for place in edited}
    return tuple(own.get(id(y)) or described(y) if isinstance(y, torch.Tensor) else y for y in results), edits


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """At version 1."""
    return torch.empty_like(tensor).copy_(tensor)


def _refuse_effects(program: ExportedProgram) -> None:
    for node in program.graph.nodes:
        unread = isinstance(node.target, torch._ops.OpOverload) and not node.users
        if unread and (node.target.namespace != "aten" or node.target.__name__.startswith(EFFECTS)):
            raise ModelError(f"{node.target} is not supported")
