"""Calling a pooling layer's backward pass."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from layergen.common import arguments
from layergen.common.shapes import Shape
from layergen.common.signature import Port, Signature
from layergen.errors import SpecError
from layergen.runtime import arrays, memory
from layergen.runtime.arrays import FIT_TO_READ, FIT_TO_WRITE
from layergen.runtime.calls import KEPT_SIZES
from layergen.runtime.entry_points import EntryPoint, OpenEntryPoint, require_success
from layergen.runtime.library import Library, ffi, pointer_to
from layergen.runtime.measure import Measure

BAD_INDEX = 2
FLOAT32, INT32 = np.dtype(np.float32), np.dtype(np.int32)


class _Pass:
    """At one size. A max pool's signature has the indices as its second output."""

    def __init__(
        self, signature: Signature, functions: list[Callable[..., int]], spare: deque[memory.Spare] | None = None
    ) -> None:
        self._signature = signature
        self._add, self._overwrite = functions[0], functions[1] if functions[1:] else None
        self._results = memory.Results(signature.inputs[0].shape, spare=spare)
        self._dx_form = signature.inputs[0].shape, FLOAT32, FIT_TO_WRITE
        self._dy_form = signature.outputs[0].shape, FLOAT32, FIT_TO_READ
        self._indices_form = (signature.outputs[1].shape, INT32, FIT_TO_READ) if signature.outputs[1:] else None

    def __call__(self, dy: Any, indices: Any = None, *, into: Any = None) -> np.ndarray:
        # Arrays that C can take as they are skip the conversions, which take longer than a small layer does.
        indices_fit = _fits(indices, self._indices_form) if self._indices_form else indices is None
        if indices_fit and _fits(dy, self._dy_form):
            source, offsets = pointer_to(dy), ffi.NULL if indices is None else pointer_to(indices)
            if into is None:
                return self._fresh(source, offsets)
            if _fits(into, self._dx_form):
                dx, before, after = pointer_to(into), -into.nbytes, dy.nbytes
                if not (before < dx - source < after or (offsets and before < dx - offsets < after)):
                    _require_done(self._add(source, offsets, dx))
                    return into
        return self._convert_and_run(dy, indices, into)

    def _fresh(self, source: Any, offsets: Any) -> np.ndarray:
        dx = self._results.new()
        if self._overwrite is None:
            dx.fill(0)
        _require_done((self._overwrite or self._add)(source, offsets, pointer_to(dx)))
        return dx

    def _convert_and_run(self, dy: Any, indices: Any, into: Any) -> np.ndarray:
        given = {"dy": arguments.real_array("dy", dy)}
        if indices is not None:
            given["indices"] = arguments.real_array("indices", indices)
        if len(given) != len(self._signature.outputs):
            needed = "those of the forward pass, from return_indices=True" if indices is None else "none for an average"
            raise SpecError(f"indices {'are missing' if indices is None else 'were given'}; expected {needed}")
        for (name, array), port in zip(given.items(), self._signature.outputs):
            arguments.require_shape(name, array.shape, port.shape)
        offsets = ffi.NULL if indices is None else pointer_to(int32_indices(given["indices"]))
        source = pointer_to(arguments.float32(given["dy"]))
        if into is None:
            return self._fresh(source, offsets)
        dx = arrays.destination("into", into, self._signature.inputs[0].shape, "float32", given)
        written = arrays.aligned(dx)
        _require_done(self._add(source, offsets, pointer_to(written)))
        if written is not dx:
            dx[...] = written
        return dx


class Gradient(_Pass):
    """NAME_backward as a Python callable."""

    def __init__(self, library: Library, signature: Signature, threads: int) -> None:
        suffixes = _suffixes(library, signature)
        super().__init__(signature, [EntryPoint(library, signature, each, 3, threads).__call__ for each in suffixes])


class OpenGradient:
    """The same for open sizes. `forward` is the signature that NAME_sizes follows."""

    def __init__(self, library: Library, forward: Signature, signature: Signature, threads: int) -> None:
        measure = Measure(library, forward, threads)
        entry_points = [OpenEntryPoint(library, signature, each, 3, threads) for each in _suffixes(library, signature)]
        spare = memory.spares()

        @lru_cache(KEPT_SIZES)
        def at_size(shape: Shape) -> tuple[Shape, _Pass]:
            outputs, workspace_bytes, sizes = measure([shape])
            y, indices = outputs[0], outputs[-1]  # they differ under antialiasing
            reads = tuple(replace(port, shape=own.shape) for port, own in zip(signature.outputs, (y, indices)))
            functions: list[Any] = [partial(each.measured, workspace_bytes, sizes) for each in entry_points]
            return y.shape, _Pass(replace(signature, inputs=(Port("dx", shape),), outputs=reads), functions, spare)

        self._at_size = at_size

    def __call__(self, dy: Any, indices: Any, into: Any, shape: Any, latest: Shape | None) -> np.ndarray:
        """Several inputs pool to one size. So dx is shaped by `shape`, or else `into`, or else the `latest` input."""
        if shape is not None or isinstance(into, np.ndarray):
            shape = into.shape if shape is None else arguments.shape("shape", shape)
            return self._at_size(shape)[1](dy, indices, into=into)
        dy = arguments.real_array("dy", dy)
        pooled, run = self._at_size((*dy.shape[:1], *latest[1:])) if latest and dy.ndim else (None, None)
        if not run or pooled != dy.shape:
            raise SpecError(
                f"the shape of dy is {dy.shape}, which this thread's last call did not give; "
                "expected the input's shape as shape=, or into=, since the kernel's sizes are open"
            )
        return run(dy, indices, into=into)


def _suffixes(library: Library, signature: Signature) -> list[str]:
    """The function that adds to dx, then the one that overwrites it, which exports leave out."""
    return ["backward", *["gradient"] * (f"{signature.name}_gradient" in library)]


def _fits(array: Any, form: tuple[Shape, np.dtype, int]) -> bool:
    """Whether it is an array with this shape, dtype and flags."""
    return type(array) is np.ndarray and (array.shape, array.dtype, array.flags.num & form[2]) == form


def _require_done(status: int) -> None:
    if status == BAD_INDEX:
        raise _foreign_indices()
    require_success(status)


def int32_indices(indices: np.ndarray) -> np.ndarray:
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
