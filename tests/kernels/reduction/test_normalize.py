"""Softmax and normalisation in one step, against their spelled-out forms in NumPy."""

import numpy as np
import pytest
from harness import check, every_target, random_inputs

from layergen import ops
from layergen.graph import Builder, composites
from layergen.ops import X, Y, Z, call
from layergen.passes import optimize


def softmax(builder, x):
    return composites.softmax(builder, x, [-1])


def rms_norm(builder, x):
    squares = builder.reduce("mean", builder.map(call("pow", X, 2), x), [-1])
    return builder.map(X / Y, x, builder.map(call("sqrt", X + 1e-5), squares))


def layer_norm(builder, x):
    standard = rms_norm(builder, builder.map(X - Y, x, builder.reduce("mean", x, [-1])))
    gain = np.linspace(1, 2, x.shape[-1], dtype=np.float32)
    bias = np.linspace(-1, 1, x.size // x.shape[-1], dtype=np.float32).reshape(*x.shape[:-1], 1)
    return builder.map(X * Y + Z, standard, builder.constant(gain), builder.constant(bias))


LAYERS = softmax, rms_norm, layer_norm


def computing(graph):
    return [type(node.op) for node in optimize(graph).nodes if not node.op.exact]


@every_target
def test_lengths_and_strides(target):
    builder = Builder()
    rows = [builder.input(f"x{shape}", shape) for shape in [(16,), (35, 19), (2, 3, 203), (2, 4096), (2, 18710)]]
    rows += [builder.slice(rows[2], {1: slice(2), 2: slice(3, 67)}), builder.transpose(rows[1], (1, 0))]
    graph = builder.finish({f"{layer.__name__} {x.shape}": layer(builder, x) for layer in LAYERS for x in rows})
    assert computing(graph) == [ops.Normalize] * len(graph.outputs)
    check(graph, target=target)


@pytest.mark.parametrize("target", ["native", "portable"])
def test_special_rows(target):
    builder = Builder()
    x = builder.input("x", (12, 37))
    graph = builder.finish({layer.__name__: layer(builder, x) for layer in LAYERS})
    (rows,) = random_inputs(graph)
    rows[0], rows[1], rows[2], rows[3], rows[4] = 0, -np.inf, 1e18 * rows[2], 1e-30 * rows[3], rows[4] + 50
    rows[5:9, 36] = np.nan, np.inf, -np.inf, 1e4
    check(graph, [rows], target=target)


def test_terms_that_are_needed_elsewhere_are_computed_once():
    builder = Builder()
    x = builder.input("x", (4, 32))
    centred = builder.map(X - Y, x, builder.reduce("mean", x, [-1]))
    graph = builder.finish({"y": rms_norm(builder, centred), "centred": centred})
    assert computing(graph) == [ops.Reduce, ops.Elementwise, ops.Normalize]
    check(graph)


def test_the_longest_rows_do_not_drift():
    builder = Builder()
    x = builder.input("x", (1, 2**16))
    graph = builder.finish({layer.__name__: layer(builder, x) for layer in (softmax, rms_norm)})
    assert computing(graph) == [ops.Normalize] * 2
    row = np.full(x.shape, 1.1, np.float32)
    row[0, 0] = 2
    check(graph, [row], target="portable")
