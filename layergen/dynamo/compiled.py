"""Calls one of Dynamo's graphs: by a kernel for these weights and sizes, or else in PyTorch."""

import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule, Node

from layergen import api
from layergen.common import progress
from layergen.common.shapes import from_nchw, in_layout, to_nchw
from layergen.dynamo.dynamic import Dynamic
from layergen.dynamo.translation import Input, Result, Translation, is_number, translate
from layergen.dynamo.weights import Snapshot, places
from layergen.errors import Error, SpecError
from layergen.runtime.memory import Recent

KEPT_KERNELS = 8  # for each module, since each holds its packed weights
KEPT_TRANSLATIONS = 64
NEEDS_GRADIENTS = "the call needs gradients; for inference, call it under torch.no_grad()"

Call = Callable[[list[torch.Tensor]], Sequence[Any]]
Compiled = tuple[Call | str, list[int]]  # or why there is none, and the inputs that it changes

_tracing = threading.RLock()  # torch.export changes global state
_causes_told: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()  # for each `torch.compile`


class CompiledGraph:
    """Dynamo passes weights as arguments, and so shares a graph among all the modules of one class."""

    def __init__(self, graph: GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self._graph, self._options = graph, options
        arguments = list(enumerate(zip(graph.graph.find_nodes(op="placeholder"), examples)))
        tensors = [place for place, (_, x) in arguments if isinstance(x, torch.Tensor) and not is_number(x)]
        self._weights = [place for place, (node, x) in arguments if place in tensors and _is_weight(node, x)]
        self._inputs = [place for place in tensors if place not in self._weights]
        self._numbers = [place for place, _ in arguments if place not in tensors]
        self._cause = _obstacle(graph, *([examples[place] for place in each] for each in (self._inputs, self._weights)))
        self._dynamic = Dynamic.of(graph, self._inputs)
        self._told = _causes_told.setdefault(InstructionTranslator.current_tx().output.compiler_fn, set())
        self._translations: Recent[Translation | str] = Recent(KEPT_TRANSLATIONS)
        self._modules: dict[Hashable, tuple[Snapshot, Recent[Compiled]]] = {}

    def run(self, *values: Any) -> Sequence[Any]:
        inputs = [values[place] for place in self._inputs]
        if self._dynamic and not self._cause and callable(call := self._call_for(values, inputs, self._dynamic)):
            with suppress(SpecError):  # a size that the open kernel refuses gets one of its own
                return call(inputs)
        call = self._cause or self._call_for(values, inputs)
        if not isinstance(call, str):
            return call(inputs)
        if call not in self._told:
            self._told.add(call)
            warnings.warn(f"layergen leaves a graph to PyTorch: {call}", stacklevel=1)
        return self._graph(*values)

    def _call_for(
        self, values: Sequence[Any], inputs: list[torch.Tensor], dynamic: Dynamic | None = None
    ) -> Call | str:
        numbers = (values[place] for place in self._numbers if not dynamic or place not in dynamic.sizes)
        forms = dynamic.forms(inputs) if dynamic else ((x.shape, x.stride()) for x in inputs)
        sizes = (*forms, *(repr(x.item()) if is_number(x) else x for x in numbers))
        if isinstance(translation := self._translations.get(sizes), str):
            return translation
        weights = [values[place] for place in self._weights]
        snapshot, calls = self._modules.get(key := places(weights)) or (None, None)
        if snapshot is None or calls is None or not snapshot.matches(weights):
            if snapshot is None:
                for weight in weights:
                    weakref.finalize(weight.untyped_storage(), self._modules.pop, key, None).atexit = False
            with torch.inference_mode(False):
                snapshot, calls = self._modules[key] = Snapshot(weights), Recent(KEPT_KERNELS)
        call, edits = calls.get(sizes) or calls.keep(sizes, self._compiled(sizes, values, snapshot, dynamic))
        return (edits and _hazard(inputs + weights, edits)) or call

    def _compiled(
        self, sizes: Hashable, values: Sequence[Any], snapshot: Snapshot, dynamic: Dynamic | None
    ) -> Compiled:
        try:
            if not isinstance(translation := self._translations.get(sizes), Translation):
                with _tracing, torch.inference_mode(False), progress.working("Translating"):
                    translation = translate(self._graph, values, self._inputs, self._weights, dynamic)
                self._translations.keep(sizes, translation)
            inputs = [values[place] for place in self._inputs]
            return _kernel_call(translation, snapshot, inputs, dynamic, self._options), list(translation.edits)
        except Exception as error:  # the user's own errors come again from PyTorch
            cause = str(error) if isinstance(error, Error) else str(error).strip().partition("\n")[0] or repr(error)
            self._translations.keep(sizes, cause := " ".join(cause.split()))
            return cause, []


def _is_weight(node: Node, example: torch.Tensor) -> bool:
    """A parameter or a buffer."""
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())


