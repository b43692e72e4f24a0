"""Collapsed formulas give the same bytes, but for ties."""

import numpy as np
import pytest

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Builder
from layergen.ops import Window, X, Y, call
from layergen.passes.requantizing import simplify_requantizations


def code(value, scale, zero_point):
    return call("to_byte", call("round", value / scale) + zero_point)


@pytest.mark.parametrize(
    ("epilogue", "functions"),
    [
        (code(X, 0.031, 125), 1),
        (code(call("relu", X), 0.031, 0), 1),
        (code(call("relu", X), 0.031, 9), 2),
        (code(call("clamp", X, 0, 6), 6 / 255, 0), 1),
        (code(call("clamp", X, -1, 2), 0.031, 100), 2),
        (code((code(X, 0.031, 125) - 125) * 0.031 + (Y - 7) * 0.02, 0.057, 90), 4),
        (code(X * ((Y - 7) * 0.0039), 0.013, 128), 4),
        (code(X * 1e30, 1e-30, 128), 5),
    ],
)
def test_an_epilogue_keeps_its_bytes(epilogue, functions):
    builder, rng = Builder(), np.random.default_rng(0)
    x, extra = (builder.input(name, (1, 8, 40, 40), DType.UINT8) for name in "xy")
    weight = builder.constant(rng.integers(-127, 128, (8, 8, 1, 1)), DType.INT8)
    line = builder.constant(rng.normal(size=8)), builder.constant(rng.uniform(1e-4, 2e-4, 8))
    op = ops.IntegerConv(Window(), epilogue=epilogue, zero_point=128)
    graph = builder.finish({"y": builder.apply(op, x, weight, *line, extra, dtype=DType.UINT8)})
    simple, inputs = simplify_requantizations(graph), rng.integers(0, 256, (2, *x.shape), np.uint8)
    assert simple.nodes[0].op.epilogue.size == functions
    steps = np.abs(simple.evaluate(inputs)[0].astype(int) - graph.evaluate(inputs)[0])
    assert steps.max() <= 1 and steps.mean() < 1e-3
