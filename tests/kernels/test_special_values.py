"""NaN, infinity, subnormals and the far ends of the activations, in compiled code."""

import harness
import numpy as np
import pytest
from harness import every_layout, every_target
from random_specs import Case, graph_of
from window_cases import preferring, random_layers, spoiled_inputs

import layergen as lg
from layergen import ops


def graph_for(specs, shape):
    return graph_of([Case(spec, shape, []) for spec in specs])


@every_target
@every_layout
def test_max_pooling_keeps_nan_minus_infinity_and_subnormals(layout, target):
    """Image i has a NaN at place i of each 3x3 block. Then come one of -inf and one of subnormals."""
    x = np.random.default_rng(0).standard_normal((11, 17, 6, 21), np.float32)
    for place in range(9):
        x[place, :, place // 3 :: 3, place % 3 :: 3] = np.nan
    x[9], x[10] = -np.inf, x[10] * np.float32(1e-41)
    pools = [lg.MaxPool2d(3), lg.MaxPool2d(3, 1), lg.MaxPool2d(3, 2), lg.MaxPool2d(5, 1, 2)]
    pools.append(lg.MaxPool2d(3, return_indices=True))
    results = harness.check(graph_for(pools, x.shape), [x] * len(pools), exact=True, target=target, layout=layout)
    for y in list(results.values())[: len(pools)]:
        assert np.isnan(y[:9]).all() and (y[9] == -np.inf).all() and y[10].any()


@every_target
def test_activations_reach_their_limits(target):
    """Alone, and fused with a convolution."""
    x = np.array([-3000, -89, 89, 3000], np.float32).reshape(1, 1, 1, 4)
    limits = {"sigmoid": [0, 0, 1, 1], "tanh": [-1, -1, 1, 1], "silu": [0, 0, 89, 3000], "mish": [0, 0, 89, 3000]}
    convs = [lg.Conv2d(1, 1, 1, bias=False, activation=name) for name in limits]
    cases = [Case(conv, x.shape, [np.ones((1, 1, 1, 1))]) for conv in convs]
    cases += [Case(spec, x.shape, []) for spec in (lg.Sigmoid(), lg.Tanh(), lg.SiLU(), lg.Mish())]
    results = harness.check(graph_of(cases), [x] * len(cases), target=target)
    for y, expected in zip(results.values(), [*limits.values()] * 2, strict=True):
        np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6, atol=1e-30)


@every_layout
@pytest.mark.parametrize("algorithm", ["direct", "winograd", "columns", "paired", "tapwise", "inner", "sliding"])
def test_weights_that_are_not_finite(algorithm, layout):
    seed = int(layout == "NHWC")
    graph = random_layers(algorithm, seed, 6 if algorithm == "sliding" else 2)
    spoiled_inputs([node.inputs[1].data for node in graph.nodes if isinstance(node.op, ops.Conv)], seed)
    with preferring(algorithm, seed):
        harness.check(graph, layout=layout)


def test_an_infinite_weight_makes_nan_of_the_padding():
    weight = np.zeros((2, 1, 3, 3))
    weight[0, 0, 0, 0] = -np.inf
    conv = lg.compile(lg.Conv2d(2, 2, 3, padding=1, groups=2, activation="relu"), (1, 2, 2, 2))
    y = conv.with_weights(weight)(np.ones((1, 2, 2, 2)))
    np.testing.assert_array_equal(y.ravel(), [np.nan, np.nan, np.nan, 0, 0, 0, 0, 0])
