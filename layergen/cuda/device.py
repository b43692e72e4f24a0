"""CUDA's runtime, through the functions of templates/cuda/runtime.cu."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from layergen.errors import BuildError
from layergen.runtime.library import Library, ffi

OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
TEXT_BYTES = 256
_PARAMETERS = {
    "error": "char *, size_t",
    "count": "int *",
    "describe": "int, int *, char *, size_t",
    "get_device": "int *",
    "set_device": "int",
    "allocate": "void **, size_t",
    "free": "void *",
    "copy": "void *, void *, size_t",
    "wait": "void",
}


class Runtime:
    """Copies and waits are on the default stream of the current device."""

    def __init__(self, library: Library) -> None:
        self._functions = {
            name: ffi.cast(f"int (*)({parameters})", library.function(f"layergen_cuda_{name}", 0))
            for name, parameters in _PARAMETERS.items()
        }

    def failure(self, what: str) -> Exception:
        """From this thread's last error, which it clears."""
        text = ffi.new("char[]", TEXT_BYTES)
        kind = MemoryError if self._functions["error"](text, TEXT_BYTES) == OUT_OF_MEMORY else BuildError
        return kind(f"{what}: {ffi.string(text).decode(errors='replace')}")

    def capabilities(self) -> list[int]:
        """Each GPU's, such as 90. Raises `BuildError` if there is none."""
        count = ffi.new("int *")
        self._call(
            "no GPU can be used; the target 'cuda' needs an NVIDIA GPU and its driver. CUDA says", "count", count
        )
        return [self.describe(device)[0] for device in range(count[0])]

    def describe(self, device: int) -> tuple[int, str]:
        """Its compute capability and its name."""
        capability, name = ffi.new("int *"), ffi.new("char[]", TEXT_BYTES)
        self._call(f"cannot query GPU {device}", "describe", device, capability, name, TEXT_BYTES)
        return capability[0], ffi.string(name).decode(errors="replace")

    def current_device(self) -> int:
        device = ffi.new("int *")
        self._call("cannot find the current GPU", "get_device", device)
        return device[0]

    @contextmanager
    def on_device(self, device: int) -> Iterator[None]:
        if (before := self.current_device()) == device:
            yield
            return
        self._call(f"cannot use GPU {device}", "set_device", device)
        try:
            yield
        finally:
            self._functions["set_device"](before)

    @contextmanager
    def memory(self, size: int) -> Iterator[Any]:
        pointer = ffi.new("void **")
        self._call(f"cannot allocate {size} bytes on the GPU", "allocate", pointer, size)
        try:
            yield pointer[0]
        finally:
            self._functions["free"](pointer[0])

    def copy(self, destination: Any, source: Any, size: int) -> None:
        self._call("cannot copy to or from the GPU", "copy", destination, source, size)

    def wait(self) -> None:
        self._call("a kernel failed on the GPU", "wait")

    def _call(self, failing: str, name: str, *arguments: Any) -> None:
        if self._functions[name](*arguments):
            raise self.failure(failing)