def _obstacle(graph: GraphModule, inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]) -> str:
    """What keeps a graph in PyTorch at any size. Dynamo traces it anew if any of this changes."""
    results = [node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes]
    if any(getattr(result, "requires_grad", False) for result in results):
        return NEEDS_GRADIENTS
    if torch.is_autocast_enabled("cpu"):
        return 'autocast is on; use options={"precision": "16bit"} in its place'
    for tensor in (*inputs, *weights):
        if (
            not tensor.is_cpu
            or tensor.layout != torch.strided
            or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        ):
            return (
                f"it takes a {type(tensor).__name__} on {tensor.device} in {tensor.layout}; expected plain CPU tensors"
            )
    if other := next((x.dtype for x in inputs if x.dtype not in (torch.float32, torch.bool)), None):
        return f"an input holds {other}; expected torch.float32 or torch.bool"
    if any(True for _ in (*graph.parameters(), *graph.buffers())):
        return "it holds weights of its own, whose changes could not be seen"
    switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if switches and switches[-1].args[0] != torch.is_grad_enabled():
        return "it turns gradients on or off for later code"
    return ""


def _hazard(tensors: list[torch.Tensor], edits: list[int]) -> str:
    """A kernel's edits are copied into its inputs afterwards, unseen by autograd and by the kernel itself."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return NEEDS_GRADIENTS
    storages = [id(tensor.untyped_storage()) for tensor in tensors]
    shared = any(storages.count(storages[position]) > 1 for position in edits)
    return "it changes in place an input that shares memory with another" if shared else ""


def _kernel_call(
    translation: Translation, snapshot: Snapshot, examples: list[torch.Tensor], dynamic: Dynamic | None, options: dict
) -> Call:
    images = [x for x in examples if x.ndim == 4 and not x.is_contiguous()]
    channels_last = images and all(x.is_contiguous(memory_format=torch.channels_last) for x in images)
    options = {"layout": "NHWC" if channels_last else "NCHW", "threads": torch.get_num_threads(), **options}
    layout = options["layout"]

    def arrays(inputs: list[torch.Tensor]) -> list[np.ndarray]:
        """Not by `numpy`, after which the caller could not resize its tensor."""
        views = (np.from_dlpack(x.detach() if x.requires_grad else x) for x in inputs)
        return [view.transpose(from_nchw(view.ndim, layout)) if view.ndim else view[None] for view in views]

    model = translation.model(snapshot.values)
    traced = translation.trace.example  # so that new weights, whatever the size of their call, need no new C
    typical = {name: in_layout(shape, layout) for name, shape in traced.items()}
    shapes = (
        {name: in_layout(dynamic.shape(n, traced[name]), layout) for n, name in enumerate(traced)}
        if dynamic
        else typical
    )
    kernel = api.compile(model, shapes, typical=typical, **options)

    def call(inputs: list[torch.Tensor]) -> Sequence[Any]:
        computed = kernel(*arrays(inputs))
        rest = iter(computed if isinstance(computed, tuple) else [computed])
        results = [_tensor(next(rest), y, layout) if isinstance(y, Result) else y for y in translation.results]
        for (position, form), array in zip(translation.edits.items(), rest):
            inputs[position].detach().copy_(_tensor(array, form, layout))
        return [inputs[y.position] if isinstance(y, Input) else y for y in results]

    return call


def _tensor(array: np.ndarray, result: Result, layout: str) -> torch.Tensor:
    array = array.transpose(to_nchw(array.ndim, layout))
    result = result if array.shape == (result.shape or (1,)) else result.resized(array.shape)
    tensor = torch.from_numpy(array.reshape(result.shape))
    tensor = tensor if tensor.dtype == result.dtype else tensor.to(result.dtype)
    if tensor.stride() == result.strides or 0 in result.strides:  # an expanded result has memory for each element
        return tensor
    if result.lies_as(tensor.stride()):
        return tensor.as_strided(result.shape, result.strides)
    return torch.empty_strided(result.shape, result.strides, dtype=tensor.dtype, device="cpu").copy_(tensor)
