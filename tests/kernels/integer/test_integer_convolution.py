"""Integer convolutions and max pooling of bytes are exact, with every algorithm and on every target."""

import random
import re

import harness
import numpy as np
import pytest
from harness import every_target
from named_targets import NATIVE
from window_cases import CHANNELS, planned, random_window

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Builder
from layergen.kernels.integer.requantization import Requantization
from layergen.ops import Axis, Window, X, Y, call

CODE = call("to_byte", X)
SILU = call("to_byte", call("silu", (CODE - 120) * 0.0625) * 32 + 9)
EPILOGUES = {
    "sums": (X, DType.INT32, None),
    "floats": (call("relu", X) + Y, DType.FLOAT32, DType.FLOAT32),
    "bytes": (CODE, DType.UINT8, None),
    "table": (SILU, DType.UINT8, None),
    "residual": (call("to_byte", CODE * 0.5 + Y * 0.25), DType.UINT8, DType.UINT8),
    "table and residual": (call("to_byte", SILU * 0.5 + Y * 0.25), DType.UINT8, DType.UINT8),
}
SAME = Window(*[Axis(3, before=1, after=1)] * 2)


def add_image(builder, rng, channels, window, dtype=DType.UINT8):
    sizes = [
        max(1, axis.extent - axis.before - axis.after) + rng.choice([0, 1, rng.randint(2, 20), 20]) for axis in window
    ]
    spare = 3 * (rng.random() < 0.3)  # a slice's pixels lie further apart than their channels need
    x = builder.input(f"x{len(builder.inputs)}", (rng.choice([1, 1, 2, 3]), channels + spare, *sizes), dtype)
    return builder.slice(x, {1: slice(spare, None)})


