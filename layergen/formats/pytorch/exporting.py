"""Exports a module with as many of its sizes open as it allows."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from itertools import product
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from layergen.errors import ModelError, SpecError
from layergen.formats.pytorch.comparison import compare
from layergen.formats.pytorch.model import TorchModel
from layergen.formats.pytorch.modes import OpenSizes, RealWeights, open_len
from layergen.formats.pytorch.reading import READS_VALUES, Unsupported, read
from layergen.formats.pytorch.running import borrowed, flattened
from layergen.formats.pytorch.trace import Trace

FIXED_AXES = (slice(0), slice(1, 2), slice(2), slice(1, None), slice(None))  # to try in turn, from none to all


def from_module(name: str, module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> TorchModel:
    traces = [_widest_trace(name, module, inputs, (False, True), {})]
    several = 4 if len(inputs[0]) == 3 else 3
    for batch in (1, several):  # code often treats a single image apart, if only by `squeeze`
        if not _takes(traces, _rebatched(inputs, batch)):
            with suppress(Exception):  # the module itself may not take this batch
                trace = _widest_trace(name, module, _rebatched(inputs, batch), (True,), traces[0].constants)
                general = batch == 1 or _takes([trace], _rebatched(inputs, 2 * batch))
                traces += [trace] if general and trace.outputs.keys() == traces[0].outputs.keys() else []
    return TorchModel(name, traces)


def _rebatched(inputs: Sequence[torch.Tensor], batch: int) -> list[torch.Tensor]:
    return [x[torch.arange(batch) % len(x)] if len(x) == len(inputs[0]) else x for x in inputs]


def _takes(traces: Sequence[Trace], inputs: Sequence[torch.Tensor]) -> bool:
    model = TorchModel("", traces)
    with suppress(SpecError):
        return bool(model.graph({name: tuple(x.shape) for name, x in zip(model.inputs, inputs)}))
    return False


def _widest_trace(
    name: str,
    module: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    leniencies: Sequence[bool],
    known: Mapping[str, np.ndarray],
) -> Trace:
    with borrowed(module):
        module(*(x.clone() for x in inputs))  # its own errors are the clearest
    for fixed, lenient in product(FIXED_AXES, leniencies):
        try:
            with borrowed(module), quietly(), _ones_stay_open():
                trace = read(_export(module, inputs, fixed, lenient), [tuple(x.shape) for x in inputs], known)
            compare(TorchModel(name, [trace]), module, inputs)
            return trace
        except (DataDependentOutputException, GuardOnDataDependentSymNode) as error:
            failure: Exception = ModelError(READS_VALUES)
            failure.__cause__ = error
        except Exception as error:
            failure = error
        if lenient and isinstance(failure, Unsupported):
            break
    raise failure


def _ones_stay_open() -> Any:
    """By default export freezes an axis of size 1, and assumes unasked that no open axis has that size."""
    return shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch prints and logs at length when an export fails, though the next may succeed."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield


def _export(module: torch.nn.Module, inputs: Sequence[torch.Tensor], fixed: slice, lenient: bool) -> ExportedProgram:
    """A `lenient` export also follows `len(x)`, `x.data`, and code that reads the values of weights."""

    class Root(torch.nn.Module):
        def forward(self, *arguments: Any) -> list[Any]:
            with ExitStack() as stack:
                if lenient:
                    stack.enter_context(open_len())
                    stack.enter_context(RealWeights())
                stack.enter_context(OpenSizes(arguments[0].fake_mode.shape_env))
                return flattened(module(*arguments))

    root = Root()
    if not lenient:
        root.module = module  # export then names its layers, but hides its weights' values from it
    open_axes = tuple({axis: Dim.AUTO for axis in range(x.ndim) if axis not in range(x.ndim)[fixed]} for x in inputs)
    return torch.export.export(root, tuple(x.clone() for x in inputs), dynamic_shapes=(open_axes,), strict=False)
