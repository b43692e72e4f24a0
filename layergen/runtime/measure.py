"""NAME_measure as a Python callable."""

import ctypes
import struct
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from layergen.common.shapes import Shape
from layergen.common.signature import Port, Signature
from layergen.errors import SpecError
from layergen.runtime.library import Library, pointer_to


class Measured(NamedTuple):
    outputs: tuple[Port, ...]
    workspace_bytes: int
    sizes: Any  # a pointer to NAME_sizes


class Measure:
    def __init__(self, library: Library, signature: Signature, threads: int) -> None:
        self._signature, self._threads = signature, threads
        self._function = library.function(f"{signature.name}_measure", 1, threads=1)
        self._struct_bytes = library.function(f"{signature.name}_sizes_bytes", 0)()
        inputs, outputs = (sum(len(p.shape) or 1 for p in ports) for ports in (signature.inputs, signature.outputs))
        # The public fields of NAME_sizes: the inputs' shapes, then the outputs', workspace_bytes and the misfit.
        self._question = struct.Struct(f"{inputs}n")
        self._answer = struct.Struct(f"{self._question.size}x{outputs}nN3P2d")

    def __call__(self, shapes: Sequence[Shape]) -> Measured:
        """For inputs of these shapes. Raises `SpecError` if they do not fit."""
        for port, shape in zip(self._signature.inputs, shapes):
            if not port.takes(shape):
                raise SpecError(f"the shape of {port.name} is {shape}; expected {port.shape}")
        sizes = bytearray(self._struct_bytes)
        self._question.pack_into(sizes, 0, *chain.from_iterable(shape or (0,) for shape in shapes))
        refused = self._function(pointer := pointer_to(sizes), self._threads)
        *axes, workspace_bytes, layer, subject, relation, found, expected = self._answer.unpack_from(sizes)
        if refused:
            layer, subject, relation = (
                ctypes.string_at(t).decode(errors="replace") for t in (layer, subject, relation)
            )
            given = " and ".join(f"{port.name} is {shape}" for port, shape in zip(self._signature.inputs, shapes))
            raise SpecError(
                f"the shape of {given}, which does not fit{layer and ' '}{layer}: "
                f"{subject} is {found:z.0f}; expected {relation}{expected:.0f}"
            )
        rest = iter(axes)
        outputs = (
            Port(port.name, tuple(islice(rest, len(port.shape) or 1))[: len(port.shape)], port.dtype)
            for port in self._signature.outputs
        )
        return Measured(tuple(outputs), workspace_bytes, pointer)
