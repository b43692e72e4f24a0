"""Calling a loaded library on NumPy arrays."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from layergen.common import arguments
from layergen.common.shapes import Shape
from layergen.common.signature import Port, Signature
from layergen.errors import SpecError
from layergen.runtime import arrays, memory
from layergen.runtime.arrays import FIT_TO_READ, FIT_TO_WRITE
from layergen.runtime.calls import Call, DirectCalls
from layergen.runtime.entry_points import require_success
from layergen.runtime.library import Library, ffi, pointer_to


def pack(library: Library, signature: Signature, *weights: np.ndarray | None) -> memoryview:
    """Calls NAME_pack on dense arrays. None stands for NULL."""
    packed = memory.allocate(signature.packed_bytes)
    pointers = [ffi.NULL if array is None else pointer_to(array) for array in weights]
    require_success(library.function(f"{signature.name}_pack", len(weights) + 1)(*pointers, pointer_to(packed)))
    return packed


class Runner:
    """NAME_run as a Python callable. `packed` comes from `pack`; `threads` is the most that a call uses."""

    other_shapes: Callable[[Mapping[str, Shape]], Call] | None = None  # without it, they are refused

    def __init__(self, library: Library, signature: Signature, packed: memoryview, threads: int) -> None:
        self.library = library
        self.signature = signature
        self.threads = threads
        self.inputs = tuple(port.name for port in signature.inputs)
        self.outputs = tuple(port.name for port in signature.outputs)
        self.packed = packed
        self.direct = DirectCalls(library, signature, packed, threads)
        self._known = self.direct.known
        self._latest = threading.local()  # the inputs' shapes in this thread's last call
        self._has_shortcut = len(self.inputs) == 1
        self._one_output = len(self.outputs) == 1
        self._x_form = np.dtype((*signature.inputs, *signature.outputs)[0].dtype.value), FIT_TO_READ

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The result, or a tuple of them. Inputs come in order, or as one dict by name.

        `out` is an array, or a tuple of them, to write to.
        """
        # The common call is tested for in line, since a small layer runs faster than a few Python functions.
        if self._has_shortcut and len(inputs) == 1:
            x = inputs[0]
            fit = type(x) is np.ndarray and (x.dtype, x.flags.num & FIT_TO_READ) == self._x_form
            if fit and (direct := self._known.get(shapes := (x.shape,))):
                _, forward, pools, y_form = direct
                self._latest.shapes = shapes
                if self._one_output:
                    y = pools[0].new() if out is None else out
                    if type(y) is np.ndarray and (y.shape, y.dtype, y.flags.num & FIT_TO_WRITE) == y_form:
                        source, destination = pointer_to(x), pointer_to(y)
                        apart = not -y.nbytes < destination - source < x.nbytes
                        if apart and not forward(source, destination):
                            return y
                elif out is None:
                    results = tuple(map(memory.Results.new, pools))
                    require_success(forward(pointer_to(x), *map(pointer_to, results)))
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
        call, pools = self._call_for(inputs)
        self._latest.shapes = [array.shape for array in inputs.values()]
        results = [pool.new() for pool in pools] if out is None else self._destinations(out, inputs, call.outputs)
        written = [arrays.aligned(result) for result in results]
        call.run(self._typed(inputs), written)
        for result, copy in zip(results, written):
            if copy is not result:
                result[...] = copy
        return results[0] if len(results) == 1 else tuple(results)

    def _call_for(self, inputs: dict[str, np.ndarray]) -> tuple[Call, list[memory.Results]]:
        shapes = {name: array.shape for name, array in inputs.items()}
        direct = self._known.get(tuple(shapes.values()))
        if not direct and self.other_shapes and not self.direct.takes(shapes):
            call = self.other_shapes(shapes)
            return call, self.direct.results(call.outputs)
        direct = direct or self.direct(shapes)
        return direct.call, direct.results

    def _latest_shape(self) -> Shape | None:
        """Of the first input, in this thread's last call."""
        return getattr(self._latest, "shapes", [None])[0]

    def _destinations(self, out: Any, inputs: dict[str, np.ndarray], ports: Sequence[Port]) -> list[np.ndarray]:
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(self.outputs):
            raise SpecError(f"out has {len(given)} items; expected an array for each of: {', '.join(self.outputs)}")
        others = {f"the input {name}": array for name, array in inputs.items()}
        for position, (port, array) in enumerate(zip(ports, given)):
            name = "out" if len(given) == 1 else f"out[{position}]"
            others[name] = arrays.destination(name, array, port.shape, port.dtype, others)
        return given
