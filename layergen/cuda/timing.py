"""Times a kernel beside a copy on the same GPU, with its arrays already there."""

from collections.abc import Callable
from math import prod
from statistics import median
from typing import NamedTuple

from layergen.cuda.arrays import HOST, HostArrays
from layergen.cuda.kernel import CudaKernel
from layergen.jit.timing import call_times

QUEUED = 20  # launches between two waits, which hides the cost of waiting


class Timing(NamedTuple):
    gpu: str
    seconds: float
    bytes_moved: int
    copy_seconds: float  # for a copy that reads and writes as many bytes


def time_forward(kernel: CudaKernel, seconds: float) -> Timing:
    runtime, signature = kernel.runtime, kernel.signature

    def timed(launch: Callable[[], None]) -> float:
        def queue() -> None:
            for _ in range(QUEUED):
                launch()
            runtime.wait()

        return median(call_times(queue, seconds / 2)) / QUEUED

    (x,) = kernel.request.random_inputs()
    sizes = [prod(port.shape) * port.dtype.size for port in signature.outputs]
    moved = x.nbytes + sum(sizes)
    with HostArrays(x, HOST, runtime) as arrays:
        pointers = [arrays.read(signature.inputs[0], x), *map(arrays.workspace, [*sizes, signature.arena_bytes])]
        source, destination = arrays.workspace(moved // 2), arrays.workspace(moved // 2)
        own = timed(lambda: kernel.launch(*pointers, arrays.stream))
        copy = timed(lambda: runtime.copy(destination, source, moved // 2))
    return Timing(runtime.describe(runtime.current_device())[1], own, moved, copy)
