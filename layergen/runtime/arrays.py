"""Checks on the arrays that C is to write to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layergen.common import arguments
from layergen.common.shapes import Shape
from layergen.errors import SpecError

C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400  # NumPy's NPY_ARRAY_* flags
FIT_TO_READ = C_CONTIGUOUS | ALIGNED
FIT_TO_WRITE = FIT_TO_READ | WRITEABLE


def destination(name: str, array: Any, shape: Shape, dtype: str, others: Mapping[str, np.ndarray]) -> np.ndarray:
    """`array`, if it can be written in place as a result, without harm to the call's `others`."""
    if not isinstance(array, np.ndarray):
        raise SpecError(f"{name} is a {type(array).__name__}; expected a NumPy array")
    if array.dtype != dtype:
        raise SpecError(f"the dtype of {name} is {array.dtype}; expected {dtype}")
    arguments.require_shape(name, array.shape, shape)
    if not array.flags.c_contiguous:
        raise SpecError(f"{name} has strides {array.strides}; expected a C-contiguous array")
    if not array.flags.writeable:
        raise SpecError(f"{name} is read-only; expected a writable array")
    for other_name, other in others.items():
        if np.shares_memory(array, other):
            raise SpecError(f"{name} overlaps {other_name}; expected separate memory")
    return array


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, or a copy if it starts at an address where C cannot have a float."""
    return array if array.flags.aligned else array.copy()