def add_conv(builder, x, weight, window, groups=1, zero_point=0, epilogue="sums"):
    """Scales are powers of two, so that float32 rounds nothing."""
    (expr, dtype, extra), channels = EPILOGUES[epilogue], np.arange(len(weight))
    op = ops.IntegerConv(window, groups, epilogue=expr, zero_point=zero_point).bounded_by(weight)
    scale = 2.0 ** -(np.log2(weight[0].size) // 2 + 6 + channels % 3)
    line = (0 * scale, 0 * scale + 1) if dtype == DType.INT32 else (channels % 7 * 40 - 20, scale)
    inputs = [x, builder.constant(weight, DType(weight.dtype.name)), *map(builder.constant, line)]
    if extra:
        inputs.append(builder.input(f"x{len(builder.inputs)}", op.infer(*(t.shape for t in inputs)), extra))
    return builder.apply(op, *inputs, dtype=dtype)


def add_layer(builder, rng, algorithm, epilogue):
    groups, inputs, outputs = 1, rng.choice(CHANNELS), rng.choice(CHANNELS)
    window, weights, image = random_window(rng), np.int8, DType.UINT8
    if algorithm == "integer_winograd":
        window = random_window(rng, kernels=(3,), strides=(1,), dilations=(1,))
    elif algorithm == "integer_depthwise":
        groups, inputs, outputs = rng.choice([*CHANNELS, 144]), 1, 1
    else:
        window = Window() if rng.random() < 0.3 else window
        if rng.random() < 0.3:
            groups, inputs, outputs = rng.choice([2, 6]), rng.choice([1, 4, 17]), rng.choice([1, 2, 4, 20])
        weights = np.int16 if rng.random() < 0.15 else weights
    most = 128 if weights is np.int8 else 256
    shape = (groups * outputs, inputs, window.y.kernel, window.x.kernel)
    weight = np.random.default_rng(rng.getrandbits(32)).integers(-most, most, shape, weights)
    x = add_image(builder, rng, groups * inputs, window, image)
    return add_conv(builder, x, weight, window, groups, rng.choice([0, 128, 255, 77]), epilogue)


def assert_exact(graph, algorithm, target, trials, seed=0, chained=False, older=False, **options):
    """With `older`, the C acts as on a CPU that has neither dot products nor permutes of bytes."""
    program = planned(graph, algorithm, target, "NHWC", seed, chained)
    assert algorithm in {step.schedule.algorithm for step in program.plan.steps}
    if older:
        vars(program)["source"] = re.sub(
            r'has_fused_dot\(\)|__builtin_cpu_supports\("avx512vbmi"\)', r"0 * \g<0>", program.source
        )
    with harness.built(program, threads=(1, 3), **options) as run:
        for inputs in trials:
            for outputs in run(inputs).values():
                for (name, output), expected in zip(outputs.items(), graph.evaluate(inputs)):
                    np.testing.assert_array_equal(output, expected.astype(output.dtype), err_msg=name)
    return program


def quarters(graph, seed):
    """Random inputs, whose floats add exactly."""
    return [x if x.dtype != np.float32 else np.round(4 * x) / 4 for x in harness.random_inputs(graph, seed)]


@every_target
@pytest.mark.parametrize("algorithm", ["integer_direct", "integer_winograd", "integer_depthwise"])
def test_random_layers(algorithm, target, seed=0):
    builder, rng = Builder(), random.Random(f"{algorithm} {target} {seed}")
    graph = builder.finish({epilogue: add_layer(builder, rng, algorithm, epilogue) for epilogue in EPILOGUES})
    assert_exact(graph, algorithm, target, [quarters(graph, seed)], seed)


@every_target
@pytest.mark.parametrize("algorithm", ["integer_direct", "integer_winograd"])
def test_sums_are_exact_at_the_extremes(algorithm, target):
    """114 channels are the most that Winograd takes of such weights, and 256 go past what a float holds."""
    builder, signs = Builder(), np.array([1, -1, 1, -1, 1, 1])
    corner = np.outer([1, -1, 1], [1, -1, 1])
    filters = np.stack(
        [np.full((3, 3), 127), np.full((3, 3), -128), np.full((3, 3), -127), 127 * corner, -127 * corner]
    )
    cases = {}
    for channels, zero_point in (114, 0), (114, 255), (256, 0):
        x = builder.input(f"x{len(cases)}", (1, channels, 11, 11), DType.UINT8)
        weight = np.tile(filters[:, None], (7, channels, 1, 1)).astype(np.int8)
        cases[f"{channels} {zero_point}"] = add_conv(builder, x, weight, SAME, zero_point=zero_point)
    graph = builder.finish(cases)
    stripes = [np.resize(signs, 11), np.resize([1, -1, -1, 1], 11), np.resize([1, 1, -1, -1], 11)]
    images = [
        np.zeros((11, 11)),
        np.ones((11, 11)),
        *(np.outer(line, line) * side > 0 for line in stripes for side in (1, -1)),
    ]
    trials = [
        [np.broadcast_to(255 * image, x.shape).astype(np.uint8) for x in graph.inputs.values()] for image in images
    ]
    program = assert_exact(graph, algorithm, target, trials)
    assert [step.schedule.algorithm for step in program.plan.steps].count("integer_direct") == (3, 1)[
        "winograd" in algorithm
    ]


@pytest.mark.parametrize("target", ["avx512", "avx2", "neon"])
def test_older_cpus_under_clang(target):
    builder, rng = Builder(), random.Random(target)
    graph = builder.finish(
        {name: add_layer(builder, rng, name, "table") for name in ("integer_direct", "integer_depthwise")}
    )
    assert_exact(graph, "integer_depthwise", target, [quarters(graph, 0)], older=True, compiler="clang")


def test_algorithms_and_targets_round_alike():
    builder, rng = Builder(), np.random.default_rng(0)
    x, weight = builder.input("x", (1, 16, 150, 150), DType.UINT8), rng.integers(-127, 128, (16, 16, 3, 3))
    line = builder.constant(rng.uniform(90, 160, 16)), builder.constant(rng.uniform(4e-4, 9e-4, 16))
    op = ops.IntegerConv(SAME, epilogue=CODE, zero_point=120).bounded_by(weight)
    graph = builder.finish({"y": builder.apply(op, x, builder.constant(weight, DType.INT8), *line, dtype=DType.UINT8)})
    programs = planned(graph, "integer_winograd", NATIVE, "NHWC"), planned(graph, "integer_direct", "portable", "NHWC")
    np.testing.assert_equal(*(harness.run(program, harness.random_inputs(graph)) for program in programs))


@every_target
def test_results_far_out_of_range_saturate(target):
    builder = Builder()
    x, weight = builder.input("x", (1, 4, 3, 3), DType.UINT8), builder.constant(np.ones((4, 4, 1, 1)), DType.INT8)
    line = builder.constant([1, -1, 0.5, 254.5]), builder.constant([1e30, -1e30, 0, 0])
    graph = builder.finish(
        {"y": builder.apply(ops.IntegerConv(Window(), epilogue=CODE), x, weight, *line, dtype=DType.UINT8)}
    )
    assert_exact(graph, "integer_direct", target, [harness.random_inputs(graph)])


@every_target
def test_max_pooling_of_bytes(target):
    builder, rng, cases = Builder(), random.Random(target), {}
    for channels in 3, 16, 64, 70, 300:
        window = random_window(rng)
        x = add_image(builder, rng, channels, window)
        cases[f"{channels}"] = builder.apply(ops.MaxPool(window, floor=0.0), x, dtype=DType.UINT8)
    graph = builder.finish(cases)
    assert_exact(graph, "byte_max", target, [harness.random_inputs(graph)])


@pytest.mark.parametrize(
    ("algorithm", "seed"), [("integer_direct", 0), ("integer_winograd", 1), ("integer_depthwise", 2)]
)
def test_chains(algorithm, seed):
    builder, rng = Builder(), np.random.default_rng(seed)
    x = builder.input("x", (2, 16, 61, 19), DType.UINT8)
    for channels, window, groups in (48, Window(), 1), (48, SAME, 48), (24, SAME, 1):
        weight = rng.integers(-128, 128, (channels, x.shape[1] // groups, *[window.y.kernel] * 2), np.int8)
        x = add_conv(builder, x, weight, window, groups, 100, "bytes")
    graph = builder.finish({"y": builder.apply(ops.MaxPool(Window(Axis(3, 2), Axis(2, 2))), x, dtype=DType.UINT8)})
    program = assert_exact(graph, algorithm, NATIVE, [harness.random_inputs(graph)], seed, chained=True)
    assert any(stage.bands for stage in program.plan.stages)


def test_a_function_of_a_byte_becomes_a_table():
    steps = Requantization.of(call("to_byte", SILU + Y), to_bytes=True)
    assert (steps.first, steps.last, steps.table[120], steps.table[136]) == (X, X + Y, 9, 32)
    assert not Requantization.of(call("to_byte", SILU + X), to_bytes=True).table
