"""For each algorithm but convolution's and resampling's, seeded layers that it takes at any three sizes."""

import random
from contextlib import contextmanager
from unittest import mock

import numpy as np
from window_cases import add_conv, add_pool, random_window

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.sizes import lesser
from layergen.graph import Builder, composites
from layergen.ops import X, Y, Z, call, cells
from layergen.ops.scatter import Scatter
from layergen.ops.spread import Spread
from layergen.planning import choice


class Case(Builder):
    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)

    def tensor(self, *shape, dtype=DType.FLOAT32):
        return self.input(f"x{len(self.inputs)}", shape, dtype)

    def any(self, *choices):
        return self.rng.choice(choices)

    def image(self, n, h, w):
        return self.tensor(n, self.any(1, 3, 8, 16, 19, 40), h, w)

    def window(self, x, **choices):
        """One that fits an image of any size."""
        window = random_window(self.rng, **choices)
        if self.rng.random() < 0.4:
            return window.same(x.shape, lower=self.any(False, True))
        return window.with_margins((axis.before, max(axis.after, axis.extent - 1 - axis.before)) for axis in window)


def formula(case, n, h, w, channels):
    by = case.any((n, channels, 1, 1), (1, 1, h, w), (1, 1, 1, w), (1, channels, h, 1))
    return case.map(X * Y, case.tensor(n, channels, h, w, dtype=case.any(DType.FLOAT32, DType.UINT8)), case.tensor(*by))


def short_pixels(case, n, h, w):
    return case.map(X - Y, case.tensor(n, h * w, 2), case.tensor(*case.any((n, 1, 2), (1, h * w, 1))))


def integers(case, n, h, w):
    x, y = case.tensor(n, h, w, dtype=DType.INT64), case.tensor(n, 1, w, dtype=DType.INT32)
    return case.map(call("max", X, Y), x, y, dtype=DType.INT64)


def transposition(case, *shape):
    x = case.tensor(*case.any(shape, (shape[0], shape[2], shape[1])), dtype=case.any(DType.FLOAT32, DType.UINT8))
    return case.transpose(x, (0, 2, 1))


