"""Every convolution algorithm is right at sizes around its tiles, and far from the one that it was planned for."""

import random

import harness
import numpy as np
import pytest
from named_targets import NATIVE, TARGETS
from open_harness import check_open, open_program
from window_cases import add_conv, patchy_inputs, preferring, random_window

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Builder
from layergen.ops import Axis, Window, X, call

SIZES = [
    (1, 1, 1),
    (2, 2, 3),
    (1, 5, 7),
    (3, 4, 13),
    (1, 9, 15),
    (1, 3, 16),
    (2, 7, 17),
    (1, 21, 29),
    (1, 2, 131),
    (1, 75, 2),
]
PLANAR = "direct", "columns", "scaled"
ALGORITHMS = [
    *((name, "float32") for name in ("direct", "columns", "winograd", "tapwise", "inner", "paired")),
    *((name, "16bit") for name in ("scaled", "winograd")),
    *((f"integer_{name}", "float32") for name in ("direct", "winograd", "depthwise")),
]


def layer_for(algorithm, rng, precision):
    """Channels in and out, groups, and a window that the algorithm is likely to take."""
    inputs, outputs = rng.choice([3, 8, 17, 33]), rng.choice([5, 16, 24, 70])
    match algorithm:
        case "paired":
            return 49, 40, 1, rng.choice([Window(), Window(), random_window(rng, kernels=(1,))])
        case "tapwise":
            return inputs, outputs, 1, Window(Axis(3, 1, 4, 4, 4), Axis(2, 2, 3, 3, 1))
        case "inner":
            return 17, 3, 1, random_window(rng)
        case "columns":
            return rng.choice([3, 8]), outputs, 1, random_window(rng, kernels=(3, 5), strides=(1,), dilations=(1,))
        case "winograd":
            return (
                max(8, inputs),
                outputs,
                1,
                random_window(rng, kernels=(3, 3, 5), strides=(1,) if precision == "16bit" else (1, 2), dilations=(1,)),
            )
        case "integer_winograd":
            return max(8, inputs), outputs, 1, random_window(rng, kernels=(3,), strides=(1,), dilations=(1,))
        case "integer_depthwise":
            return outputs, outputs, outputs, random_window(rng)
    return inputs, outputs, 1, Window() if rng.random() < 0.3 else random_window(rng)


def add_layer(builder, rng, algorithm, x, outputs, window, groups):
    if not algorithm.startswith("integer"):
        return add_conv(builder, rng, x, outputs, window, groups)
    shape = (outputs, x.shape[1] // groups, window.y.kernel, window.x.kernel)
    weight = np.random.default_rng(0).integers(-128, 128, shape)
    op = ops.IntegerConv(window, groups, epilogue=call("to_byte", X), zero_point=77).bounded_by(weight)
    line = (builder.constant(np.full(outputs, value)) for value in (100, 2**-9))
    return builder.apply(op, x, builder.constant(weight, DType.INT8), *line, dtype=DType.UINT8)


def layers(algorithm, precision, seed, count, depth=1):
    """Each gets the open sizes, plus what its window needs. Some work out their padding from the size."""

    def build(n, h, w):
        builder, rng, cases = Builder(), random.Random(f"{algorithm} {seed}"), {}
        for index in range(count):
            inputs, outputs, groups, window = layer_for(algorithm, rng, precision)
            sizes = [size + max(0, axis.extent - axis.before - axis.after - 1) for size, axis in zip((h, w), window)]
            dtype = DType.UINT8 if algorithm.startswith("integer") else DType.FLOAT32
            x = builder.input(f"x{len(builder.inputs)}", (n, inputs, h, w), dtype)
            for _ in range(depth):
                if sizes != [h, w] or depth > 1 or rng.random() < 0.3:
                    window = window.same(x.shape, lower=False)
                x = add_layer(builder, rng, algorithm, x, outputs, window, groups)
            cases[f"case {index}"] = x
        return builder.finish(cases)

    return build


def patchy(graph):
    inputs = harness.random_inputs(graph)
    return inputs if inputs[0].dtype == np.uint8 else patchy_inputs(inputs)


def check_algorithm(algorithm, precision, target, seed, *, count=2, chained=False, **options):
    build, layout = (
        layers(algorithm, precision, seed, count, 1 + 2 * chained),
        "NCHW" if seed % 2 and algorithm in PLANAR else "NHWC",
    )
    with preferring(algorithm, seed, chained=chained, precision=precision):
        program = open_program(build, (1, 40, 23), target=target, layout=layout, precision=precision)
        assert program.source
    check_open(build, None, SIZES, program=program, inputs=patchy, **options)
    return program.plan


@pytest.mark.parametrize("seed", range(len(TARGETS)), ids=list(TARGETS))
@pytest.mark.parametrize(("algorithm", "precision"), ALGORITHMS)
def test_sizes_around_every_tile(algorithm, precision, seed):
    target = list(TARGETS)[seed]
    if algorithm == "paired" and target != "avx512":
        pytest.skip("only AVX-512 pairs floats")
    plan = check_algorithm(algorithm, precision, target, seed + len(algorithm), count=1 + (target == NATIVE))
    assert algorithm in {step.schedule.algorithm for step in plan.steps}


@pytest.mark.parametrize(
    ("algorithm", "precision"),
    [("direct", "float32"), ("winograd", "float32"), ("scaled", "16bit"), ("integer_direct", "float32")],
)
def test_chains(algorithm, precision):
    plan = check_algorithm(algorithm, precision, NATIVE, 0, count=1, chained=True)
    assert any(stage.bands for stage in plan.stages)
