"""A compiled layer or model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen.common import arguments, notebook
from layergen.common.signature import Signature
from layergen.driver.program import Program
from layergen.driver.request import Request
from layergen.errors import CheckError, SpecError
from layergen.jit.batches import Batches, differs_in_batch
from layergen.jit.build import Jit
from layergen.jit.variants import Variants, spare_bytes
from layergen.runtime.gradient import Gradient, OpenGradient
from layergen.runtime.library import Library
from layergen.runtime.memory import SPARE_RESULTS, Recent
from layergen.runtime.runner import Runner, pack
from layergen.runtime.threads import resolve_threads
from layergen.specs import Pooling, bind
from layergen.targets import CUDA, host
from layergen.tuning import choices_for

if TYPE_CHECKING:
    from layergen.cuda.kernel import CudaKernel
    from layergen.planning.plan import Plan

KEPT_GRADIENTS = 8
KEPT_UNPICKLED = 4

_unpickled: Recent[Kernel] = Recent(KEPT_UNPICKLED)


class Kernel(Runner):
    """What `lg.compile` returns. Call it on arrays, from any number of threads."""

    _open_gradient: OpenGradient | None = None

    def __init__(self, request: Request, target: str = "native", threads: int | None = None) -> None:
        self.request = request
        self.target = host.resolve_target(target)
        self._asked = target, threads
        jit = Jit.of(self.target, resolve_threads(threads))
        self._jit = replace(jit, choices=choices_for(request, [self.target], jit.threads))
        program = self._jit.program(request)
        library, signature = self._jit.build(program)
        self._variants = Variants(self._jit, request.shapes, program.graph, signature)
        weights = program.weights()
        del program  # its graph holds one more copy of the weights
        self._load(library, signature, weights)

    @cached_property
    def program(self) -> Program:
        return self._jit.program(self.request)

    @property
    def precision(self) -> str:
        """Whose accuracy rules it keeps: "float32" or "16bit"."""
        return self.request.options.precision

    @property
    def source(self) -> str:
        """The C that runs."""
        return self.program.source

    @property
    def plan(self) -> Plan:
        """The steps, their algorithms and tiles, FLOPs and memory. Print it."""
        return self.program.plan

    def check(self, *inputs: Any) -> dict[str, float]:
        """Compares with NumPy, on these inputs or seeded random ones, or raises `CheckError`.

        Random ones come at the typical size and a few others, if sizes are open.
        Returns each output's worst error, as a fraction of the largest value (in a layer: of the channel's).
        """
        from layergen.checking.trials import trial_sizes

        if inputs:
            return self._check(inputs, made_up=False)
        requests = map(self.request.at, trial_sizes(self.request))
        errors = [self._check(each.random_inputs(), made_up=True) for each in requests]
        return {name: max(each[name] for each in errors) for name in self.outputs}

    def with_weights(self, weight: Any, bias: Any = None) -> Kernel:
        """The same layer, with the same schedules, and other weights. They are packed; nothing is compiled."""
        if self.request.layer is None:
            raise SpecError("with_weights was called on a model; expected a single layer")
        kernel = object.__new__(type(self))  # copy.copy would pickle it
        vars(kernel).update(vars(self), request=replace(self.request, source=bind(self.request.layer, weight, bias)))
        vars(kernel).pop("program", None)
        kernel._load(self.library, self.signature, self._jit.program(kernel.request).weights())
        return kernel

    def backward(self, dy: Any, indices: Any = None, *, into: Any = None, shape: Any = None) -> np.ndarray:
        """A pooling layer's input gradient, added to `into` if that is given. Max pooling needs its `indices`.

        If sizes are open it has this `shape`, or else that of `into`, or else that of this thread's last input.
        """
        if type(dy) is np.ndarray and shape is None and (gradient := self._gradients.get(dy.shape)):
            return gradient(dy, indices, into=into)
        if not isinstance(self.request.layer, Pooling):
            raise SpecError(f"backward was called on {self.request.layer or 'a model'}; expected a pooling layer")
        if self.signature.is_open:
            self._open_gradient = self._open_gradient or self._build_open_gradient()
            return self._open_gradient(dy, indices, into, shape, self._latest_shape())
        dy = arguments.real_array("dy", dy)
        if not differs_in_batch(dy.shape, self.signature.outputs[0].shape):
            arguments.require_shape("dy", dy.shape, self.signature.outputs[0].shape)
        if shape is not None:
            arguments.require_shape("dx", arguments.shape("shape", shape), (len(dy), *self.request.shapes["x"][1:]))
        gradient = self._gradients.get(dy.shape) or self._gradients.keep(dy.shape, *self._build_gradient(len(dy)))
        return gradient(dy, indices, into=into)

    def unchecked(self) -> Runner:
        """A callable that runs even if the weights are random ones, for checking and timing."""
        runner = Runner(self.library, self.signature, self.packed, self.threads)
        runner.other_shapes = self.other_shapes
        return runner

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._token, self.request, *self._asked)

    def __repr__(self) -> str:
        what, options = self.request.layer or self.request.source, self.request.options
        shapes = ", ".join(map(str, self.request.declared_shapes.values()))
        machine = f"{self.target}, threads={self.threads}"
        return f"<Kernel {what!r} on {shapes} {options.layout}, {machine}{options.precision_note}>"

    def _repr_html_(self) -> str:
        return notebook.paragraph(repr(self)) + self.plan._repr_html_()  # type: ignore[attr-defined]

    def _load(self, library: Library, signature: Signature, weights: np.ndarray) -> None:
        """Packs the weights, and starts all that depends on them."""
        super().__init__(library, signature, pack(library, signature, weights), signature.threads)
        self._has_shortcut &= self.request.source.has_weights
        self._token = os.urandom(16)
        self._gradients: Recent[Gradient] = Recent(KEPT_GRADIENTS, spare_bytes(signature))
        self.other_shapes = Batches(self.request, self._jit, self.direct, self._variants)

    def _check(self, inputs: Sequence[Any], *, made_up: bool) -> dict[str, float]:
        from layergen.checking.check import check

        arrays = self._read_inputs(inputs)
        self._call_for(arrays)  # refuses shapes that do not fit
        request = replace(self.request, shapes={name: array.shape for name, array in arrays.items()})
        try:
            return check(request, self.unchecked(), self._jit, self._typed(arrays), made_up=made_up)
        except CheckError as failure:
            if not self.signature.is_open:
                raise
            raise CheckError(f"at the shape {' and '.join(map(str, request.shapes.values()))}, {failure}") from None

    def _build_gradient(self, batch: int) -> tuple[Gradient, int]:
        """With the bytes that it holds."""
        library, signature = self._build_backward(batch)
        results = SPARE_RESULTS * 4 * prod(signature.inputs[0].shape)
        return Gradient(library, signature, signature.threads), signature.held_bytes + results

    def _build_open_gradient(self) -> OpenGradient:
        """One build serves every batch too."""
        library, signature = self._build_backward(None)
        return OpenGradient(library, signature, signature, signature.threads)

    def _build_backward(self, batch: int | None) -> tuple[Library, Signature]:
        layer: Any = self.request.layer
        indexed = replace(layer, return_indices=True) if hasattr(layer, "return_indices") else layer
        shape, typical = (batch, *self.request.declared_shapes["x"][1:]), None if batch else self.request.at().shapes
        request = Request.of(indexed, shape, typical=typical, **vars(self.request.options))
        return self._jit.build(self._jit.program(request, backward=True))

    def _convert_and_run(self, inputs: dict[str, np.ndarray], out: Any) -> Any:
        if not self.request.source.has_weights:
            remedy = "pass weight= to lg.compile" if self.request.layer else "give the model its weights"
            raise SpecError(f"this kernel has no weights, so it can only be checked and timed; to call it, {remedy}")
        return super()._convert_and_run(inputs, out)


def kernel_for(request: Request, target: str, threads: int | None) -> Kernel | CudaKernel:
    if target != CUDA:
        return Kernel(request, target, threads)
    from layergen.cuda.kernel import CudaKernel

    return CudaKernel(request)


def _unpickle(token: bytes, request: Request, target: str, threads: int | None) -> Kernel:
    """Builds for this process's CPU. A worker that is sent the same kernel with every task builds it once."""
    kernel = _unpickled.get(token) or Kernel(request, target, threads)
    kernel._token = token
    return _unpickled.keep(token, kernel)
