"""An output depends on its own window and its own image, by default, on data that defeats fast algorithms."""

from dataclasses import replace
from unittest import mock

import harness
import numpy as np
import pytest
from harness import every_layout
from matplotlib.cbook import get_sample_data
from PIL import Image
from window_cases import patchy_inputs, preferring, random_layers

import layergen as lg
from layergen.common.options import Options
from layergen.driver.program import Program
from layergen.kernels.convolution import winograd

# Planned by default as full and strided Winograd, sliding, Winograd down the columns, and paired or direct products.
LAYERS = {
    "3x3": (lg.Conv2d(32, 32, 3, padding=1), 36),
    "5x5": (lg.Conv2d(24, 32, 5), 28),
    "stem": (lg.Conv2d(3, 64, 7, 2, 3), 72),
    "grouped": (lg.Conv2d(32, 32, 3, groups=8), 30),
    "head": (lg.Conv2d(3, 1, 5, padding=2), 50),
    "1x1": (lg.Conv2d(128, 96, 1), 14),
    "depthwise": (lg.Conv2d(16, 16, 7, padding=3, groups=16), 20),
}


def filters(shape, rng):
    dense = rng.standard_normal(shape)
    shifting, differing = np.zeros((2, shape[0], dense[0].size))
    for row in range(shape[0]):
        first, second = rng.choice(min(dense[0].size, max(2, dense[0, 0].size)), 2, replace=False)
        shifting[row, first], differing[row, first], differing[row, second] = 1, 1, -1
    yield from (dense, dense * 1e-35, np.full(shape, 0.01), shifting.reshape(shape), differing.reshape(shape))


def images(shape, rng):

    noise, (rows, columns) = rng.standard_normal(shape), np.indices(shape[2:])
    photo = np.asarray(Image.open(get_sample_data("grace_hopper.jpg")).resize(shape[2:]), float).transpose(2, 0, 1)
    yield np.resize(photo, shape)
    yield patchy_inputs([noise.copy()])[0]
    yield noise * 20 + 30000
    yield noise * 1e-34
    yield noise * 1e-6
    yield noise / 100 + 1000 * (-1) ** (rows + columns)
    yield np.broadcast_to(rows // 7 % 2 * (columns // 5 % 2), shape)
    for brightness in (30, 6e4):
        yield np.where(rows == 0, brightness, rng.random(shape))
        yield np.where((rows % 11 == 3) & (columns % 13 == 5), brightness, rng.random(shape))


@pytest.mark.parametrize("name", LAYERS)
def test_default_kernels_keep_every_bound(name):
    (layer, side), rng = LAYERS[name], np.random.default_rng(0)
    shape = (1, layer.in_channels, side, side)
    kernel = lg.compile(layer, shape)
    for index, weight in enumerate(filters(layer.parameter_shapes()["weight"], rng)):
        weighted = kernel.with_weights(weight, rng.standard_normal(len(weight)) * (index % 2 == 0))
        for x in images(shape, rng):
            weighted.check(x)


@every_layout
@pytest.mark.parametrize("name", LAYERS)
def test_a_window_of_zeros_gives_just_the_bias(name, layout):
    (layer, side), rng = LAYERS[name], np.random.default_rng(0)
    x = rng.standard_normal((1, layer.in_channels, side, side)) * 1000
    x[..., 3 : side // 2 + 3, 2 : side // 2 + 4] = 0
    x = x.transpose(0, 2, 3, 1) if layout == "NHWC" else x
    weight = rng.standard_normal(layer.parameter_shapes()["weight"])
    bias = rng.standard_normal(len(weight), np.float32) * (np.arange(len(weight)) % 2)
    y = lg.compile(layer, x.shape, weight=weight, bias=bias, layout=layout)(x)
    empty = lg.reference(layer, x, weight, layout=layout) == 0
    assert empty.any()
    np.testing.assert_array_equal(y[empty], lg.reference(layer, x, weight, bias, layout)[empty])


def test_an_image_has_the_same_bits_whatever_its_neighbours_hold():
    graph = random_layers("paired", 0, 3, plain=True)
    with preferring("paired"):
        program = Program.of(graph, [harness.TARGETS["avx512"]], 1, Options(layout="NHWC"))
        assert "paired" in {step.schedule.algorithm for step in program.plan.steps}
    inputs = harness.random_inputs(graph)
    assert any(len(x) > 1 for x in inputs)
    with harness.built(program, threads=(1,)) as run:
        before = run(inputs)[1]
        for factor in (0, 1e6):
            after = run([np.concatenate([x[:-1] * factor, x[-1:]]) for x in inputs])[1]
            for name, y in before.items():
                np.testing.assert_array_equal(after[name][-1], y[-1])


@harness.every_target
def test_weights_transformed_while_running(target):
    honest = winograd.Winograd._schedules
    graph = random_layers("winograd", 7 + list(harness.TARGETS).index(target), 4)
    with (
        preferring("winograd"),
        mock.patch.object(winograd.Winograd, "_schedules", lambda self: honest(replace(self, slab=16))),
    ):
        harness.check(graph, patchy_inputs(harness.random_inputs(graph)), target=target, layout="NHWC")


def test_a_large_network_keeps_its_deep_weights_plain():
    deep = lg.Sequential([lg.Conv2d(512, 512, 3, padding=1)] * 20)
    plan = lg.generate(deep, (1, 512, 19, 19), target="avx512@zen5", threads=1).plan
    assert plan.packed_bytes < 1.1 * 20 * 4 * 512 * 512 * 9


def test_taps_in_the_padding_are_not_computed():
    plan = lg.generate(
        lg.Conv2d(960, 256, 3, padding=36, dilation=36), (1, 32, 32, 960), layout="NHWC", target="avx512@zen5"
    ).plan
    assert [step.schedule.algorithm for step in plan.steps] == ["tapwise"]
