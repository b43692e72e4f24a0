"""Selection, gathers and grid sampling, between guard pages and on positions that make no sense."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from harness import check, every_target, random_inputs

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Builder, batching

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 3e38, -3e38]


def selections(batch=2):
    builder, outputs = Builder(), []
    x, long = builder.input("x", (batch, 19, 3, 37)), builder.input("long", (batch, 1001))
    outputs += [builder.apply(ops.TopK(axis, count), x) for axis, count in [(1, 1), (3, 1), (1, 19), (3, 5), (2, 2)]]
    outputs += [builder.apply(ops.TopK(1, count), long, dtype=DType.INT64) for count in (1, 100)]
    outputs.append(builder.apply(ops.TopK(1), builder.slice(long, {1: slice(None, None, -1)})))
    return builder.finish({f"y{index}": y for index, y in enumerate(outputs)})


def gathers(batch=2):
    builder, outputs = Builder(), []
    for index, (table, kind, shape, axis) in enumerate(
        [
            (DType.FLOAT32, DType.INT64, (batch, 9, 1), 1),
            (DType.FLOAT32, DType.FLOAT32, (batch, 5, 30), 2),
            (DType.INT64, DType.INT32, (batch, 30, 21), 1),
            (DType.UINT8, DType.INT8, (batch, 9, 1), 1),
        ]
    ):
        x, positions = builder.input(f"x{index}", (batch, 5, 21), table), builder.input(f"at{index}", shape, kind)
        outputs.append(builder.apply(ops.Gather(axis), x, positions))
    return builder.finish({f"y{index}": y for index, y in enumerate(outputs)})


def samplers(batch=2):
    builder, outputs = Builder(), []
    x, points = builder.input("x", (batch, 19, 4, 7)), builder.input("points", (batch, 21, 3))
    flat = builder.reshape(builder.slice(points, {2: slice(2)}), (batch, 3, 7, 2))
    modes = product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"])
    outputs += [builder.apply(ops.GridSample(*mode, index % 2 == 0), x, flat) for index, mode in enumerate(modes)]
    volume, cloud = builder.reshape(x, (batch, 19, 2, 2, 7)), builder.reshape(points, (batch, 3, 1, 7, 3))
    outputs.append(builder.apply(ops.GridSample(), volume, cloud))
    line = builder.reshape(x, (batch, 532, 1))
    outputs.append(
        builder.apply(ops.GridSample("linear", "reflection", True), line, builder.slice(points, {2: slice(1)}))
    )
    return builder.finish({f"y{index}": y for index, y in enumerate(outputs)})


@every_target
def test_selection_keeps_ties_in_order(target):
    graph, rng = selections(), np.random.default_rng(0)
    inputs = [np.round(x * 4) for x in random_inputs(graph)]
    for x in inputs:
        x[0].flat[rng.integers(0, x[0].size, 80)] = SPECIAL * 10
    inputs[0][1, :, 0], inputs[0][1, :, 1], inputs[1][1] = -np.inf, np.nan, np.arange(1001)
    inputs[0][1, :, 2] *= 1e-42
    check(graph, inputs, exact=True, target=target)


@every_target
def test_a_position_outside_gives_zero(target):
    graph, rng = gathers(), np.random.default_rng(0)
    inputs = random_inputs(graph)
    for positions in inputs[1::2]:
        positions[0] = rng.integers(-23, 23, positions.shape[1:])
    inputs[1][1, :3, 0] = 2**32 + 1, -5, 4
    inputs[3][1] = rng.choice(SPECIAL, (5, 30))
    outputs = check(graph, inputs, exact=True, target=target)
    np.testing.assert_array_equal(outputs["y0"][1, :3], [np.zeros(21), *inputs[0][1, [0, 4]]])


@every_target
def test_sampling_stays_inside_the_image(target):
    graph = samplers()
    x, points = random_inputs(graph)
    points[0, :8, 0], points[1, :8, 1] = SPECIAL, SPECIAL
    check(graph, [x, points], target=target)


@pytest.mark.parametrize("make", [selections, gathers, samplers])
def test_batches(make):
    graph, larger = make(), make(6)
    inputs = [x % 5 if x.dtype.kind == "i" else x for x in random_inputs(larger)]
    for rewritten in batching.repeated(graph, graph.inputs, 3), batching.rebatched(graph, graph.inputs, 6):
        for result, expected in zip(rewritten.evaluate(inputs), larger.evaluate(inputs), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(("make", "name"), [(selections, "y3"), (gathers, "y0"), (samplers, "y3")])
def test_a_step_alone(make, name):
    """Its functions then have no prefix."""
    graph = make()
    check(replace(graph, outputs={name: graph.outputs[name]}).pruned())
