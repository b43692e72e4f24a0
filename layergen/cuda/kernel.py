"""A pooling layer compiled for the GPU."""

from dataclasses import replace
from typing import Any

from layergen.checking.check import check
from layergen.common import arguments
from layergen.common.limits import MAX_INDEXED_ELEMENTS
from layergen.cuda import nvcc
from layergen.cuda.program import CudaProgram
from layergen.cuda.runner import CudaRunner, only_input
from layergen.driver.request import Request
from layergen.jit.batches import differs_in_batch
from layergen.runtime.memory import Recent
from layergen.targets import CUDA

KEPT_BATCHES = 16


class CudaKernel(CudaRunner):
    """What `lg.compile` returns for the target "cuda". Call it from any number of threads, on any device or stream."""

    target = CUDA

    def __init__(self, request: Request) -> None:
        self.request, self.precision = request, request.options.precision
        # The backward pass costs less to build now than another start of nvcc would later.
        indexable = CudaProgram(request).graph.inputs["x"].size <= MAX_INDEXED_ELEMENTS
        self.program = CudaProgram(request, backward=indexable or not hasattr(request.layer, "return_indices"))
        self.source, self.plan = self.program.source, self.program.plan
        super().__init__(nvcc.build(self.source), self.program.signature, self.program.backward_signature)
        self._batches: Recent[CudaKernel] = Recent(KEPT_BATCHES)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        x = only_input(inputs)
        return CudaRunner.__call__(self._for_batch(x, self.signature.inputs[0].shape), x, out=out)

    def backward(self, dy: Any, indices: Any = None, *, into: Any = None) -> Any:
        kernel = self._for_batch(dy, self.signature.outputs[0].shape)
        if not kernel.plan.backward:
            CudaProgram(kernel.request, backward=True)  # says why there is none
        return CudaRunner.backward(kernel, dy, indices, into=into)

    def check(self, *inputs: Any) -> dict[str, float]:
        """Compares with NumPy, on this NumPy input or seeded random ones, or raises `CheckError`."""
        x = arguments.float32(arguments.real_array("x", only_input(inputs or self.request.random_inputs())))
        kernel = self._for_batch(x, self.signature.inputs[0].shape)
        return check(kernel.request, kernel, None, [x], made_up=not inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaKernel, (self.request,)

    def __repr__(self) -> str:
        return f"<Kernel {self.request.layer!r} on {self.request.shapes['x']} {self.request.options.layout}, cuda>"

    def _for_batch(self, array: Any, compiled: tuple[int, ...]) -> "CudaKernel":
        shape = tuple(getattr(array, "shape", compiled))
        if not differs_in_batch(shape, compiled):
            return self
        request = replace(self.request, shapes={"x": (shape[0], *self.request.shapes["x"][1:])})
        return self._batches.get(shape[0]) or self._batches.keep(shape[0], CudaKernel(request))
