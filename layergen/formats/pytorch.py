"""PyTorch modules, through PyTorch's own ONNX export."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from layergen.errors import ModelError, SpecError
from layergen.formats.onnx import OnnxModel
from layergen.formats.onnx.parsing import parse
from layergen.formats.onnx.storage import Storage

OPSET = 20  # the first with Gelu as one node
# The ways for Python code to read a tensor's values. A trace would freeze what they gave for the example.
READERS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}


def from_torch(module: Any, example: Any) -> OnnxModel:
    """The model that an `nn.Module` computes in eval mode. `example` is an input, or a tuple of them."""
    try:
        import torch
    except ImportError:
        raise ModelError("from_torch needs PyTorch, which is not installed") from None
    if not isinstance(module, torch.nn.Module):
        raise SpecError(f"module is a {type(module).__name__}; expected a torch.nn.Module")
    try:
        given = example if isinstance(example, tuple | list) else [example]
        inputs = tuple(torch.asarray(x, dtype=torch.float32, requires_grad=False, copy=True) for x in given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SpecError(f"example is not a tensor or a tuple of tensors: {error}") from error
    if not inputs or not all(x.ndim for x in inputs):
        raise SpecError("example is empty or holds a plain number; expected a tensor or a tuple of tensors")
    outputs, needs_sizes = _rehearse(module, inputs)
    if not needs_sizes:
        with suppress(ModelError, SpecError):  # a few more layers can only be exported for known sizes
            return _traced(module, inputs, outputs, resizable=True)
    return _traced(module, inputs, outputs, resizable=False)


@contextmanager
def _running(module: Any) -> Iterator[None]:
    """Puts the module in eval mode, then each of its parts back. Whatever its code raises becomes a `ModelError`."""
    modes = {part: part.training for part in module.modules()}
    try:
        with warnings.catch_warnings(action="ignore"):
            module.eval()
            yield
    except Exception as error:
        summary = str(error).partition("\n")[0]
        raise ModelError(f"cannot export {type(module).__name__}: {summary}") from error
    finally:
        for part, training in modes.items():
            part.training = training


def _rehearse(module: Any, inputs: tuple[Any, ...]) -> tuple[int, bool]:
    """Runs the module once. Returns its number of outputs, and whether it has a pool whose window follows the size."""
    import torch

    adaptive_pools = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func: Callable, types: Sequence, args: Sequence = (), kwargs: Any = None) -> Any:
            name = getattr(func, "__name__", "")
            if name in READERS:
                raise ModelError(f"its Python code depends on the input's values, through {name}")
            result = super().__torch_function__(func, types, args, kwargs)
            if name.startswith("adaptive_") and prod(_tensors(result)[0].shape[2:]) > 1:
                adaptive_pools.append(name)
            return result

    with _running(module), torch.no_grad():
        results = module(*(x.clone().as_subclass(Watched) for x in inputs))
    return len(_tensors(results)), bool(adaptive_pools)


def _tensors(result: Any) -> list[Any]:
    parts = list(result.values()) if isinstance(result, dict) else result
    if isinstance(parts, tuple | list):
        return [tensor for part in parts for tensor in _tensors(part)]
    return [] if result is None else [result]


def _traced(module: Any, inputs: tuple[Any, ...], outputs: int, *, resizable: bool) -> OnnxModel:
    import torch

    shapes = {name: tuple(x.shape) for name, x in zip(_names("input", len(inputs)), inputs)}
    buffer: Any = io.BytesIO()
    with _running(module):
        torch.onnx.export(
            module,
            inputs,
            buffer,
            dynamo=False,  # the TorchScript exporter needs no further package, and is several times quicker
            opset_version=OPSET,
            input_names=list(shapes),
            output_names=_names("output", outputs),
            dynamic_axes={name: [0, *range(2, len(shape) if resizable else 0)] for name, shape in shapes.items()},
        )
    network = parse(buffer.getbuffer(), type(module).__name__, Storage())
    # The exporter leaves out inputs that nothing reads.
    network = replace(network, inputs=dict.fromkeys(shapes), types=dict.fromkeys(shapes, "float") | network.types)
    model = OnnxModel(Path(type(module).__name__), network)
    model.shapes, model.resizable = dict(shapes), resizable
    model.graph(shapes)  # so that whatever is unsupported shows now
    return model


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{index}" for index in range(count)]
