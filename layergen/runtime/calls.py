"""What it takes to run NAME_run on inputs of certain shapes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layergen.common.shapes import Shape
from layergen.common.signature import Port, Signature
from layergen.errors import SpecError
from layergen.runtime import memory
from layergen.runtime.arrays import FIT_TO_WRITE
from layergen.runtime.entry_points import EntryPoint, OpenEntryPoint, lasting_pointer, require_success
from layergen.runtime.library import Library, pointer_to
from layergen.runtime.measure import Measure

KEPT_SIZES = 256  # each holds a few kilobytes

Forward = Callable[..., int]  # NAME_run on pointers to the inputs, then to the outputs


def at_once(run: Forward, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
    require_success(run(*map(pointer_to, inputs), *map(pointer_to, outputs)))


class Call(NamedTuple):
    """The outputs for inputs of certain shapes, and how to write them. `run` takes arrays as C wants them."""

    outputs: tuple[Port, ...]
    run: Callable[[list[np.ndarray], list[np.ndarray]], None]


class Direct(NamedTuple):
    """A call that is one of NAME_run. `y_form` is the shape, dtype and flags of an array fit for its first output."""

    call: Call
    forward: Forward
    results: list[memory.Results]
    y_form: tuple[Shape, np.dtype, int]


class DirectCalls:
    """Gives the call for any shapes that the library takes. `known` has those that are ready, by the inputs' shapes."""

    def __init__(self, library: Library, signature: Signature, packed: memoryview, threads: int) -> None:
        self.known: dict[tuple[Shape, ...], Direct] = {}
        self._inputs, self._packed = signature.inputs, lasting_pointer(packed)
        self._spares = [memory.spares() for _ in signature.outputs]
        entry = library, signature, "run", 1 + len(signature.inputs) + len(signature.outputs), threads
        self._measure = Measure(library, signature, threads) if signature.is_open else None
        if self._measure:
            self._run = OpenEntryPoint(*entry).measured
        else:
            results = [memory.Results(port.shape, port.dtype) for port in signature.outputs]
            forward = partial(EntryPoint(*entry).__call__, self._packed)
            self.known[tuple(port.shape for port in signature.inputs)] = _direct(signature.outputs, forward, results)

    def takes(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether they have the ranks and the fixed sizes."""
        return all(map(Port.takes, self._inputs, shapes.values()))

    def __call__(self, shapes: Mapping[str, Shape]) -> Direct:
        key = tuple(shapes.values())
        if direct := self.known.get(key):
            return direct
        if not self._measure:
            port, shape = next(pair for pair in zip(self._inputs, key) if not Port.takes(*pair))
            raise other_size(port, shape)
        outputs, workspace_bytes, sizes = self._measure(key)
        direct = _direct(outputs, partial(self._run, workspace_bytes, self._packed, sizes), self.results(outputs))
        if len(self.known) >= KEPT_SIZES:
            self.known.clear()  # measuring again takes microseconds
        self.known[key] = direct
        return direct

    def results(self, outputs: Sequence[Port]) -> list[memory.Results]:
        """They share their spare memory with those of any other shape."""
        return [memory.Results(port.shape, port.dtype, spare) for port, spare in zip(outputs, self._spares)]


def other_size(port: Port, shape: Shape, image_axes: Sequence[int] | None = None) -> SpecError:
    """The refusal of a shape. Where only its size is at fault, it says how to leave that open."""
    message = f"the shape of {port.name} is {shape}; expected {port.shape}"
    differing = [axis for axis, (size, own) in enumerate(zip(shape, port.shape)) if own not in (size, None)]
    axes = differing if image_axes is None else image_axes
    if 0 in shape:
        return SpecError(f"{message}, and of its axes none empty")
    if len(shape) != len(port.shape) or not set(differing) <= {0, *axes}:
        return SpecError(message)
    opened: tuple[Any, ...] = tuple(None if axis in axes else size for axis, size in enumerate(port.shape))
    return SpecError(f"{message}. For a kernel that takes any size, give None in its shape, as in {opened}")


def _direct(outputs: tuple[Port, ...], forward: Forward, results: list[memory.Results]) -> Direct:
    y_form = outputs[0].shape, np.dtype(outputs[0].dtype.value), FIT_TO_WRITE
    return Direct(Call(outputs, partial(at_once, forward)), forward, results, y_form)
