"""The arrays of one call, as device pointers: PyTorch's and CuPy's in place, and NumPy's by copying."""

import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np

from layergen.common import arguments
from layergen.common.dtypes import DType
from layergen.common.signature import Port
from layergen.cuda.device import Runtime
from layergen.cuda.dlpack import borrow
from layergen.errors import SpecError
from layergen.runtime.arrays import destination
from layergen.runtime.gradient import int32_indices
from layergen.runtime.library import ffi, pointer_to

HOST = "the host"


def place_of(name: str, array: Any) -> str:
    """Where it is and whose, in words. A library that made an array is already imported."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        if array.device.type != "cuda":
            raise SpecError(f"{name} is a tensor on {array.device}; expected one on a CUDA device, or a NumPy array")
        return f"PyTorch's {array.device}"
    if cupy and isinstance(array, cupy.ndarray):
        return f"CuPy's device {array.device.id}"
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        raise SpecError(f"{name} is a {type(array).__name__}; expected an array of PyTorch, CuPy or NumPy")
    return HOST


def arrays_like(name: str, first: Any, runtime: Runtime) -> "Arrays":
    place = place_of(name, first)
    kind = HostArrays if place == HOST else TorchArrays if place.startswith("PyTorch") else CupyArrays
    return kind(first, place, runtime)


class Arrays(ExitStack, ABC):
    """All must be where the first is. Its pointers are good until it is closed."""

    stream = ffi.NULL

    def __init__(self, first: Any, place: str, runtime: Runtime) -> None:
        super().__init__()
        self._first, self._place, self._runtime = first, place, runtime
        self._used: dict[str, Any] = {}
        self._results: list[Any] = []

    @abstractmethod
    def read(self, port: Port, array: Any) -> Any: ...

    @abstractmethod
    def write(self, port: Port, array: Any, *, keep: bool = False) -> Any:
        """With no `array` it makes one. `keep` says that the kernel needs its present values."""

    @abstractmethod
    def workspace(self, size: int) -> Any: ...

    def results(self) -> list[Any]:
        return self._results

    def _require_here(self, name: str, array: Any) -> None:
        if (place := place_of(name, array)) != self._place:
            raise SpecError(f"{name} is on {place}; expected it on {self._place}, like the call's first array")


class HostArrays(Arrays):
    def read(self, port: Port, array: Any) -> Any:
        self._require_here(port.name, array)
        given = self._used[port.name] = arguments.real_array(port.name, array)
        arguments.require_shape(port.name, given.shape, port.shape)
        return self._uploaded(int32_indices(given) if port.dtype == DType.INT32 else arguments.float32(given))

    def write(self, port: Port, array: Any, *, keep: bool = False) -> Any:
        array = np.empty(port.shape, port.dtype.value) if array is None else array
        self._require_here(port.name, array)
        self._used[port.name] = destination(port.name, array, port.shape, port.dtype, self._used)
        pointer = self._uploaded(array) if keep else self.workspace(array.nbytes)
        self._results.append((array, pointer))
        return pointer

    def workspace(self, size: int) -> Any:
        return self.enter_context(self._runtime.memory(size))

    def results(self) -> list[Any]:
        self._runtime.wait()
        for array, pointer in self._results:
            self._runtime.copy(pointer_to(array), pointer, array.nbytes)
        return [array for array, _ in self._results]

    def _uploaded(self, array: np.ndarray) -> Any:
        pointer = self.workspace(array.nbytes)
        self._runtime.copy(pointer, pointer_to(array), array.nbytes)
        return pointer


class DeviceArrays(Arrays):
    """Memory comes from the library's allocator, under the stream that the kernels run on.

    Such memory is handed out again only in that stream's order, so it may be let go while the kernels are yet to run.
    """

    @abstractmethod
    def _empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    @abstractmethod
    def _dense(self, array: Any) -> Any:
        """The array itself if it is C-contiguous."""

    def read(self, port: Port, array: Any) -> Any:
        self._require_here(port.name, array)
        return self._pointer(port, self._dense(array), written=False)

    def write(self, port: Port, array: Any, *, keep: bool = False) -> Any:
        array = self._empty(port.shape, port.dtype.value) if array is None else array
        self._require_here(port.name, array)
        self._results.append(array)
        return self._pointer(port, array, written=True)

    def workspace(self, size: int) -> Any:
        view = self._used["the workspace"] = borrow("the workspace", self._empty((size,), "uint8"))
        return ffi.cast("void *", view.address)

    def _pointer(self, port: Port, array: Any, written: bool) -> Any:
        name, view = port.name, borrow(port.name, array)
        if not view.on_gpu:
            raise SpecError(f"{name} is not in CUDA memory; expected an array on an NVIDIA GPU")
        if view.dtype != port.dtype.value:
            raise SpecError(f"the dtype of {name} is {view.dtype}; expected {port.dtype.value}")
        arguments.require_shape(name, view.shape, port.shape)
        if not view.contiguous or view.address % port.dtype.size:
            raise SpecError(f"{name} is strided or misaligned; expected a C-contiguous array")
        if written and not view.writable:
            raise SpecError(f"{name} is read-only; expected a writable array")
        for other_name, other in self._used.items() if written else ():
            if -4 * prod(view.shape) < view.address - other.address < 4 * prod(other.shape):
                raise SpecError(f"{name} overlaps {other_name}; expected separate memory")
        self._used[name] = view
        return ffi.cast("void *", view.address)

    def _enter(self, library_guard: Any, device: int) -> None:
        """The library exports only from its current device, and may put off telling the driver of a change."""
        with ExitStack() as guards:
            guards.enter_context(library_guard)
            guards.enter_context(self._runtime.on_device(device))
            self.push(guards.pop_all())


class TorchArrays(DeviceArrays):
    def __enter__(self) -> "TorchArrays":
        cuda, device = sys.modules["torch"].cuda, self._first.device
        self.stream = ffi.cast("void *", cuda.current_stream(device).cuda_stream)
        self._enter(cuda.device(device), device.index)
        return self

    def _empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self._first.device)

    def _dense(self, array: Any) -> Any:
        return array.detach().resolve_neg().contiguous()


class CupyArrays(DeviceArrays):
    def __enter__(self) -> "CupyArrays":
        cuda, device = sys.modules["cupy"].cuda, self._first.device.id
        self._enter(cuda.Device(device), device)
        self.stream = ffi.cast("void *", cuda.get_current_stream().ptr)
        return self

    def _empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return sys.modules["cupy"].empty(shape, dtype)

    def _dense(self, array: Any) -> Any:
        return sys.modules["cupy"].ascontiguousarray(array)
