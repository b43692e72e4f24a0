"""Decides how a kernel's batch divides, and for which other batches it is worth compiling again.

Such a variant pays where single calls would mostly wait for their weights, Python or other threads. Each has its
own packed weights, so there are at most two. Nothing here depends on the weights' values.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import log2
from typing import NamedTuple

from layergen.common.signature import Signature
from layergen.driver.request import Request
from layergen.errors import ModelError, SpecError
from layergen.graph import Graph, batching
from layergen.graph.core import FLOPS_PER_ELEMENT
from layergen.jit.build import Jit
from layergen.ops import Shape

# A first guess, which needs no planning, counts a call's overhead in the FLOPs that could be done meanwhile.
FLOPS_PER_CALL = 400_000  # for each thread
FLOPS_PER_PACKED_BYTE = 5
BULK = 16  # the larger variant's work, over that overhead
VARIANT_GAIN = 1.25  # less is not worth a build

CALL_CYCLES, FILLING_CYCLES = 5000, 15_000  # in Python: for a call, and to copy a short slice in and out
SPARE_SHARE, SPARE_BYTES = 1.3, 2**23


def spare_bytes(signature: Signature) -> int:
    """The memory that a kernel may keep for other batches."""
    return int(SPARE_SHARE * (4 * signature.weight_floats + signature.held_bytes)) + SPARE_BYTES


class Division(NamedTuple):
    """The `batched` inputs and all outputs hold samples in turn, each computed apart. The kernel takes `own` of them.

    A sample is an image, or a file's whole batch if that mixes its images.
    """

    batched: tuple[str, ...]
    own: int

    def scaled(self, shape: Shape, samples: int) -> Shape:
        return shape[0] // self.own * samples, *shape[1:]

    def of(self, request: Request, samples: int, algorithm: str | None = None) -> Request:
        """The kernel's request, for another number of samples."""
        shapes = request.shapes | {name: self.scaled(request.shapes[name], samples) for name in self.batched}
        options = replace(request.options, algorithm=algorithm or request.options.algorithm)
        return Request(request.source, shapes, options)


class Variant(NamedTuple):
    """A build, the kernel's own too: the samples that a call takes, its estimated cycles, and any forced algorithm."""

    size: int
    cycles: float
    algorithm: str | None = None


def cheapest(variants: Sequence[Variant], samples: int) -> list[tuple[Variant, int]]:
    """Slices, with their samples. The variants ascend, and only the last slice may be too short for its variant."""
    *lower, variant = variants
    rest = samples % variant.size
    endings = [[(variant, rest)], *([cheapest(lower, rest)] if lower else [])] if rest else [[]]
    return [(variant, samples - rest)] * (samples > rest) + min(endings, key=_cycles)


def _cycles(slices: Sequence[tuple[Variant, int]]) -> float:
    return sum(
        samples // variant.size * (variant.cycles + CALL_CYCLES) or variant.cycles + CALL_CYCLES + FILLING_CYCLES
        for variant, samples in slices
    )


class Variants:
    """For the kernel that was built from `graph`, once optimised, for inputs of these `shapes`."""

    def __init__(self, jit: Jit, shapes: dict[str, Shape], graph: Graph, signature: Signature) -> None:
        self.signature = signature
        self._jit, self._shapes = jit, shapes
        weights = sum(tensor.size for tensor in graph.constants())
        work = 0 if signature.is_open else graph.work  # an open kernel has no variants
        self._work = max(1, work - FLOPS_PER_ELEMENT * weights)  # weights are read once a call
        waits = 1 + len(graph.nodes) // 2 * (jit.threads > 1)
        self._overhead = FLOPS_PER_CALL * jit.threads * waits + FLOPS_PER_PACKED_BYTE * signature.packed_bytes
        self._holds: dict[tuple[Division, int], bool] = {}
        self._chosen: dict[Division, list[Variant]] = {}

    def divide(self, asked: Request) -> tuple[Division, int] | None:
        """How a request for another batch divides, and into how many samples, if it provably does."""
        request = replace(asked, shapes=self._shapes)
        batched = tuple(name for name, shape in self._shapes.items() if asked.shapes[name] != shape)
        sizes = [(self._shapes[name][0], asked.shapes[name][0], name) for name in batched]
        old, new, smallest = min(sizes)
        for own in old, max(1, old // (_fixed_batch(request, smallest) or 1)):
            samples = own * new // old
            if samples and all(had % own == 0 and had // own * samples == has for had, has, _ in sizes):
                division = Division(batched, own)
                if self._divides(request, division, own) and self._divides(request, division, samples):
                    return division, samples
        return None

    def chosen(self, request: Request, division: Division) -> list[Variant]:
        if request.is_open:  # what would pay depends on the size
            return [Variant(division.own, 0)]
        if division not in self._chosen:
            self._chosen[division] = self._choose(request, division)
        return self._chosen[division]

    def _choose(self, request: Request, division: Division) -> list[Variant]:
        own, spare = division.own, spare_bytes(self.signature)
        balance = self._overhead / self._work * own  # the samples whose work equals the overhead
        large = 2 ** max(0, round(log2(BULK * balance)))
        while large > own and large * self.signature.arena_bytes > own * spare // 4:
            large //= 2
        if balance + 1 < VARIANT_GAIN * (balance / large + 1):
            large = 1
        if own == large == 1:
            return [Variant(own, 0)]
        variants = [Variant(own, self._jit.estimate(request)[0])]
        for size in dict.fromkeys([large, 2 ** (int(log2(large)) // 2)]):
            # Short of memory, a smaller batch may do with smaller Winograd tiles, and so with fewer packed weights.
            for samples, algorithm in (size, None), (size // 2, None), (size, request.options.algorithm or "direct"):
                if (
                    not samples
                    or any(samples == variant.size for variant in variants)
                    or not self._divides(request, division, samples)
                ):
                    break
                cycles, held = self._jit.estimate(division.of(request, samples, algorithm))
                if held <= spare:
                    new = Variant(samples, cycles, algorithm)
                    if _cycles(cheapest(variants, samples)) >= VARIANT_GAIN * _cycles([(new, samples)]):
                        variants, spare = sorted([*variants, new]), spare - held
                    break
        return variants

    def _divides(self, request: Request, division: Division, samples: int) -> bool:
        """Whether the graph for so many samples computes each as the graph for one does."""
        # Where the file fixes the batch, any other that is not refused means just that.
        by_definition = any(_fixed_batch(request, name) for name in division.batched) and all(
            name in division.batched or not shape or _fixed_batch(request, name) for name, shape in self._shapes.items()
        )
        key = division, 2 * division.own if by_definition else samples
        if key not in self._holds:
            self._holds[key] = key[1] == 1 or _like_one(request, *key, by_definition)
        return self._holds[key]


def _fixed_batch(request: Request, name: str) -> int | None:
    return (request.source.fixed_shapes().get(name) or (None,))[0]


def _like_one(request: Request, division: Division, samples: int, by_definition: bool) -> bool:
    try:
        one, many = (division.of(request, count).graph() for count in (1, samples))
        if by_definition:
            return True
        images = {many.inputs[name].shape[0] for name in division.batched}
        apart = batching.rebatched(many, division.batched, 1) if images == {samples} else None
    except (ModelError, SpecError):
        return False
    return apart is not None and batching.same(apart, one)
