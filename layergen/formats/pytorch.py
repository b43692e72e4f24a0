"""PyTorch modules, through PyTorch's own ONNX export."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from layergen.errors import ModelError, SpecError
from layergen.model import Model

OPSET = 20  # the first with Gelu as one node
# The ways for Python code to read a tensor's values. A trace would freeze what they gave for the example.
READERS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}


def from_torch(module: Any, example: Any) -> Model:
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
    modes = {part: part.training for part in module.modules()}
    try:
        return _traced(module.eval(), inputs, resizable=True)
    except (ModelError, SpecError):  # some layers, such as adaptive pools, can only be exported for known sizes
        return _traced(module, inputs, resizable=False)
    finally:
        for part, training in modes.items():
            part.training = training


def _traced(module: Any, inputs: tuple[Any, ...], *, resizable: bool) -> Model:
    from layergen.formats.onnx import OnnxModel
    from layergen.formats.onnx.parsing import parse
    from layergen.formats.onnx.storage import Storage

    name = type(module).__name__
    shapes = {label: tuple(x.shape) for label, x in zip(_names("input", len(inputs)), inputs)}
    try:
        content = _export(module, inputs, resizable)
    except Exception as error:  # the module's own code runs here
        raise ModelError(f"cannot export {name}: {str(error).partition(chr(10))[0]}") from error
    network = parse(content, name, Storage())
    # The exporter leaves out inputs that nothing reads.
    model = OnnxModel(
        Path(name), replace(network, inputs=dict.fromkeys(shapes), types=dict.fromkeys(shapes, "float") | network.types)
    )
    model.shapes, model.resizable = dict(shapes), resizable
    model.graph(shapes)  # whatever is unsupported shows now
    return model


def _export(module: Any, inputs: tuple[Any, ...], resizable: bool) -> bytes:
    import torch

    names = _names("input", len(inputs))
    free_axes = {name: [0, *range(2, x.ndim if resizable else 0)] for name, x in zip(names, inputs)}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The TorchScript exporter needs no further package, and keeps a batch of 1 dynamic.
        torch.onnx.export(
            module,
            inputs,
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=names,
            output_names=_names("output", _count_outputs(module, inputs)),
            dynamic_axes=free_axes,
        )
    return buffer.getvalue()


def _count_outputs(module: Any, inputs: tuple[Any, ...]) -> int:
    """Runs the module once, and refuses it if its Python code looks at values that come from the inputs."""
    import torch

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func: Callable, types: Sequence, args: Sequence = (), kwargs: Any = None) -> Any:
            if getattr(func, "__name__", "") in READERS:
                raise ModelError(f"its Python code depends on the input's values, through {func.__name__}")
            return super().__torch_function__(func, types, args, kwargs)

    def count(result: Any) -> int:
        parts = list(result.values()) if isinstance(result, dict) else result
        return sum(map(count, parts)) if isinstance(parts, tuple | list) else isinstance(result, torch.Tensor)

    with torch.no_grad():
        return count(module(*(x.clone().as_subclass(Watched) for x in inputs)))


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{index}" for index in range(count)]
