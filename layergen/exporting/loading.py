"""Runs an export that was built, on a machine that needs no compiler."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen.common import arguments
from layergen.common.options import Options
from layergen.errors import ModelError, SpecError
from layergen.exporting.manifest import SUFFIX, Manifest, Record, digest, manifest_paths, read_manifest
from layergen.runtime.gradient import Gradient, OpenGradient
from layergen.runtime.library import load_library
from layergen.runtime.runner import Runner, pack
from layergen.runtime.threads import resolve_threads

if TYPE_CHECKING:
    from layergen.cuda.runner import CudaRunner


def load_export(
    folder: str | PathLike[str], name: str | None = None, *, threads: int | None = None
) -> ExportedKernel | CudaRunner:
    """The kernel `name` from a folder that was exported with `build=True`. If it has only one, no name is needed."""
    resolve_threads(threads)
    folder = as_folder(folder)
    manifest, record = _find(folder, name)
    if manifest.library is None:
        raise ModelError(f"{folder} holds C but no library; export {manifest.name!r} again with build=True")
    library = _checked(folder, manifest, manifest.library)
    if manifest.for_cuda:
        from layergen.cuda.runner import CudaRunner

        return CudaRunner(load_library(library), record.signature, record.backward)
    weights = [np.frombuffer(_checked(folder, manifest, record.weights_file), np.uint8)] if record.weights_file else []
    return ExportedKernel(library, record, weights, threads)


def as_folder(folder: Any) -> Path:
    if not isinstance(folder, str | PathLike) or "\0" in str(folder):
        raise arguments.refusal("folder", folder, "a path")
    return Path(folder)


class ExportedKernel(Runner):
    """Is called as a compiled kernel is, on just the shapes that it was exported for, which may be open."""

    def __init__(self, image: bytes, record: Record, weights: list[Any], threads: int | None) -> None:
        self._image, self._record, self._weights, self._asked_threads = image, record, weights, threads
        self.precision = record.precision
        library, signature = load_library(image), record.signature
        self._lacks_weights = bool(record.parameters) and not weights
        packed = memoryview(b"") if self._lacks_weights else pack(library, signature, *weights or [None])
        super().__init__(library, signature, packed, min(resolve_threads(threads), record.useful_threads))

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if self._lacks_weights:
            raise SpecError("this layer was exported without weights; call kernel.with_weights(weight, bias) first")
        return Runner.__call__(self, *inputs, out=out)

    def with_weights(self, weight: Any, bias: Any = None) -> ExportedKernel:
        """The layer with these weights, if it was exported without any. No `bias` means zeros."""
        shapes = self._record.parameters
        if not shapes:
            raise SpecError("with_weights is for a layer that was exported without its weights")
        if bias is not None and "bias" not in shapes:
            raise SpecError("bias was given; expected none, since the layer has no bias")
        arrays: list[np.ndarray | None] = [None, None]
        for position, (name, value) in enumerate([("weight", weight), ("bias", bias)][: 1 if bias is None else 2]):
            array = arguments.real_array(name, value)
            arguments.require_shape(name, array.shape, shapes[name])
            arrays[position] = arguments.float32(array, copy=True)
        return ExportedKernel(self._image, self._record, arrays, self._asked_threads)

    def backward(self, dy: Any, indices: Any = None, *, into: Any = None, shape: Any = None) -> np.ndarray:
        """As a compiled kernel's."""
        if isinstance(self._gradient, OpenGradient):
            return self._gradient(dy, indices, into, shape, self._latest_shape())
        if shape is not None:
            arguments.require_shape("dx", arguments.shape("shape", shape), self.signature.inputs[0].shape)
        return self._gradient(dy, indices, into=into)

    @cached_property
    def _gradient(self) -> Gradient | OpenGradient:
        if self._record.backward is None:
            raise SpecError("this export has no backward pass; expected a pooling layer exported with backward=True")
        if self.signature.is_open:
            return OpenGradient(self.library, self.signature, self._record.backward, self.threads)
        return Gradient(self.library, self._record.backward, self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedKernel, (self._image, self._record, self._weights, self._asked_threads)

    def __repr__(self) -> str:
        shapes = ", ".join(str(port.shape) for port in self.signature.inputs)
        precision = Options(precision=self.precision).precision_note
        return f"<ExportedKernel {self.signature.name!r} on {shapes}, threads={self.threads}{precision}>"


def _find(folder: Path, name: str | None) -> tuple[Manifest, Record]:
    """A kernel that is asked for by name is found even if another export in the folder is damaged."""
    paths = manifest_paths(folder)
    if not paths:
        raise ModelError(f"{folder} is not an export: it has no file NAME{SUFFIX}")
    kernels: dict[str, tuple[Manifest, Record]] = {}
    failures = []
    for path in paths:
        try:
            manifest = read_manifest(path)
        except ModelError as error:
            failures.append(error)
        else:
            kernels |= {kernel: (manifest, record) for kernel, record in manifest.kernels.items()}
    if failures and not (isinstance(name, str) and name in kernels):
        raise failures[0]
    if name is None and len(kernels) == 1:
        (name,) = kernels
    return kernels[arguments.choice("name", name, kernels)]


def _checked(folder: Path, manifest: Manifest, file: str) -> bytes:
    try:
        content = (folder / file).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {folder / file}: {error.strerror}") from error
    if digest(content) != manifest.files[file]:
        raise ModelError(f"{folder / file} is damaged, or is not the file that was exported; copy or export it again")
    return content
