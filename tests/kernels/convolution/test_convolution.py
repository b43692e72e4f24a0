"""Every convolution algorithm, with schedules picked at random, on fenced and poisoned buffers."""

import random

import harness
import numpy as np
import pytest
from harness import every_layout, every_target
from named_targets import NATIVE
from window_cases import (
    add_conv,
    check_random_layers,
    check_spoiled_layers,
    patchy_inputs,
    planned,
    random_stack,
    run_and_compare,
    seed_of,
)

from layergen.graph import Builder
from layergen.ops import Axis, Window

ALGORITHMS = ["direct", "winograd", "columns", "tapwise", "inner"]


@every_target
@every_layout
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_layers(algorithm, layout, target):
    check_random_layers(algorithm, layout, target)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "paired"])
def test_nan_and_infinity_stay_where_they_belong_under_the_sanitizers(algorithm):
    check_spoiled_layers(algorithm, "avx512" if algorithm == "paired" else NATIVE)


@every_target
@every_layout
def test_chains(layout, target):
    seed = seed_of(target, layout)
    graph = random_stack(seed)
    program = planned(graph, ["winograd", "direct"][seed % 2], target, layout, seed, chained=True)
    assert any(stage.bands for stage in program.plan.stages)
    run_and_compare(program, graph, patchy_inputs(harness.random_inputs(graph, seed), seed))


def test_a_strided_tile_in_a_chain_ignores_the_row_past_its_band():
    builder, rng, axis = Builder(), random.Random(0), Axis(3, 2, before=1, after=1)
    x = add_conv(builder, rng, builder.input("x", (1, 16, 60, 20)), 16, Window(), plain=True)
    graph = builder.finish({"y": add_conv(builder, rng, x, 16, Window(axis, axis), plain=True)})
    program = planned(graph, "winograd", NATIVE, "NHWC", chained=True)
    assert program.plan.stages[0].bands
    run_and_compare(program, graph, harness.random_inputs(graph))


def awkward_data(shape, weight_shape):
    """Pairs of an input and weights whose scales defeat a careless fast algorithm."""
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal(shape), rng.standard_normal(weight_shape)
    scales = 10 ** rng.uniform(-3, 3, (shape[1], 1, 1))
    picking = np.zeros(weight_shape)
    picking[np.arange(len(weight)), np.arange(len(weight)) % shape[1]] = 1
    two_loud = np.ones((shape[1], 1, 1))
    two_loud[[0, shape[1] // 2]] = 1000
    yield x, weight
    yield rng.uniform(0, 255, shape), weight - weight.mean(axis=(1, 2, 3), keepdims=True)
    yield x * scales, weight
    yield x * scales, weight / scales
    yield x * scales, picking
    yield x * two_loud, weight * (two_loud == 1) + weight * 0.03
    yield np.abs(x) * 1e12, np.abs(weight) * 1e-15
    yield x * 1e-22, weight * 1e20
    yield np.full(shape, 0.1), np.full(weight_shape, 0.1)
    yield x * 10 ** rng.uniform(-4, 4, shape[2:]), weight * 10 ** rng.uniform(-4, 4, (len(weight), 1, 1, 1))


@pytest.mark.parametrize(
    ("algorithm", "channels", "kernel"),
    [
        ("winograd", 192, 3),
        ("winograd", 24, 5),
        ("columns", 3, 3),
        ("paired", 64, 1),
        ("paired", 1536, 1),
        ("direct", 9000, 1),
    ],
)
def test_accuracy_on_badly_scaled_data(algorithm, channels, kernel):
    builder, axis = Builder(), Axis(kernel, before=kernel // 2, after=kernel // 2)
    shape = (1, channels, 14, 14)
    inputs, weights = zip(*awkward_data(shape, (48, channels, kernel, kernel)))
    results = {
        f"case {i}": builder.conv(builder.input(f"x{i}", shape), weight, None, Window(axis, axis))
        for i, weight in enumerate(weights)
    }
    graph = builder.finish(results)
    target = "avx512" if algorithm == "paired" else NATIVE
    program = planned(graph, algorithm, target, "NHWC")
    assert {step.schedule.algorithm for step in program.plan.steps} >= {algorithm}
    run_and_compare(program, graph, list(inputs))
