"""A compiled layer or model."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen.common import arguments
from layergen.common.signature import Signature
from layergen.driver.program import Program
from layergen.driver.request import Request
from layergen.errors import SpecError
from layergen.jit.batches import Batches, differs_in_batch
from layergen.jit.build import Jit
from layergen.jit.variants import Variants, spare_bytes
from layergen.runtime.gradient import Gradient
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

        Returns each output's worst error, as a fraction of the largest value (in a layer: of the channel's).
        """
        from layergen.checking.check import check

        arrays = self._read_inputs(inputs or self.request.random_inputs())
        shapes = {name: array.shape for name, array in arrays.items()}
        self._call_for(arrays)  # refuses shapes that do not fit
        given = self._typed(arrays)
        return check(replace(self.request, shapes=shapes), self.unchecked(), self._jit, given, made_up=not inputs)

    def with_weights(self, weight: Any, bias: Any = None) -> Kernel:
        """The same layer, with the same schedules, and other weights. They are packed; nothing is compiled."""
        if self.request.layer is None:
            raise SpecError("with_weights was called on a model; expected a single layer")
        kernel = object.__new__(type(self))  # copy.copy would pickle it
        vars(kernel).update(vars(self), request=replace(self.request, source=bind(self.request.layer, weight, bias)))
        vars(kernel).pop("program", None)
        kernel._load(self.library, self.signature, self._jit.program(kernel.request).weights())
        return kernel

    def backward(self, dy: Any, indices: Any = None, *, into: Any = None) -> np.ndarray:
        """A pooling layer's input gradient, added to `into` if that is given. Max pooling needs its `indices`."""
        if type(dy) is np.ndarray and (gradient := self._gradients.get(dy.shape)):
            return gradient(dy, indices, into=into)
        if not isinstance(self.request.layer, Pooling):
            raise SpecError(f"backward was called on {self.request.layer or 'a model'}; expected a pooling layer")
        dy = arguments.real_array("dy", dy)
        if not differs_in_batch(dy.shape, self.signature.outputs[0].shape):
            arguments.require_shape("dy", dy.shape, self.signature.outputs[0].shape)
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
        shapes = ", ".join(map(str, self.request.shapes.values()))
        machine = f"{self.target}, threads={self.threads}"
        return f"<Kernel {what!r} on {shapes} {options.layout}, {machine}{options.precision_note}>"

    def _load(self, library: Library, signature: Signature, weights: np.ndarray) -> None:
        """Packs the weights, and starts all that depends on them."""
        super().__init__(library, signature, pack(library, signature, weights), signature.threads)
        self._has_shortcut &= self.request.source.has_weights
        self._token = os.urandom(16)
        self._gradients: Recent[Gradient] = Recent(KEPT_GRADIENTS, spare_bytes(signature))
        self.other_shapes = Batches(self.request, self._jit, self.forward, self._variants)

    def _build_gradient(self, batch: int) -> tuple[Gradient, int]:
        """With the bytes that it holds."""
        layer: Any = self.request.layer
        indexed = replace(layer, return_indices=True) if hasattr(layer, "return_indices") else layer
        shapes = {name: (batch, *shape[1:]) for name, shape in self.request.shapes.items()}
        request = replace(self.request, source=bind(indexed), shapes=shapes)
        library, signature = self._jit.build(self._jit.program(request, backward=True))
        results = SPARE_RESULTS * 4 * prod(signature.inputs[0].shape)
        return Gradient(library, signature, signature.threads), signature.held_bytes + results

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
