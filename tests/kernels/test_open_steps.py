"""Every algorithm but convolution's and resampling's is right at sizes around its tiles, and far past the typical."""

import numpy as np
import pytest
from named_targets import NATIVE, TARGETS
from open_cases import CASES, Case, favouring, layers
from open_harness import check_open, open_program
from window_cases import add_conv, add_pool, preferring

from layergen import ops
from layergen.ops import Axis, Window, X, Y, call

AROUND = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65]
SIZES = [(1, 1, 1), *((1 + w % 3, AROUND[(7 * i + 2) % 11], w) for i, w in enumerate(AROUND)), (1, 3, 261), (1, 263, 2)]
GROUPS = [  # rivals for one operation are in different groups
    "runs blocks sliding sliding sliding indexed_pool channel_max_across reduce_across scatter arg_max count",
    "short_pixels weave separable indexed_strips gather spread matmul attention heap recurrent look_up grid_sample",
    "integers fold spread_rows channel_max_along reduce_along normalize merging scaled_matmul scaled_attention",
]


def test_every_case_is_run():
    assert set(" ".join(GROUPS).split()) == set(CASES)


@pytest.mark.parametrize("seed", range(len(TARGETS)), ids=list(TARGETS))
@pytest.mark.parametrize("group", range(len(GROUPS)))
def test_sizes_around_every_tile(group, seed):
    target, algorithms = list(TARGETS)[seed], GROUPS[group].split()
    build, layout = layers(algorithms, seed), ("NHWC", "NCHW")[seed % 2]
    precision = "16bit" if "scaled_matmul" in algorithms else "float32"
    with favouring(algorithms, seed):
        program = open_program(build, (1, 20, 39), target=target, layout=layout, precision=precision)
        assert program.source
    if target == "avx512":
        assert {step.schedule.algorithm for step in program.plan.steps} >= set(algorithms)
    sizes, threads = (SIZES, (1, 3)) if target == NATIVE else (SIZES[::3], (1,))
    check_open(build, None, sizes, program=program, threads=threads)


def sums(n, length):
    case = Case(0)
    rows, columns = case.tensor(n, length), case.tensor(length, 2)
    return case.finish(
        {
            "along": case.reduce("mean", rows, [1]),
            "across": case.reduce("mean", columns, [0]),
            "rms": case.apply(ops.Normalize("rms", 1 / call("sqrt", X), X * Y), rows),
            "softmax": case.apply(ops.Normalize("softmax", 1 / X, X * Y), rows),
        }
    )


def test_sums_neither_drift_nor_flush():
    """Equal terms all round one way. The squares of the few small ones would vanish over the longest count."""

    def equal_terms(graph):
        return [np.full(x.shape, 1.1 if x.size > 100 else 1e-17) for x in graph.inputs.values()]

    check_open(sums, (1, 20), [(1, 2**21 + 3), (1, 3)], inputs=equal_terms, threads=(1,))


def stack(n, h, w):
    case = Case(1)
    x = case.tensor(n, 24, h, w)
    for kernel, stride in [(3, 1), (5, 2), (3, 1)]:
        window = Window(*[Axis(kernel, stride, 1, kernel // 2, kernel // 2)] * 2)
        x = add_pool(case, case.rng, add_conv(case, case.rng, x, 24, window, 24), window)
    return case.finish({"y": x})


def test_sliding_windows_in_chains():
    with preferring("sliding", chained=True):
        program = open_program(stack, (1, 90, 20), layout="NHWC")
        assert any(stage.bands for stage in program.plan.stages)
    check_open(stack, None, SIZES, program=program)


def margins(height, width):
    case = Case(0)
    widths = (0, 0), (0, 0), (height % 2, height % 3), (0, width % 4)
    return case.finish(
        {f"y{channels}": case.pad(case.tensor(2, channels, height, width), widths, 7) for channels in (3, 20)}
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("typical", [(6, 40), (5, 39)])
def test_margins_that_are_empty_at_some_sizes(typical, layout):
    check_open(margins, typical, [(6, 4), (1, 1), (2, 35), (3, 600), (12, 600)], layout=layout, exact=True)
