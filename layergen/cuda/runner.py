"""Calling a loaded CUDA library."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from layergen.common.signature import Signature
from layergen.cuda.arrays import arrays_like
from layergen.cuda.device import Runtime
from layergen.errors import SpecError
from layergen.runtime.gradient import BAD_INDEX
from layergen.runtime.library import Library, ffi


class CudaRunner:
    """NAME_run and NAME_backward as Python callables, for one shape."""

    def __init__(self, library: Library, signature: Signature, backward: Signature | None) -> None:
        self.signature, self._backward = signature, backward
        self.runtime = Runtime(library)
        self.runtime.capabilities()  # refuses a machine with no GPU
        self.inputs = tuple(port.name for port in signature.inputs)
        self.outputs = tuple(port.name for port in signature.outputs)
        self._run = library.function(f"{signature.name}_run", 4 + len(self.outputs))
        if backward:
            self._add = library.function(f"{signature.name}_backward", 5)
            self._overwrite = library.function(f"{signature.name}_gradient", 5)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The result, or it and its indices, of the input's kind. `out` is an array, or a tuple, to write to."""
        x, ports = only_input(inputs), self.signature.outputs
        given = [None] * len(ports) if out is None else list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(ports):
            raise SpecError(f"out has {len(given)} items; expected an array for each of: {', '.join(self.outputs)}")
        if out is not None:
            ports = tuple(replace(port, name=f"out[{at}]" if ports[1:] else "out") for at, port in enumerate(ports))
        with arrays_like("x", x, self.runtime) as arrays:
            pointers = [arrays.read(self.signature.inputs[0], x), *map(arrays.write, ports, given)]
            self.launch(*pointers, arrays.workspace(self.signature.arena_bytes), arrays.stream)
            results = arrays.results()
        return results[0] if len(results) == 1 else tuple(results)

    def launch(self, *pointers: Any) -> None:
        """On the input, the outputs, the workspace and the stream."""
        self._require_done(self._run(ffi.NULL, *pointers))

    def by_name(self, *inputs: Any) -> dict[str, Any]:
        results = self(*inputs)
        return dict(zip(self.outputs, results if isinstance(results, tuple) else [results]))

    def backward(self, dy: Any, indices: Any = None, *, into: Any = None) -> Any:
        """The input's gradient, added to `into` if that is given. Max pooling needs its `indices`."""
        if self._backward is None:
            raise SpecError("this export has no backward pass; expected a pooling layer exported with backward=True")
        ports = self._backward.outputs
        if (indices is None) != (len(ports) == 1):
            needed = "those of the forward pass, from return_indices=True" if indices is None else "none for an average"
            raise SpecError(f"indices {'are missing' if indices is None else 'were given'}; expected {needed}")
        with arrays_like("dy", dy, self.runtime) as arrays:
            source, offsets = [*map(arrays.read, ports, (dy, indices)), ffi.NULL][:2]
            dx = arrays.write(replace(self.signature.inputs[0], name="into"), into, keep=into is not None)
            function = self._overwrite if into is None else self._add
            self._require_done(
                function(source, offsets, dx, arrays.workspace(self.signature.arena_bytes), arrays.stream)
            )
            return arrays.results()[0]

    def _require_done(self, status: int) -> None:
        if status == BAD_INDEX:
            raise SpecError(
                "indices holds a value that this pooling cannot have given; expected -1 or a cell of its own window, "
                "as an offset into the whole input in NCHW order (PyTorch numbers them within each plane)"
            )
        if status:
            raise self.runtime.failure("cannot launch the kernel on the GPU")


def only_input(inputs: Sequence[Any]) -> Any:
    if len(inputs) != 1:
        raise SpecError(f"{len(inputs)} inputs were given; expected 1: x")
    if not isinstance(given := inputs[0], Mapping):
        return given
    if list(given) != ["x"]:
        raise SpecError(f"the inputs given are {list(given)}; expected 'x'")
    return given["x"]
