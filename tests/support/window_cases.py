"""Seeded convolution and pooling layers, and a way to force any algorithm and schedule on them."""

import random
from contextlib import contextmanager
from unittest import mock

import harness
import numpy as np
from named_targets import TARGETS

from layergen import ops
from layergen.common.options import Options
from layergen.driver.program import Program
from layergen.graph import Builder
from layergen.ops import Axis, Window, X, Y, call
from layergen.planning import chains, choice

CHANNELS = [1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 33, 48, 70]


@contextmanager
def preferring(algorithm, seed=0, *, chained=False, **traits):
    """The planner takes a random schedule of this algorithm wherever one fits, and with `chained` joins all it can.

    Among them, it takes one with as many as it can of the attributes in `traits`.
    """

    def cost(schedule):
        rival = hasattr(schedule.op, "window") and schedule.algorithm != algorithm
        unlike = sum(getattr(schedule, name, value) != value for name, value in traits.items())
        return random.Random(f"{seed} {schedule}").random() + 100 * rival + 10 * unlike

    with (
        mock.patch.object(choice, "cost", cost),
        mock.patch.multiple(
            chains,
            SMALLEST_BANDED=0 if chained else float("inf"),
            TURN_SHARES=(0.0005, 0.02)[seed % 2 :][:1],
            _chain_cost=lambda stage, chooser: -1e9 * len(stage.bands),
        ),
    ):
        yield


