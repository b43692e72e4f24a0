"""Checks the samples that a model is calibrated on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from layergen.common import arguments
from layergen.common.shapes import Frames, Shape, in_layout, to_nchw
from layergen.errors import SpecError
from layergen.graph.model import Model

Sample = dict[str, np.ndarray]  # with a batch axis, and images in NCHW


def checked(model: Model, samples: Any, layout: str) -> Iterator[Sample]:
    """A size that the model states may be another, as in `shape=`, but then is the same in all samples."""
    if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
        raise arguments.refusal("samples", samples, "an iterable of inputs, such as a list of arrays")
    declared, dtypes, first = model.declared_shapes(), model.input_dtypes(), Sample()
    for index, given in enumerate(samples):
        sample = {}
        for name, value in _by_name(model, given, f"sample {index}").items():
            what = f"sample {index}" + f" of input {name!r}" * (len(declared) > 1)
            array, order = _finite(what, value, np.dtype(dtypes[name])), layout
            if shape := declared[name]:
                array = array[None] if array.ndim == len(shape) - 1 else array
                order = "NCHW" if isinstance(shape, Frames) else layout
            sample[name] = array.transpose(to_nchw(array.ndim, order))
            if shape and (expected := _misfit(sample[name].shape, shape, first[name].shape if first else None)):
                shown = ", ".join(str(size or "?") for size in in_layout(expected, order))
                raise SpecError(f"{what} has shape {tuple(np.shape(value))}; expected ({shown})")
        first = first or sample
        yield sample
    if not first:
        raise SpecError("samples is empty; expected at least one typical input")


def _misfit(shape: Shape, declared: tuple[int | None, ...], first: Shape | None) -> tuple[int | None, ...] | None:
    """The shape that was expected, if this is not it."""
    expected = tuple(size and seen for size, seen in zip(declared, first)) if first else declared
    held = slice(1, None) if first else slice(1, 2 if len(shape) == 4 and not isinstance(declared, Frames) else 1)
    fits = len(shape) == len(expected) and all(size in (None, own) for own, size in zip(shape[held], expected[held]))
    return None if fits else expected


def _by_name(model: Model, sample: Any, what: str) -> dict[str, Any]:
    names = model.inputs
    if isinstance(sample, Mapping):
        values = [sample[name] for name in names] if set(sample) == set(names) else []
    else:
        several = isinstance(sample, tuple) or (isinstance(sample, list) and (len(names) > 1 or _wraps_array(sample)))
        values = list(sample) if several else [sample]
    if len(values) != len(names):
        raise arguments.refusal(what, sample, f"an array for each of the inputs {', '.join(map(repr, names))}")
    return dict(zip(names, values))


def _wraps_array(sample: list[Any]) -> bool:
    """As PyTorch's DataLoader gives them."""
    return bool(sample) and bool(getattr(sample[0], "shape", ()))


def _finite(what: str, value: Any, dtype: np.dtype) -> np.ndarray:
    given = arguments.real_array(what, value)
    with np.errstate(all="ignore"):
        array = given.astype(np.float32 if dtype.kind == "f" else dtype, copy=False)
    if not (np.isfinite(given).all() and np.isfinite(array).all()):
        raise SpecError(f"{what} holds NaN or infinity; expected finite values")
    if dtype.kind != "f" and (array != given).any():
        raise SpecError(f"{what} holds values that {dtype} cannot; expected the input's own type")
    if not array.size:
        raise SpecError(f"{what} has shape {array.shape}; expected no empty axis")
    return array
