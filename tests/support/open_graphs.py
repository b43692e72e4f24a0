"""Compares a source's open graph, settled at a size, with the graph that it gives for that size."""

from itertools import chain

import numpy as np

import layergen as lg
from layergen.common.sizes import TiedError, axes_of, settled
from layergen.graph.opening import opened
from layergen.passes import optimize


def open_graph(source, typical, axes=(0, 2, 3)):
    """Those of the axes that each input has are open."""
    typical = dict.fromkeys(source.declared_shapes(), typical) if isinstance(typical, tuple) else typical
    patterns = {n: tuple(None if a in axes else size for a, size in enumerate(shape)) for n, shape in typical.items()}
    return source.graph(opened(source, patterns, typical))


def random_sizes(graph, count, seed=0):
    """Small, near the typical size, and multiples of that. Axes that are typically equal often are."""
    random = np.random.default_rng(seed)
    axes = sorted(axes_of(*chain(*(x.shape for x in graph.inputs.values()))), key=str)
    for trial in range(count):
        choices = {t: [1, 2, 3, t - 1 or 1, t, t + 1, t + 2, 2 * t, 2 * t + 1] for t in {a.typical for a in axes}}
        shared = {t: random.choice(sizes) for t, sizes in choices.items()}
        yield {a.name: int(shared[a.typical] if trial % 2 else random.choice(choices[a.typical])) for a in axes}


def attempt(build, *arguments):
    try:
        return build(*arguments)
    except (lg.SpecError, lg.ModelError) as error:
        return error


def assert_same_as_fixed(source, graph, sizes):
    """Each size is refused by both, or gives the same results in both. Returns how many were not refused."""
    optimized, taken = optimize(graph), 0
    for axes in sizes:
        shapes = {name: settled(x.shape, axes) for name, x in graph.inputs.items()}
        fixed, found = attempt(source.graph, shapes), attempt(optimized.settled, axes)
        refusals = [each for each in (fixed, found) if isinstance(each, Exception)]
        assert len(refusals) != 1, (
            f"at {axes} only the {'fixed' if refusals[0] is fixed else 'open'} one says {refusals}"
        )
        if not refusals:
            random = np.random.default_rng(0)
            inputs = [
                random.integers(0, 2, x.shape) if x.dtype.whole else random.standard_normal(x.shape, np.float32)
                for x in fixed.inputs.values()
            ]
            for result, wanted in zip(found.evaluate(inputs), fixed.evaluate(inputs), strict=True):
                assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), axes
                largest = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
                np.testing.assert_allclose(result.astype(float), wanted, rtol=0, atol=1e-5 * largest, err_msg=str(axes))
            taken += 1
    return taken


def sizes_taken(source, typical, axes=(0, 2, 3), count=6):
    """Compares that many random sizes. None is taken by a source that is tied to one."""
    try:
        graph = open_graph(source, typical, axes)
    except TiedError:
        return 0
    return assert_same_as_fixed(source, graph, random_sizes(graph, count))
