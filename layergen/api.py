"""Compiling a layer or a model, generating its C, and evaluating it with NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from layergen.common import arguments
from layergen.common.dtypes import DType
from layergen.driver.request import Request, as_source
from layergen.errors import SpecError
from layergen.graph import Source
from layergen.specs import Layer

if TYPE_CHECKING:  # `reference` needs neither, and starts sooner without them
    from layergen.driver.program import Program
    from layergen.kernel import Kernel


def compile(
    what: Layer | Source,
    shape: Any = None,
    *,
    typical: Any = None,
    weight: Any = None,
    bias: Any = None,
    threads: int | None = None,
    target: str = "native",
    **options: Any,
) -> Kernel:
    """Compiles a layer spec or a model to C, and returns it as a callable.

    `shape` is the input's, batch first and in `layout`'s order; for several inputs it is a dict by name.
    None in it leaves an axis open, to take any size; `typical` is then the shape to choose schedules for.
    `weight` is in PyTorch's order, and no `bias` means zeros. `threads` is the most that a call may use.
    Of the `options`, `layout` is "NCHW" or "NHWC", `precision` is "float32" or the faster "16bit", `algorithm` forces
    "direct" or "winograd" convolution, and `tune` is seconds to spend timing schedules.
    With `target="cuda"`, a pooling layer runs on the GPU.
    """
    from layergen.kernel import kernel_for

    request = Request.of(what, shape, typical=typical, weight=weight, bias=bias, **options)
    return cast("Kernel", kernel_for(request, target, threads))  # CUDA's is called in the same way


def generate(
    what: Layer | Source,
    shape: Any = None,
    *,
    typical: Any = None,
    threads: int | None = None,
    target: str = "native",
    **options: Any,
) -> Program:
    """The `.source` and `.plan` that `compile` would use. Works for any target, and only `tune` needs a compiler."""
    from layergen.runtime.threads import resolve_threads
    from layergen.targets import CUDA, host
    from layergen.tuning import choices_for

    request = Request.of(what, shape, typical=typical, **options)
    if target == CUDA:
        from layergen.cuda.program import CudaProgram

        return cast("Program", CudaProgram(request))
    machine = [host.resolve_target(target)], resolve_threads(threads)
    program = request.program(*machine, choices=choices_for(request, *machine))
    _ = program.plan  # an algorithm that does not fit is refused now, not at first use
    return program


def reference(
    what: Layer | Source, x: Any, weight: Any = None, bias: Any = None, layout: str = "NCHW"
) -> np.ndarray | tuple[np.ndarray, ...]:
    """The result by plain NumPy, in float64 unless it is of integers or booleans.

    For several inputs, `x` is a tuple, or a dict by name.
    """
    source = as_source(what, weight, bias)
    if not source.has_weights:
        raise SpecError("weight is missing; expected one, since the result depends on it")
    names = list(source.declared_shapes())
    if isinstance(x, dict):
        values = [x[name] for name in names] if set(x) == set(names) else []
    else:
        values = list(x) if len(names) != 1 and isinstance(x, tuple | list) else [x]
    if len(values) != len(names):
        raise arguments.refusal("x", x, f"an array for each of the inputs {', '.join(map(repr, names))}")
    inputs, dtypes = list(arguments.real_arrays(names, values).values()), source.input_dtypes()
    inputs = [
        x if dtypes[name] == DType.FLOAT32 else arguments.typed(name, x, dtypes[name]) for name, x in zip(names, inputs)
    ]
    shapes = {name: array.shape for name, array in zip(names, inputs)}
    results = Request.of(source, shapes, layout=layout).evaluate(inputs)
    return results[0] if len(results) == 1 else tuple(results)
