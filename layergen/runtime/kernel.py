"""A compiled layer or model."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen import arguments
from layergen.errors import SpecError
from layergen.ops import Shape
from layergen.request import Request
from layergen.runtime import cpu
from layergen.runtime.build import build
from layergen.runtime.compiler import find_compiler
from layergen.runtime.gradient import Gradient
from layergen.runtime.library import Library
from layergen.runtime.runner import Runner, pack
from layergen.runtime.threads import resolve_threads
from layergen.signature import Signature
from layergen.specs import Pooling, bind

if TYPE_CHECKING:
    from layergen.planning.choice import Choices
    from layergen.planning.plan import Plan
    from layergen.program import Program

KEPT_BATCH_SIZES = 8  # each has its own packed weights
KEPT_UNPICKLED = 4

_unpickled: dict[bytes, Kernel] = {}


class Kernel(Runner):
    """What `lg.compile` returns. Call it on arrays, from any number of threads."""

    def __init__(
        self, request: Request, target: str = "native", threads: int | None = None, choices: Choices | None = None
    ) -> None:
        self.request = request
        self.target = cpu.resolve_target(target)
        self._asked = target, threads
        self._token = os.urandom(16)
        self._other_batches: dict[tuple[Shape, ...], Kernel] = {}
        self._gradient: Gradient | None = None
        most_threads = resolve_threads(threads)
        cpu.require_runnable(self.target)
        self._compiler = find_compiler()
        self._most_threads = most_threads if self._compiler.openmp else 1
        self.program, library, signature = self._build(request, choices=choices)
        super().__init__(library, signature, pack(library, signature, self.program.weights()), signature.threads)
        self._has_shortcut &= request.source.has_weights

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
        from layergen.runtime.check import check

        arrays = self._read_inputs(inputs or self.request.random_inputs())
        return check(self._for_inputs(arrays), [arguments.float32(array) for array in arrays.values()])

    def with_weights(self, weight: Any, bias: Any = None) -> Kernel:
        """The same layer with other weights. They are packed; nothing is compiled."""
        if self.request.layer is None:
            raise SpecError("with_weights was called on a model; expected a single layer")
        return self.like(replace(self.request, source=bind(self.request.layer, weight, bias)))

    def backward(self, dy: Any, indices: Any = None, *, into: Any = None) -> np.ndarray:
        """A pooling layer's input gradient, added to `into` if that is given. Max pooling needs its `indices`."""
        if self._gradient and getattr(dy, "shape", None) == self.signature.outputs[0].shape:
            return self._gradient(dy, indices, into=into)
        if not isinstance(self.request.layer, Pooling):
            raise SpecError(f"backward was called on {self.request.layer or 'a model'}; expected a pooling layer")
        dy = arguments.real_array("dy", dy)
        kernel = self
        if _differs_in_batch(dy.shape, self.signature.outputs[0].shape):
            kernel = self._for_shapes(((len(dy), *self.signature.inputs[0].shape[1:]),))
        kernel._gradient = kernel._gradient or kernel._build_gradient()
        return kernel._gradient(dy, indices, into=into)

    def like(self, request: Request) -> Kernel:
        """A kernel for another request, with this one's target and threads."""
        return Kernel(request, *self._asked)

    def unchecked(self) -> Runner:
        """A callable that runs even if the weights are random ones, for checking and timing."""
        return Runner(self.library, self.signature, self.packed, self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._token, self.request, *self._asked)

    def __repr__(self) -> str:
        what = self.request.layer or self.request.source
        shapes = ", ".join(map(str, self.request.shapes.values()))
        return f"<Kernel {what!r} on {shapes} {self.request.layout}, {self.target.name}, threads={self.threads}>"

    def _build(
        self, request: Request, *, backward: bool = False, choices: Choices | None = None
    ) -> tuple[Program, Library, Signature]:
        program = request.program([self.target], self._most_threads, backward=backward, choices=choices)
        options = self.target, self._most_threads, backward, request.layout, request.algorithm, request.layer is None
        return program, *build(program, (*options, program.choices or None), self._compiler)

    def _build_gradient(self) -> Gradient:
        layer: Any = self.request.layer
        indexed = replace(layer, return_indices=True) if hasattr(layer, "return_indices") else layer
        _, library, signature = self._build(replace(self.request, source=bind(indexed), tune=0), backward=True)
        return Gradient(library, signature, signature.threads)

    def _convert_and_run(self, inputs: dict[str, np.ndarray], out: Any) -> Any:
        if not self.request.source.has_weights:
            remedy = "pass weight= to lg.compile" if self.request.layer else "give the model its weights"
            raise SpecError(f"this kernel has no weights, so it can only be checked and timed; to call it, {remedy}")
        return Runner._convert_and_run(self._for_inputs(inputs), inputs, out)

    def _for_inputs(self, inputs: dict[str, np.ndarray]) -> Kernel:
        """This kernel, or its twin for the inputs' batch size."""
        for name, shape in self.request.shapes.items():
            if not _differs_in_batch(inputs[name].shape, shape):
                arguments.require_shape(name, inputs[name].shape, shape)
        return self._for_shapes(tuple(array.shape for array in inputs.values()))

    def _for_shapes(self, shapes: tuple[Shape, ...]) -> Kernel:
        if shapes == tuple(self.request.shapes.values()):
            return self
        kernel = self._other_batches.get(shapes) or self.like(
            replace(self.request, shapes=dict(zip(self.inputs, shapes)))
        )
        _keep_recent(self._other_batches, shapes, kernel, KEPT_BATCH_SIZES)
        return kernel


def _differs_in_batch(shape: Shape, compiled: Shape) -> bool:
    return len(shape) == len(compiled) and shape != compiled and shape[1:] == compiled[1:]


def _keep_recent(kernels: dict[Any, Kernel], key: object, kernel: Kernel, most: int) -> None:
    """Takes no lock, which a fork could leave held. A race only costs a rebuild."""
    kernels.pop(key, None)
    kernels[key] = kernel
    for old in list(kernels)[:-most]:
        kernels.pop(old, None)


def _unpickle(token: bytes, request: Request, target: str, threads: int | None) -> Kernel:
    """Builds for this process's CPU. A worker that is sent the same kernel with every task builds it once."""
    kernel = _unpickled.get(token) or Kernel(request, target, threads)
    kernel._token = token
    _keep_recent(_unpickled, token, kernel, KEPT_UNPICKLED)
    return kernel
