"""Borrowing an array's memory by DLPack."""

import ctypes
from math import prod
from typing import Any, NamedTuple

from layergen.common.shapes import Shape
from layergen.errors import SpecError

CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
NO_SYNCHRONISATION = -1  # as the stream: kernels run on the one that the array's own library is using
MAJOR_VERSION = 1
READ_ONLY = 1
KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}

# With prototypes of their own, since others set those of `ctypes.pythonapi` as they please.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


class Borrowed(NamedTuple):
    """The capsule is never marked as used, so it keeps the memory alive, and releases it when it dies itself."""

    capsule: object
    address: int
    on_gpu: bool
    shape: Shape
    dtype: str
    contiguous: bool
    writable: bool


def borrow(name: str, array: Any) -> Borrowed:
    try:
        try:
            capsule = array.__dlpack__(stream=NO_SYNCHRONISATION, max_version=(MAJOR_VERSION, 0))
        except TypeError:  # the protocol's way to meet a library from before DLPack 1
            capsule = array.__dlpack__(stream=NO_SYNCHRONISATION)
    except (BufferError, RuntimeError) as error:
        raise SpecError(f"{name} cannot be shared by DLPack: {error}") from None
    if _is_named(capsule, b"dltensor_versioned"):
        managed = DLManagedTensorVersioned.from_address(_content(capsule, b"dltensor_versioned"))
        if managed.major != MAJOR_VERSION:
            raise SpecError(f"{name} uses DLPack {managed.major}; expected version {MAJOR_VERSION}")
        tensor, writable = managed.tensor, not managed.flags & READ_ONLY
    else:
        tensor, writable = DLTensor.from_address(_content(capsule, b"dltensor")), True
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    contiguous = not tensor.strides or all(
        size == 1 or tensor.strides[axis] == prod(shape[axis + 1 :]) for axis, size in enumerate(shape)
    )
    dtype = f"{KINDS.get(tensor.code, 'other')}{tensor.bits}{f'x{tensor.lanes}' if tensor.lanes > 1 else ''}"
    address = (tensor.data or 0) + tensor.byte_offset
    return Borrowed(capsule, address, tensor.device_type in CUDA_DEVICES, shape, dtype, contiguous, writable)
