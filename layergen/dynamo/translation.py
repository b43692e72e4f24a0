"""One of Dynamo's graphs, at one set of sizes, as a model whose weights can be replaced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.multiprocessing.reductions import StorageWeakRef

from layergen.errors import ModelError
from layergen.formats.pytorch.comparison import compare
from layergen.formats.pytorch.exporting import quietly
from layergen.formats.pytorch.model import TorchModel
from layergen.formats.pytorch.modes import SYMBOLIC
from layergen.formats.pytorch.reading import READS_VALUES, read
from layergen.formats.pytorch.running import borrowed
from layergen.formats.pytorch.trace import Trace
from layergen.ops.indexing import LONGEST_AXIS

EFFECTS = ("_assert_async", "_print")  # which nothing reads, so that translation would drop them


@dataclass(frozen=True)
class Result:
    """How PyTorch lays out a tensor that the graph returns. Later code may rely on it, as `view` does."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Translation:
    trace: Trace  # without the weights
    weights: dict[str, int]  # the position of each constant that is one
    results: tuple[Any, ...]  # a `Result` for each tensor; other values follow from the sizes

    def model(self, weights: Sequence[torch.Tensor]) -> TorchModel:
        arrays = {name: weights[position].contiguous().numpy() for name, position in self.weights.items()}
        return TorchModel("the graph", [replace(self.trace, constants=self.trace.constants | arrays)])


def translate(graph: Callable, values: Sequence[Any], inputs: Sequence[int], weights: Sequence[int]) -> Translation:
    """`inputs` and `weights` are positions in `values`, the graph's arguments. The others are frozen."""
    if not inputs:
        raise ModelError("it takes no tensor but weights")
    module = _Closed(graph, values, inputs, weights)
    examples = [
        torch.atleast_1d(values[place].detach()).clone(memory_format=torch.contiguous_format) for place in inputs
    ]
    with borrowed(module), quietly():
        results = _results(graph, values)
        try:
            program = torch.export.export(module, tuple(x.clone() for x in examples), strict=False)
        except (DataDependentOutputException, GuardOnDataDependentSymNode) as error:
            raise ModelError(READS_VALUES) from error
        _refuse_effects(program)
        trace = read(program, [tuple(x.shape) for x in examples], {})
    compare(TorchModel("the graph", [trace]), module, examples)
    positions = {f"/{name}": int(buffer[1:]) for name, buffer in program.graph_signature.inputs_to_buffers.items()}
    literals = {name: value for name, value in trace.constants.items() if name not in positions}
    used = {name: position for name, position in positions.items() if name in trace.constants}
    return Translation(replace(trace, constants=literals), used, results)


class _Closed(torch.nn.Module):
    """The graph as a function from its inputs to its tensors. A model's are float32, and have at least one axis."""

    def __init__(self, graph: Callable, values: Sequence[Any], inputs: Sequence[int], weights: Sequence[int]) -> None:
        super().__init__()
        for position, place in enumerate(weights):
            self.register_buffer(f"w{position}", values[place].detach().clone())

        def run(module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Sequence[Any]:
            given = dict(enumerate(values)) | {place: getattr(module, f"w{i}") for i, place in enumerate(weights)}
            given |= {place: x if values[place].ndim else x[0] for place, x in zip(inputs, tensors)}
            return graph(*(_Number(value) if is_number(value) else value for value in given.values()))

        self.run = run

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        results = self.run(self, tensors)
        if any(isinstance(result, SYMBOLIC) for result in results):
            raise ModelError(READS_VALUES)
        given = [y if y.ndim else y[None] for y in results if isinstance(y, torch.Tensor)]
        return [y.float() if y.dtype in (torch.bool, torch.int64) else y for y in given]


def is_number(value: Any) -> bool:
    """Dynamo passes a Python float that may change as such a tensor, and the graph takes its `item`."""
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64 and not value.ndim


class _Number:
    """Stands for such a tensor, whose value export would not read."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.value = tensor.tolist()

    def item(self) -> Any:
        return self.value


def _results(graph: Callable, values: Sequence[Any]) -> tuple[Any, ...]:
    """Runs the graph on copies. A kernel only reads its arguments, and each of its results is new."""
    copies = [_copy(value) if isinstance(value, torch.Tensor) else value for value in values]
    results = graph(*copies)
    given = [(copy, value) for copy, value in zip(copies, values) if isinstance(value, torch.Tensor)]
    if any(copy._version > 1 or not torch.allclose(copy, value, 0, 0, equal_nan=True) for copy, value in given):
        raise ModelError("it changes an input, a weight or a buffer in place")
    tensors = [*(copy for copy, _ in given), *(result for result in results if isinstance(result, torch.Tensor))]
    if len({StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}) < len(tensors):
        raise ModelError("it returns a view of an input, a weight or another result")
    if any(y.dtype == torch.int64 and (y.abs() > LONGEST_AXIS).any() for y in tensors[len(given) :]):
        raise ModelError(f"it returns integers beyond {LONGEST_AXIS}")
    return tuple(Result(tuple(y.shape), y.stride(), y.dtype) if isinstance(y, torch.Tensor) else y for y in results)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """At version 1."""
    return torch.empty_like(tensor).copy_(tensor)


def _refuse_effects(program: ExportedProgram) -> None:
    for node in program.graph.nodes:
        unread = isinstance(node.target, torch._ops.OpOverload) and not node.users
        if unread and (node.target.namespace != "aten" or node.target.__name__.startswith(EFFECTS)):
            raise ModelError(f"{node.target} is not supported")
