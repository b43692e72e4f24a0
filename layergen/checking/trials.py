"""The inputs that `check` tries when it is given none. Normal random data alone would hide faults."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from math import ceil, prod

import numpy as np

from layergen.common.sizes import Condition, OpenAxis, axes_of, is_open
from layergen.driver.request import Request

SPIKE, OFFSET, TINY = 6e4, 3e4, 1e-33
SHARES = (0.35, 0.55), (0.03, 0.02), (1.1, 0.3)  # of the typical sizes; open axes take them in turn
FEW = 4  # a typical size up to this is a batch, and is tried larger
MOST_STRIDE = 256  # of a whole network, whose sizes may have to be multiples of it


def trial_sizes(request: Request) -> list[dict[str, int]]:
    """Values of the open axes: the typical ones, then a few others that the network takes: uneven, tiny and long."""
    if not request.is_open:
        return [{}]
    graph = request.graph()
    sizes = {size for node in graph.nodes for tensor in node.outputs for size in tensor.shape if is_open(size)}
    conditions = [*graph.conditions, *(Condition("a size", size, ">=", 1) for size in sizes)]
    axes = list(dict.fromkeys(axis for shape in request.shapes.values() for size in shape for axis in axes_of(size)))
    found = [{axis.name: axis.typical for axis in axes}]
    for shares in SHARES:
        wanted = [
            axis.typical + (shares == SHARES[0]) if axis.typical <= FEW else axis.typical * share
            for axis, share in zip(axes, cycle(shares))
        ]
        fitting = (near for near in _near(axes, wanted) if all(each.holds(near) for each in conditions))
        found += [near for near in islice(fitting, 1) if near not in found]
    return found


def _near(axes: Sequence[OpenAxis], wanted: Sequence[float]) -> Iterator[dict[str, int]]:
    """Ever further from what is wanted: each is a whole number of ever longer strides from the typical size."""
    for stride in range(1, MOST_STRIDE + 1):
        near = {}
        for axis, size in zip(axes, wanted):
            own = 1 if axis.typical <= FEW else stride
            near[axis.name] = axis.typical + own * ceil((size - axis.typical) / own)
        yield near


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