def random_axis(rng, kernels=(1, 2, 3, 3, 3, 4, 5, 7), strides=(1, 1, 1, 2, 2, 3), dilations=(1, 1, 1, 2, 3)):
    kernel = rng.choice(kernels)
    before, after = (rng.choice([0, kernel // 2, kernel // 2, rng.randint(0, kernel + 1)]) for _ in range(2))
    return Axis(kernel, rng.choice(strides), rng.choice(dilations), before, after)


def random_window(rng, **choices):
    y = random_axis(rng, **choices)
    return Window(y, y if rng.random() < 0.5 else random_axis(rng, **choices))


def add_image(builder, rng, channels, window, most=24):
    sizes = [
        max(1, axis.extent - axis.before - axis.after) + rng.choice([0, 1, rng.randint(2, most), most])
        for axis in window
    ]
    wide = 1 + 2 * (rng.random() < 0.2)
    shape = (rng.choice([1, 1, 2, 3]), channels + 3, sizes[0], sizes[1] * wide)
    if rng.random() < 0.2:  # a slice, whose pixels lie further apart than their channels need
        return builder.slice(builder.input(f"x{len(builder.inputs)}", shape), {1: slice(1, 1 + channels)})
    return builder.input(f"x{len(builder.inputs)}", (shape[0], channels, *shape[2:]))


def add_conv(builder, rng, x, outputs, window, groups=1, *, plain=False):
    values = np.random.default_rng(rng.getrandbits(32))
    weight = values.standard_normal((outputs, x.shape[1] // groups, window.y.kernel, window.x.kernel))
    bias = values.standard_normal(outputs) if rng.random() < 0.8 else None
    y = builder.conv(x, weight / np.sqrt(weight[0].size), bias, window, groups)
    epilogue = "none" if plain else rng.choice(["none", "none", "relu", "residual", "slopes"])
    if epilogue == "residual":
        return builder.map(call("relu", X + Y), y, builder.input(f"x{len(builder.inputs)}", y.shape))
    if epilogue == "slopes":
        return builder.map(call("leaky_relu", X, Y), y, builder.constant(values.random((1, outputs, 1, 1))))
    return builder.map(call("relu", X), y) if epilogue == "relu" else y


def add_pool(builder, rng, x, window, kinds=("max", "darknet", "floored", "average")):
    counted = tuple((axis.before * (count := rng.random() < 0.5), axis.after * count) for axis in window)
    options = {
        "max": ops.MaxPool(window),
        "darknet": ops.MaxPool(window, skip_nan=True, floor=-ops.FLT_MAX),
        "floored": ops.MaxPool(window, floor=0.0),
        "average": ops.AvgPool(window, counted),
    }
    return builder.apply(options[rng.choice(kinds)], x)


def add_layer(builder, rng, algorithm, *, plain=False):
    """One layer that the algorithm is likely to fit."""
    if algorithm == "separable":
        window = random_window(rng, kernels=(3, 4, 5, 9, 13), strides=(1,), dilations=(1,))
        x = add_image(builder, rng, rng.choice(CHANNELS), window)
        return add_pool(builder, rng, x, window, ("max", "darknet", "floored"))
    if algorithm == "sliding":
        window, channels = random_window(rng, kernels=(1, 2, 2, 3, 3, 3, 5, 7, 18)), rng.choice(CHANNELS)
        x = add_image(builder, rng, channels, window)
        if rng.random() < 0.6:
            return add_pool(builder, rng, x, window)
        groups = rng.choice([channels // size for size in (1, 1, 2, 4, 8) if channels % size == 0])
        return add_conv(builder, rng, x, channels, window, groups, plain=plain)
    groups, inputs, outputs = rng.choice([1, 1, 1, 2, 5]), rng.choice(CHANNELS), rng.choice(CHANNELS)
    if algorithm == "paired":
        window = random_window(rng, kernels=(1,), strides=(1, 1, 2), dilations=(1,))
        groups, inputs, outputs = 1, rng.choice([48, 49, 64, 95, 130]), rng.choice([17, 32, 48, 65, 112])
    elif algorithm == "inner":
        window, inputs, outputs = random_window(rng), rng.choice([8, 17, 64, 700]), rng.choice([1, 2, 3, 3, 5])
    elif algorithm == "columns":
        window = Window(random_axis(rng, (2, 3, 3, 5, 7), (1,), (1,)), random_axis(rng))
        inputs = inputs if outputs <= 16 else min(inputs, 16)
    else:
        window = Window() if algorithm == "direct" and rng.random() < 0.3 else random_window(rng)
        if rng.random() < 0.15:
            groups, inputs = rng.choice([3, 6, 9]), rng.choice([2, 4, 8])
            outputs = inputs
        elif rng.random() < 0.12:  # sums long enough to be cut into chunks
            groups, inputs = 1, rng.choice([160, 301]) * (9 if window.taps == 1 else 1)
    x = add_image(builder, rng, groups * inputs, window, most=24 if inputs < 100 else 8)
    return add_conv(builder, rng, x, groups * outputs, window, groups, plain=plain)


def random_layers(algorithm, seed, count, *, plain=False):
    """A graph of that many independent layers."""
    builder, rng = Builder(), random.Random(f"{algorithm} {seed}")
    return builder.finish({f"case {i}": add_layer(builder, rng, algorithm, plain=plain) for i in range(count)})


def random_stack(seed, depth=4):
    """Layers one after another on a tall image, for chains."""
    builder, rng = Builder(), random.Random(seed)
    x = builder.input("x", (rng.choice([1, 2]), rng.choice([3, 16, 48]), rng.randint(40, 70), rng.randint(9, 30)))
    for _ in range(depth):
        kernel, kind = rng.choice([1, 2, 3, 3, 5]), rng.choice(["conv", "conv", "depthwise", "pool"])
        window = Window(*(Axis(kernel, rng.choice([1, 1, 2])).same(size) for size in x.shape[2:]))
        if kind == "pool":
            x = add_pool(builder, rng, x, window)
        else:
            channels = x.shape[1] if kind == "depthwise" else rng.choice([4, 16, 24, 48])
            x = add_conv(builder, rng, x, channels, window, channels if kind == "depthwise" else 1)
    return builder.finish({"y": x})


def patchy_inputs(inputs, seed=0):
    """With a region of zeros, a dim one, a tiny one and a few spikes in each image."""
    rng = np.random.default_rng(seed)
    for array in inputs:
        for image in array:
            for factor in (0, 10 ** rng.uniform(-6, -1), 1e-33):
                top, left = (rng.integers(size) for size in image.shape[1:])
                channels = slice(rng.integers(len(image)) * (rng.random() < 0.3), None)
                image[channels, top : top + rng.integers(4, 12), left : left + rng.integers(4, 12)] *= factor
            image[:, rng.integers(image.shape[1]), rng.integers(image.shape[2])] = 10 ** rng.uniform(1, 6)
    return inputs


def spoiled_inputs(inputs, seed=0):
    """With a NaN and both infinities somewhere in each."""
    rng = np.random.default_rng(seed)
    for array in inputs:
        array.flat[rng.integers(array.size, size=3)] = np.nan, np.inf, -np.inf
    return inputs


def planned(graph, algorithm, target, layout, seed=0, chained=False):
    with preferring(algorithm, seed, chained=chained):
        program = Program.of(graph, [TARGETS[target]], 3, Options(layout=layout))
        assert program.source
    return program


def run_and_compare(program, graph, *trials, **options):
    with harness.built(program, threads=(1, 2, 3), **options) as run:
        for inputs in trials:
            one, *more = run(inputs).values()
            harness.assert_accurate(graph, inputs, one, precision=program.options.precision)
            for other in more:
                np.testing.assert_equal(other, one)


def seed_of(target, layout):
    return 2 * list(TARGETS).index(target) + (layout == "NHWC")


def check_random_layers(algorithm, layout, target):
    seed = seed_of(target, layout)
    graph = random_layers(algorithm, seed, 3)
    program = planned(graph, algorithm, target, layout, seed)
    assert algorithm in {step.schedule.algorithm for step in program.plan.steps}
    inputs = harness.random_inputs(graph, seed)
    run_and_compare(program, graph, inputs, patchy_inputs(harness.random_inputs(graph, seed), seed))


def check_spoiled_layers(algorithm, target):
    graph = random_layers(algorithm, 100, 3, plain=True)
    inputs = spoiled_inputs(harness.random_inputs(graph))
    run_and_compare(planned(graph, algorithm, target, "NHWC"), graph, inputs, sanitize=True)