def sliding(case, n, h, w):
    x = case.image(n, h, w)
    window, channels = case.window(x, kernels=(1, 2, 3, 3, 3, 5, 18)), x.shape[1]
    if case.any(False, True):
        return add_pool(case, case.rng, x, window)
    groups = case.any(*(channels // size for size in (1, 1, 2, 4) if channels % size == 0))
    return add_conv(case, case.rng, x, channels, window, groups)


def separable(case, n, h, w):
    x = case.image(n, h, w)
    window = random_window(case.rng, kernels=(3, 5, 9), strides=(1,), dilations=(1,)).same(x.shape, lower=False)
    return add_pool(case, case.rng, x, window, ("max", "darknet", "floored"))


def indexed(case, n, h, w, *, meeting=False):
    x = case.image(n, h, w)
    window = random_window(case.rng, dilations=(1,)).same(x.shape, lower=False) if meeting else case.window(x)
    darknet = case.any({}, {"skip_nan": True, "floor": -ops.FLT_MAX})
    return case.add(ops.MaxPool(window, indices=True, **darknet), x)


def centred(case, kernels):
    window = random_window(case.rng, kernels=kernels, strides=(1, 2), dilations=(1,))
    return window.with_margins((axis.kernel // 2, axis.kernel // 2) for axis in window)


def scattered(case, n, h, w, *, kernels=(2, 3)):
    x, window = case.image(n, h, w), centred(case, kernels)
    y, indices = case.add(ops.MaxPool(window, indices=True), x)
    return case.apply(Scatter(x.shape, window), case.tensor(*y.shape), indices)


def spread(case, n, h, w, *, wide=False):
    x = case.image(n, h, w)
    window = case.window(x, kernels=(10, 12), dilations=(1,)) if wide else centred(case, (2, 3, 4))
    weights = tuple(tuple(case.rng.random() for _ in range(axis.kernel)) for axis in window)
    return case.apply(Spread(x.shape, window, weights), case.tensor(*x.shape[:2], *window.output_size(x.shape)))


def fold(case, n, h, w):
    window = random_window(case.rng, kernels=(1, 2, 3, 4, 17), strides=(1, 2, 3, 8)).unpadded()
    crop = tuple(
        (before := case.rng.randint(-2, axis.extent), axis.extent - before - case.any(1, 2, 5)) for axis in window
    )
    channels = case.any(1, 2)
    return case.apply(ops.Fold(window, crop), case.tensor(n, channels * window.taps, h, w), case.tensor(channels))


def channel_max(case, n, h, w):
    return case.add(ops.ChannelMax(case.any(1, 2), case.any(False, True)), case.tensor(n, case.any(5, 37), h, w))


def reduction(case, n, h, w):
    kind, axes = case.any("sum", "mean", "mean", "variance", "max"), case.any((2, 3), (2, 3), (1,), (3,), (0, 2))
    return case.apply(ops.Reduce(kind, axes), case.image(n, h, w))


def normalization(case, n, h, w):
    kind, length = case.any("softmax", "layer", "rms"), case.any(h * w, h * w, 24)
    factor = 1 / X if kind == "softmax" else 1 / call("sqrt", X + 1e-5)
    return case.apply(ops.Normalize(kind, factor, X * Y * Z), case.tensor(n, w, length), case.tensor(1, 1, length))


def product(case, n, h, w, *depths):
    rows, depth, columns = case.any(h, h, 13), case.any(*depths), case.any(w, w, 70)
    y = case.apply(ops.MatMul(), case.tensor(n, rows, depth), case.tensor(n, depth, columns))
    return case.any(y, case.map(X + Y, y, case.tensor(1, 1, columns)))


def attention(case, n, h, w):
    queries, keys = case.any((h, w), (w, h), (w, w), (7, w), (w, 77))
    depth, width, masks = case.any(8, 19), case.any(5, 32), case.any([], [(1, queries, keys)], [(n, 1, keys)])
    shapes = (n, queries, depth), (n, keys, depth), (n, keys, width), *masks
    return case.apply(ops.Attention(0.25, X + Y if masks else X), *(case.tensor(*shape) for shape in shapes))


def look_up(case, n, h, w):
    positions = case.tensor(n, w, case.any(1, 19), dtype=DType.INT8)
    return case.apply(ops.Gather(1), case.tensor(n, h * w, 19), positions)


def grid_sample(case, n, h, w):
    op = ops.GridSample("linear", case.any("zeros", "border", "reflection"), case.any(False, True))
    return case.apply(op, case.image(n, h, w), case.tensor(n, w, h, 2))


def recurrent(case, n, h, _):
    rng = np.random.default_rng(0)
    weights = cells.Weights(*(rng.normal(0, 0.3, shape) for shape in [(76, 3), (76, 19), 76, 76]))
    x = case.tensor(n, h, 3)
    return composites.recurrent(case, x, cells.lstm(weights), [], backwards=case.any(False, True))[0]


CASES = {
    "runs": lambda case, *sizes: formula(case, *sizes, case.any(3, 19)),
    "integers": integers,
    "count": lambda case, _, h, w: case.apply(ops.Count(w - h, h), dtype=case.any(DType.FLOAT32, DType.INT64)),
    "short_pixels": short_pixels,
    "blocks": lambda case, n, h, w: transposition(case, n, *case.any((h, w), (h * w, 19))),
    "weave": lambda case, n, h, w: transposition(case, n, h * w, case.any(2, 3)),
    "sliding": sliding,
    "separable": separable,
    "indexed_pool": indexed,
    "indexed_strips": lambda *given: indexed(*given, meeting=True),
    "scatter": scattered,
    "gather": scattered,
    "merging": lambda *given: scattered(*given, kernels=(5, 7)),
    "fold": fold,
    "spread": spread,
    "spread_rows": lambda *given: spread(*given, wide=True),
    "channel_max_across": channel_max,
    "channel_max_along": channel_max,
    "reduce_across": reduction,
    "reduce_along": reduction,
    "normalize": normalization,
    "matmul": lambda case, n, h, w: product(case, n, h, w, 1, 20, h),
    "scaled_matmul": lambda *given: product(*given, 20, 33, 1280),
    "attention": attention,
    "scaled_attention": attention,
    "arg_max": lambda case, *sizes: case.apply(ops.TopK(case.any(1, 2, 3)), case.tensor(sizes[0], 5, *sizes[1:])),
    "heap": lambda case, n, h, w: case.apply(ops.TopK(1, lesser(h * w, 9)), case.tensor(n, h * w, 2)),
    "look_up": look_up,
    "grid_sample": grid_sample,
    "recurrent": recurrent,
}


def layers(algorithms, seed):
    """What builds a graph with one layer for each, whose nodes are labelled with its name."""

    def build(n, h, w):
        case, outputs = Case(seed), {}
        outputs["sizes"] = case.map(-X, case.tensor(n, h, w))
        for index, case.label in enumerate(algorithms):
            results = CASES[case.label](case, n, h, w)
            for part, y in enumerate(results if isinstance(results, tuple) else [results]):
                outputs[f"{case.label} {index} {part}"] = y
        return case.finish(outputs)

    return build


@contextmanager
def favouring(algorithms, seed):
    """The planner takes a random schedule of one of these wherever it can."""

    def cost(schedule):
        return random.Random(f"{seed} {schedule}").random() + 100 * (schedule.algorithm not in algorithms)

    with mock.patch.object(choice, "cost", cost):
        yield
