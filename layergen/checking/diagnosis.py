"""Why a model misses its bound: because it cannot be computed at its precision, or by a fault in layergen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layergen.checking.rounding import expected_of_model, expected_of_quantised, is_quantised
from layergen.driver.request import Request
from layergen.errors import CheckError
from layergen.graph import Graph, Node, Source, Tensor
from layergen.graph.accuracy import TOLERANCES, Expected, expected_of_layers
from layergen.graph.source import DeclaredShape
from layergen.jit.build import Jit
from layergen.ops import Shape
from layergen.passes import optimize

NEAR_THE_BOUND = 1 / 4  # of it; the same arithmetic in another order could pass it
ROUNDING_APART = 100  # times plain float32's error; rounding alone does not take ours further
SCHEDULES_APART = 10  # the same for two plans in 16 bits

Results = dict[str, np.ndarray]


def diagnosis(request: Request, jit: Jit, inputs: Sequence[np.ndarray], results: Results, failure: Exception) -> str:
    graph, arrays, precision = request.graph(), request.in_nchw(inputs), request.options.precision
    exact = expected_of_model(graph, arrays, precision)

    def errors(computed: Iterable[np.ndarray]) -> list[float]:
        return [float(expected.errors(result).max()) for expected, result in zip(exact, computed)]

    ours, plain = errors(request.in_nchw(results.values())), errors(graph.evaluate(arrays, np.float32))
    if _explains(plain, ours, precision, ROUNDING_APART):
        error, theirs = max(zip(ours, plain))
        return (
            "the model is ill-conditioned on this input, and plain float32 cannot compute it either: NumPy in float32 "
            f"errs by {theirs:.1e} of the largest value, and layergen by {error:.1e}. This is no fault of layergen's; "
            f"untrained weights often cause it.\n{failure}"
        )
    verdict = f"this is a fault in layergen: NumPy in float32 errs by only {max(plain):.1e} of the largest value"
    # Only now is the model compiled again, to show every layer's result.
    try:
        if precision == "float32":
            _compare_named_tensors(request, jit, inputs)
        elif _explains(errors(compare_steps(request, jit, inputs)), ours, precision, SCHEDULES_APART):
            return (
                "the model is too ill-conditioned for 16 bits on this input: each layer is within its bound, but "
                f"together they err by {max(ours):.1e} of the largest value. Use precision 'float32', in which NumPy "
                f"errs by {max(plain):.1e}.\n{failure}"
            )
    except CheckError as first:
        return f"{verdict}\nthe first layer to differ: {first}\nin the end, {failure}"
    return f"{verdict}\n{failure}\nno layer differs when each is computed on its own"


def _explains(theirs: Sequence[float], ours: Sequence[float], precision: str, apart: float) -> bool:
    """Whether a sound computation errs about as much as ours, in each output that fails."""
    bound = TOLERANCES[precision].model
    failed = [(error, other) for error, other in zip(ours, theirs) if error > bound]
    return bool(failed) and all(other > NEAR_THE_BOUND * bound and error <= apart * other for error, other in failed)


def _compare_named_tensors(request: Request, jit: Jit, inputs: Sequence[np.ndarray]) -> None:
    """In running order, each with the exact result."""
    graph = request.graph()
    names = {tensor: name for name, tensor in reversed((graph.named | graph.outputs).items())}
    computed = [tensor for node in graph.nodes for tensor in node.outputs if tensor in names]
    probed = replace(graph, outputs={names[tensor]: tensor for tensor in computed} or graph.outputs)
    bounds = expected_of_model(probed, request.in_nchw(inputs), "float32")
    for name, result, expected in zip(probed.outputs, _run(probed, request, jit, inputs), bounds):
        expected.compare(name, result)


def compare_steps(request: Request, jit: Jit, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each fused layer, on the inputs that it was really given, so that no error adds up. Returns the outputs."""
    graph = optimize(request.graph())
    tensors = [tensor for node in graph.nodes for tensor in node.outputs]
    probed = replace(graph, outputs={f"result {index}": tensor for index, tensor in enumerate(tensors)})
    values = {tensor: tensor.data for tensor in graph.constants() if tensor.data is not None}
    values.update(zip(graph.inputs.values(), request.in_nchw(inputs)))
    values.update(zip(tensors, _run(probed, request, jit, inputs)))
    for node in graph.nodes:
        _compare_step(node, values, request.options.precision)
    return [values[tensor] for tensor in graph.outputs.values()]


def _compare_step(node: Node, values: Mapping[Tensor, np.ndarray], precision: str) -> None:
    """Any formula may be fused into it, so the rule for a layer and the one for a model will both do."""
    operands = {str(index): tensor for index, tensor in enumerate(node.inputs) if tensor.data is None}
    alone = Graph(operands, {str(index): tensor for index, tensor in enumerate(node.outputs)}, (node,))
    arrays = [values[tensor] for tensor in operands.values()]
    try:
        _compare_outputs(node, expected_of_model(alone, arrays, precision), values)
    except CheckError:
        if is_quantised(alone) or any(tensor.dtype.whole for tensor in node.outputs):
            _compare_outputs(node, expected_of_quantised(alone, arrays, precision), values)
        else:
            _compare_outputs(node, expected_of_layers(alone, arrays, precision).values(), values)


def _compare_outputs(node: Node, bounds: Iterable[Expected], values: Mapping[Tensor, np.ndarray]) -> None:
    for tensor, expected in zip(node.outputs, bounds):
        expected.compare(node.label, values[tensor])


def _run(graph: Graph, request: Request, jit: Jit, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Another graph of the request's inputs. Its results are NCHW."""
    return request.in_nchw(jit.runner(replace(request, source=_Fixed(graph))).by_name(*inputs).values())


@dataclass
class _Fixed(Source):
    fixed: Graph

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return {name: tensor.shape for name, tensor in self.fixed.inputs.items()}

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        return self.fixed
