"""Calls with another batch than a kernel was compiled for.

Where images are computed apart, the batch is cut into slices for the kernel and its variants. How it is cut depends on
its size alone, so equal calls give equal bits. Any other network is compiled for just that batch.
A batch that is open does not come here.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layergen.common.shapes import CHANNELS_LAST, Frames, from_nchw
from layergen.common.signature import Port
from layergen.driver.request import Request
from layergen.errors import BuildError
from layergen.jit.build import Jit
from layergen.jit.variants import Division, Variant, Variants, cheapest, spare_bytes
from layergen.ops import Shape
from layergen.runtime.calls import Call, DirectCalls, Forward, at_once, other_size
from layergen.runtime.entry_points import require_success
from layergen.runtime.library import pointer_to
from layergen.runtime.memory import Recent

KEPT_CALLS = 1024

Shapes = Mapping[str, Shape]


class _Slice(NamedTuple):
    """Samples from each of `starts` on, in a call that takes `size`. `filling` lists them, if they are too few."""

    variant: Forward | None  # or else the kernel itself
    size: int
    starts: range
    filling: np.ndarray | None


class Batches:
    """Gives the `Call` for input shapes. `own` runs the request's; `variants` may be shared with other weights."""

    def __init__(self, request: Request, jit: Jit, own: DirectCalls, variants: Variants) -> None:
        self._request, self._jit, self._own, self._variants = request, jit, own, variants
        self._inputs = variants.signature.inputs
        self._calls: Recent[Callable[[Shapes], Call]] = Recent(KEPT_CALLS, spare_bytes(variants.signature))
        self._packed: dict[tuple[Division, int], Forward] = {}

    def __call__(self, shapes: Shapes) -> Call:
        # The same way serves every size of the axes that are open.
        asked = {name: self._with_batch(port, shapes[name]) for name, port in zip(shapes, self._inputs)}
        key = tuple(asked.values())
        return (self._calls.get(key) or self._calls.keep(key, *self._prepare(asked)))(shapes)

    def _with_batch(self, port: Port, shape: Shape) -> Shape:
        own = self._request.shapes[port.name]
        if port.takes(shape):
            return own
        if not (own and shape and shape[0] and port.takes((*port.shape[:1], *shape[1:]))):
            raise other_size(port, shape, self._image_axes(port))
        return shape[0], *own[1:]

    def _image_axes(self, port: Port) -> list[int] | None:
        frames = isinstance(self._request.source.declared_shapes()[port.name], Frames)
        order = CHANNELS_LAST if frames else from_nchw(4, self._request.options.layout)
        return [order.index(2), order.index(3)] if len(port.shape) == 4 else None

    def _prepare(self, asked: dict[str, Shape]) -> tuple[Callable[[Shapes], Call], int]:
        """What gives the call, and the bytes that it alone holds."""
        request = replace(self._request, shapes=asked)
        if not (divided := self._variants.divide(request)):
            direct = (runner := self._jit.runner(request)).direct
            return lambda shapes: direct(shapes).call, runner.signature.held_bytes
        division, samples = divided
        slices, own, compiled = self._slices(division, samples), self._own, self._request.shapes
        batched = [name in division.batched for name in asked] + [True] * len(self._variants.signature.outputs)

        def sliced(shapes: Shapes) -> Call:
            one = own({**shapes, **{name: (compiled[name][0], *shapes[name][1:]) for name in division.batched}})
            outputs = tuple(Port(p.name, division.scaled(p.shape, samples), p.dtype) for p in one.call.outputs)
            return Call(outputs, partial(_in_slices, one.forward, slices, batched, samples))

        if request.is_open:
            return sliced, 0
        call = sliced(asked)
        return lambda _: call, 0

    def _slices(self, division: Division, samples: int) -> list[_Slice]:
        variants = self._variants.chosen(self._request, division)
        with suppress(BuildError):  # variants only save time, so a compiler that has since gone is no reason to fail
            return self._cut(division, samples, variants)
        return self._cut(division, samples, [Variant(division.own, 0)])

    def _cut(self, division: Division, samples: int, variants: Sequence[Variant]) -> list[_Slice]:
        slices, start = [], 0
        for (size, _, algorithm), count in cheapest(variants, samples):
            if size != division.own and (division, size) not in self._packed:
                request = division.of(self._request, size, algorithm)
                self._packed[division, size] = self._jit.runner(request).direct(request.shapes).forward
            filling = start + np.arange(size) % count if count < size else None
            slices.append(_Slice(self._packed.get((division, size)), size, range(start, start + count, size), filling))
            start += count
        return slices


def differs_in_batch(shape: Shape, compiled: Shape) -> bool:
    return len(shape) == len(compiled) and shape != compiled and shape[1:] == compiled[1:]


def _in_slices(
    own: Forward,
    slices: Sequence[_Slice],
    batched: Sequence[bool],
    samples: int,
    inputs: list[np.ndarray],
    outputs: list[np.ndarray],
) -> None:
    places: list[tuple[Any, int]] = [
        (pointer_to(array), array.nbytes // samples * moves) for array, moves in zip(inputs + outputs, batched)
    ]
    for variant, size, starts, filling in slices:
        run = variant or own
        if filling is None:
            for start in starts:
                require_success(run(*[pointer + start * step for pointer, step in places]))
            continue
        filled = [x.reshape(samples, -1).take(filling, 0) if moves else x for x, moves in zip(inputs, batched)]
        results = [np.empty((size, y.size // samples), y.dtype) for y in outputs]
        at_once(run, filled, results)
        for y, result in zip(outputs, results):
            y.reshape(samples, -1)[starts.start :] = result[: samples - starts.start]
