"""Calling a pooling layer's backward pass."""

from typing import Any

import numpy as np

from layergen import arguments
from layergen.errors import SpecError
from layergen.runtime import arrays, memory
from layergen.runtime.library import Library, ffi, pointer_to
from layergen.runtime.runner import Entry, require_success
from layergen.signature import Signature

BAD_INDEX = 2


class Gradient:
    """NAME_backward as a Python callable. A max pool's signature has the indices as its second output."""

    def __init__(self, library: Library, signature: Signature, threads: int) -> None:
        self._signature = signature
        self._add = Entry(library, signature, "backward", 3, threads)
        has_overwrite = f"{signature.name}_gradient" in library  # exports leave it out
        self._overwrite = Entry(library, signature, "gradient", 3, threads) if has_overwrite else None
        self._results = memory.Results(signature.inputs[0].shape)

    def __call__(self, dy: Any, indices: Any = None, *, into: Any = None) -> np.ndarray:
        given = {"dy": arguments.real_array("dy", dy)}
        if indices is not None:
            given["indices"] = arguments.real_array("indices", indices)
        if len(given) != len(self._signature.outputs):
            needed = "those of the forward pass, from return_indices=True" if indices is None else "none for an average"
            raise SpecError(f"indices {'are missing' if indices is None else 'were given'}; expected {needed}")
        for (name, array), port in zip(given.items(), self._signature.outputs):
            arguments.require_shape(name, array.shape, port.shape)
        winners = ffi.NULL if indices is None else pointer_to(_int32(given["indices"]))

        if into is not None:
            entry, dx = self._add, arrays.destination("into", into, self._signature.inputs[0].shape, "float32", given)
        else:
            entry, dx = self._overwrite or self._add, self._results.new()
            if entry is self._add:
                dx.fill(0)
        written = arrays.aligned(dx)
        status = entry(pointer_to(arguments.float32(given["dy"])), winners, pointer_to(written))
        if status == BAD_INDEX:
            raise _foreign_indices()
        require_success(status)
        if written is not dx:
            dx[...] = written
        return dx


def _int32(indices: np.ndarray) -> np.ndarray:
    if indices.dtype.kind not in "iu":
        raise SpecError(f"the dtype of indices is {indices.dtype}; expected integers")
    narrowed = np.require(indices, np.int32, ["C_CONTIGUOUS", "ALIGNED"])
    if not np.can_cast(indices.dtype, np.int32) and not np.array_equal(narrowed, indices):
        raise _foreign_indices()
    return narrowed


def _foreign_indices() -> SpecError:
    return SpecError(
        "indices holds a value that this pooling cannot have given; expected -1 or offsets into the whole input in "
        "NCHW order, as return_indices=True gives them (PyTorch numbers them within each plane)"
    )
