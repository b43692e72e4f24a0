"""Calling a loaded library on NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layergen.common import arguments
from layergen.common.shapes import Shape
from layergen.common.signature import Port, Signature
from layergen.errors import BuildError, SpecError
from layergen.runtime import arrays, memory
from layergen.runtime.library import Library, ffi, pointer_to

FLOAT32 = np.dtype(np.float32)
C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400  # NumPy's NPY_ARRAY_* flags
FIT_TO_READ = C_CONTIGUOUS | ALIGNED
FIT_TO_WRITE = FIT_TO_READ | WRITEABLE


def require_success(status: int) -> None:
    if status:
        raise BuildError("this CPU runs none of the targets that the library was built for")


def pack(library: Library, signature: Signature, *weights: np.ndarray | None) -> memoryview:
    """Calls NAME_pack on dense arrays. None stands for NULL."""
    packed = memory.allocate(signature.packed_bytes)
    pointers = [ffi.NULL if array is None else pointer_to(array) for array in weights]
    require_success(library.function(f"{signature.name}_pack", len(weights) + 1)(*pointers, pointer_to(packed)))
    return packed


def _lasting_pointer(block: memoryview) -> Any:
    """An array hides the view from the garbage collector, which may crash on one that is lent (CPython gh-77894)."""
    return pointer_to(np.frombuffer(block, np.uint8))


class EntryPoint:
    """A C function whose last arguments are a workspace and a thread count. Each concurrent call has its own space."""

    def __init__(self, library: Library, signature: Signature, suffix: str, pointers: int, threads: int) -> None:
        self._function: Callable[..., int] = library.function(
            f"{signature.name}_{suffix}", pointers + 1, threads=threads
        )
        self._threads = threads
        self._idle_workspaces: list[Any] = []
        self._workspace_bytes = signature.workspace_bytes(threads)

    def __call__(self, *pointers: Any) -> int:
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = _lasting_pointer(memory.allocate(self._workspace_bytes))
        status = self._function(*pointers, workspace, self._threads)
        self._idle_workspaces.append(workspace)
        return status


Forward = Callable[..., int]  # NAME_run on pointers to the inputs, then to the outputs


def at_once(run: Forward, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
    require_success(run(*map(pointer_to, inputs), *map(pointer_to, outputs)))


class Call(NamedTuple):
    """The outputs for inputs of certain shapes, and how to write them. `run` takes arrays as C wants them."""

    outputs: tuple[Port, ...]
    run: Callable[[list[np.ndarray], list[np.ndarray]], None]


class Runner:
    """NAME_run as a Python callable. `packed` comes from `pack`; `threads` is how many a call uses."""

    other_shapes: Callable[[Mapping[str, Shape]], Call] | None = None  # without it, they are refused

    def __init__(self, library: Library, signature: Signature, packed: memoryview, threads: int) -> None:
        self.library = library
        self.signature = signature
        self.threads = threads
        self.inputs = tuple(port.name for port in signature.inputs)
        self.outputs = tuple(port.name for port in signature.outputs)
        self.packed = packed
        run = EntryPoint(library, signature, "run", 1 + len(self.inputs) + len(self.outputs), threads)
        self.forward: Forward = partial(run.__call__, _lasting_pointer(packed))
        self._shapes = {port.name: port.shape for port in signature.inputs}
        self.call = Call(signature.outputs, partial(at_once, self.forward))
        self._other_results: tuple[tuple[Port, ...], list[memory.Results]] = (), []
        self._results = [memory.Results(port.shape, port.dtype) for port in signature.outputs]
        first_input, first_output = (*signature.inputs, *signature.outputs)[0], signature.outputs[0]
        self._has_shortcut = len(self.inputs) == 1
        self._one_output = len(self.outputs) == 1
        self._x_form = first_input.shape, np.dtype(first_input.dtype.value), FIT_TO_READ
        self._y_form = first_output.shape, np.dtype(first_output.dtype.value), FIT_TO_WRITE

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The result, or a tuple of them. Inputs come in order, or as one dict by name.

        `out` is an array, or a tuple of them, to write to.
        """
        # The common call is tested for in line, since a small layer runs faster than a few Python functions.
        if self._has_shortcut and len(inputs) == 1:
            x = inputs[0]
            if type(x) is np.ndarray and (x.shape, x.dtype, x.flags.num & FIT_TO_READ) == self._x_form:
                if self._one_output:
                    y = self._results[0].new() if out is None else out
                    if type(y) is np.ndarray and (y.shape, y.dtype, y.flags.num & FIT_TO_WRITE) == self._y_form:
                        source, destination = pointer_to(x), pointer_to(y)
                        apart = not -y.nbytes < destination - source < x.nbytes
                        if apart and not self.forward(source, destination):
                            return y
                elif out is None and len(self._results) > 1:
                    results = tuple(map(memory.Results.new, self._results))
                    require_success(self.forward(pointer_to(x), *map(pointer_to, results)))
                    return results
        return self._convert_and_run(self._read_inputs(inputs), out)

    def by_name(self, *inputs: Any) -> dict[str, np.ndarray]:
        results = self(*inputs)
        return dict(zip(self.outputs, results if isinstance(results, tuple) else [results]))

    def _read_inputs(self, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        return arguments.real_arrays(self.inputs, inputs)

    def _typed(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [arguments.typed(port.name, inputs[port.name], port.dtype) for port in self.signature.inputs]

    def _convert_and_run(self, inputs: dict[str, np.ndarray], out: Any) -> Any:
        call = self._call_for(inputs)
        if out is None:
            results = [pool.new() for pool in self._pools(call)]
        else:
            results = self._destinations(out, inputs, call.outputs)
        written = [arrays.aligned(result) for result in results]
        call.run(self._typed(inputs), written)
        for result, copy in zip(results, written):
            if copy is not result:
                result[...] = copy
        return results[0] if len(results) == 1 else tuple(results)

    def _call_for(self, inputs: dict[str, np.ndarray]) -> Call:
        shapes = {name: array.shape for name, array in inputs.items()}
        if shapes != self._shapes and self.other_shapes:
            return self.other_shapes(shapes)
        for name, shape in shapes.items():
            arguments.require_shape(name, shape, self._shapes[name])
        return self.call

    def _pools(self, call: Call) -> list[memory.Results]:
        """Pools hold spare results, so of other shapes only the last are kept."""
        if call is self.call:
            return self._results
        last, pools = self._other_results
        if last is not call.outputs:
            pools = [memory.Results(port.shape, port.dtype) for port in call.outputs]
            self._other_results = call.outputs, pools
        return pools

    def _destinations(self, out: Any, inputs: dict[str, np.ndarray], ports: Sequence[Port]) -> list[np.ndarray]:
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(self.outputs):
            raise SpecError(f"out has {len(given)} items; expected an array for each of: {', '.join(self.outputs)}")
        others = {f"the input {name}": array for name, array in inputs.items()}
        for position, (port, array) in enumerate(zip(ports, given)):
            name = "out" if len(given) == 1 else f"out[{position}]"
            others[name] = arrays.destination(name, array, port.shape, port.dtype, others)
        return given
