"""The inputs that `check` tries when it is given none. Normal random data alone would hide faults."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

SPIKE, OFFSET, TINY = 6e4, 3e4, 1e-33


def awkward_inputs(ordinary: Sequence[np.ndarray], channel_axis: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Variations on a layer's random inputs, each with its description."""
    yield "zeros and spikes", [_patchy(array, channel_axis) for array in ordinary]
    yield "a large offset", [array + np.float32(OFFSET) for array in ordinary]
    yield "tiny values", [array * np.float32(TINY) for array in ordinary]


def with_other_images_changed(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """All but the last image become far louder or zero."""
    changed = [array.copy() for array in inputs]
    for array in changed:
        if array.shape[:1] != inputs[0].shape[:1]:
            continue
        if array.dtype != np.float32:
            array[:-1] = 0
        else:
            array[:-1:2] = np.clip(array[:-1:2], -1e30, 1e30) * -1000
            array[1:-1:2] = 0
    return changed


def _patchy(array: np.ndarray, channel_axis: int) -> np.ndarray:
    """Zeros in about the middle of each image, and a few bright pixels."""
    result, random = array.copy(), np.random.default_rng(2)
    pixels = np.moveaxis(result, channel_axis, -1) if array.ndim > 1 else result.reshape(-1, 1)
    places = pixels.shape[:-1]
    pixels[tuple(slice(size // 4, size - size // 4) for size in places)] = 0
    spikes = min(5, prod(places) // 8)
    pixels[tuple(random.integers(size, size=spikes) for size in places)] = SPIKE
    return result
