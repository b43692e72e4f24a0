"""Checks on the plain values and arrays that users pass. Each returns the value in its normal form."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.limits import FLT_MAX, MAX_ELEMENTS
from layergen.common.shapes import Shape
from layergen.errors import SpecError


def refusal(name: str, value: object, expected: str) -> SpecError:
    """The error for a bad argument: its name, what it was and what was expected."""
    try:
        shown = reprlib.repr(value)
    except ValueError:  # Python will not print an integer of thousands of digits
        shown = "a huge number"
    return SpecError(f"{name} is {shown}; expected {expected}")


def integer(name: str, value: Any, least: int = 1, most: int = MAX_ELEMENTS) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise refusal(name, value, f"an integer from {least} to {most}")
    return int(value)


def number(name: str, value: Any, least: float = -FLT_MAX) -> float:
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, bool) or not isinstance(plain, Real) or not least <= value <= FLT_MAX:
        raise refusal(name, value, "a finite number" + (f", at least {least:g}" if least > -FLT_MAX else ""))
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise refusal(name, value, "True or False")
    return bool(value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise refusal(name, value, f"one of {', '.join(map(repr, allowed))}")
    return str(value)


def shape(name: str, sizes: Any, *, may_be_open: bool = False) -> tuple[Any, ...]:
    """None stands for an open size."""
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) and sizes.ndim == 1 else sizes
    if not isinstance(sizes, tuple | list):
        raise refusal(name, sizes, "a tuple of sizes, batch first")
    return tuple(
        None if size is None and may_be_open else integer(f"{name}[{axis}]", size) for axis, size in enumerate(sizes)
    )


def real_array(name: str, value: Any) -> np.ndarray:
    """Any real-valued array-like as an array, sharing its memory where it can."""
    try:
        if hasattr(value, "resolve_neg"):  # a PyTorch tensor, which may carry a gradient or a type that NumPy lacks
            value = value.detach().resolve_neg()
            value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
            value = value.numpy()
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SpecError(f"{name} cannot be read as an array: {error}") from None
    if not np.can_cast(array.dtype, np.longdouble):
        raise SpecError(f"{name} is a {type(value).__name__} of {array.dtype}; expected an array of real numbers")
    return array


def real_arrays(names: Sequence[str], given: Sequence[Any]) -> dict[str, np.ndarray]:
    """A call's inputs by name, from one for each name in order, or from a single dict."""
    if len(given) == 1 and isinstance(named := given[0], Mapping):
        if set(named) != set(names):
            raise SpecError(f"the inputs given are {reprlib.repr(list(named))}; expected {', '.join(map(repr, names))}")
        given = [named[name] for name in names]
    if len(given) != len(names):
        raise SpecError(f"{len(given)} inputs were given; expected {len(names)}: {', '.join(names)}")
    return {name: real_array(name, value) for name, value in zip(names, given)}


def require_shape(name: str, shape: Shape, expected: Shape) -> None:
    if shape != expected:
        raise SpecError(f"the shape of {name} is {shape}; expected {expected}")


def typed(name: str, array: np.ndarray, dtype: DType) -> np.ndarray:
    """As C wants it. Floats are rounded, but a value that an integer or boolean type cannot hold is refused."""
    if dtype == DType.FLOAT32:
        return float32(array)
    with np.errstate(all="ignore"):
        result = np.require(array, dtype.value, ["C", "A", "E"])
        if dtype.whole and not np.can_cast(array.dtype, result.dtype) and (changed := result != array).any():
            low, high = (0, 1) if dtype == DType.BOOL else (np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
            raise SpecError(
                f"{name} holds {array[changed][0]}, as {array.dtype}; "
                f"expected {dtype}, or whole numbers from {low} to {high}"
            )
    return result


def float32(array: np.ndarray, *, copy: bool = False) -> np.ndarray:
    """As C wants it: float32, contiguous and aligned. Values too large for that become infinite."""
    if not copy and array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        return array.astype(np.float32, order="C")
