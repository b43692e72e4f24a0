import math
from collections import Counter

import numpy as np
import pytest
from random_graphs import random_graph, random_inputs

from layergen import ops
from layergen.graph import Builder, composites
from layergen.ops import Axis, Window, X, Y, Z, call, formulas
from layergen.passes import optimize
from layergen.passes.formula import MAX_SIZE
from layergen.passes.spellings import recognise

RELU = call("relu", X)
SAME = Window(Axis(3, before=1, after=1), Axis(3, before=1, after=1))
BORDER = [(0, 0), (0, 0), (1, 2), (0, 1)]


def assert_equivalent(graph, optimized, arrays):
    assert (optimized.inputs, optimized.outputs) == (graph.inputs, graph.outputs)
    for node in optimized.nodes:
        assert node.op.infer(*(tensor.shape for tensor in node.inputs)) == node.outputs[0].shape
        if isinstance(node.op, ops.Conv):
            shape = node.outputs[0].shape
            assert {tensor.shape for tensor in node.inputs[node.op.first_extra :]} <= {shape, (1, shape[1], 1, 1)}
    assert all(tensor.data.dtype == np.float32 for tensor in optimized.constants())
    for result, expected in zip(optimized.evaluate(arrays), graph.evaluate(arrays)):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(result), finite)
        np.testing.assert_allclose(result[finite], expected[finite], rtol=1e-5, atol=1e-5)


class Net(Builder):
    def __init__(self, shape=(2, 4, 5, 6)):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.x = self.input("x", shape)

    def random(self, *shape):
        return self.rng.uniform(0.1, 1, shape).astype(np.float32) - 0.5

    def layer(self, x, window=SAME):
        return self.conv(x, self.random(4, x.shape[1], window.y.kernel, window.x.kernel), None, window)

    def norm(self, x):
        for expr in X - Y, X / call("sqrt", Y + 1), X * Y, Y + X:
            x = self.map(expr, x, self.constant(self.random(x.shape[1], 1, 1)))
        return x

    def optimized(self, *outputs):
        """The nodes after the passes, once they are shown to compute the same."""
        graph = self.finish({str(index): tensor for index, tensor in enumerate(outputs)})
        optimized = optimize(graph)
        assert_equivalent(graph, optimized, random_inputs(graph))
        return optimized.nodes


def kinds(nodes):
    return " ".join(type(node.op).__name__ for node in nodes)


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_graphs_keep_their_values(first):
    for seed in range(first, first + 100):
        graph = random_graph(seed)
        arrays = random_inputs(graph, seed)
        if seed % 4 == 0:
            arrays[0].flat[seed % arrays[0].size] = np.nan
        assert_equivalent(graph, optimize(graph), arrays)


def test_growing_concatenations_nest():
    builder = Builder()
    parts = [builder.input("x", (1, 2, 3, 3))]
    for _ in range(4):
        parts.append(builder.conv(builder.concat(parts, 1), np.ones((2, 2 * len(parts), 1, 1)), None, ops.Window()))
    graph = builder.finish({"y": builder.concat(parts, 1)})
    nested, x = optimize(graph), np.arange(18).reshape(1, 2, 3, 3)
    assert [len(node.inputs) for node in nested.nodes if isinstance(node.op, ops.Concat)] == [2] * 4
    assert nested.evaluate([x])[0].tolist() == graph.evaluate([x])[0].tolist()


@pytest.mark.parametrize(("order", "parts"), [("abcd", 2), ("dabcabc", 3), ("abc", 1), ("bacd", 4), ("abdc", 4)])
def test_a_split_that_is_joined_again_is_not_copied(order, parts):
    builder = Builder()
    whole = builder.map(X * X, builder.input("x", (1, 6, 2, 2)))
    pieces = {name: builder.slice(whole, {1: slice(*cut)}) for name, cut in zip("abc", [(0, 1), (1, 4), (4, 6)])}
    pieces["d"] = builder.map(X + 1, pieces["c"])
    graph, x = builder.finish({"y": builder.concat([pieces[name] for name in order], 1)}), np.arange(24.0)
    assert len(optimize(graph).nodes[-1].inputs) == parts
    np.testing.assert_array_equal(*(each.evaluate([x.reshape(1, 6, 2, 2)]) for each in (graph, optimize(graph))))


def test_random_graphs_cover_every_operation():
    seen = {type(node.op).__name__ for seed in range(60) for node in random_graph(seed).nodes}
    classes = {name: value for name, value in vars(ops).items() if isinstance(value, type) and value is not ops.Op}
    made_by_passes = {"Attention", "Normalize"}
    on_integers_or_states = {
        "IntegerConv",
        "Gather",
        "GridSample",
        "TopK",
        "Recurrent",
        "Count",
        "Resize",
    }  # which have tests of their own
    assert seen | made_by_passes | on_integers_or_states >= {
        name for name, value in classes.items() if issubclass(value, ops.Op)
    }


def test_a_lone_convolution_keeps_its_constants():
    net = Net()
    y = net.map(RELU, net.conv(net.pad(net.x, BORDER), net.random(4, 4, 3, 3), net.random(4), SAME))
    (node,) = net.optimized(y)
    assert list(node.inputs[1:]) == net.finish({"y": y}).constants()


def test_a_residual_block_becomes_its_convolutions():
    net = Net()
    main = net.norm(net.layer(net.map(RELU, net.norm(net.layer(net.x)))))
    nodes = net.optimized(net.map(RELU, net.map(X + Y, main, net.norm(net.layer(net.x)))))
    assert [str(node.op.epilogue) for node in nodes] == ["relu(x0)", "x0", "relu(add(x1, x0))"]


def test_a_convolution_waits_for_a_later_residual():
    net = Net()
    y = net.map(X + Y, net.layer(net.x), net.apply(ops.MaxPool(SAME), net.x))
    assert kinds(net.optimized(y)) == "MaxPool Conv"


@pytest.mark.parametrize("activation", [formulas.hard_swish(), formulas.gelu_tanh(), formulas.elu()])
def test_batch_norm_folds_under_an_activation_that_reads_it_twice(activation):
    net = Net()
    (node,) = net.optimized(net.map(activation, net.norm(net.layer(net.x))))
    assert (node.op.epilogue, len(node.inputs)) == (activation, 3)


def test_a_shift_does_not_copy_the_weights():
    net = Net()
    (node,) = net.optimized(net.map(X + 2, net.layer(net.x)))
    assert node.op.epilogue == X and node.inputs[1] is net.nodes[0].inputs[1]


@pytest.mark.parametrize("expr", [X * math.inf, X / 0, X * 1e30 * 1e30, X + math.nan, 2 / X, (X + 1) * X])
def test_what_would_not_fold_exactly_goes_in_the_epilogue(expr):
    net = Net()
    (node,) = net.optimized(net.map(expr, net.layer(net.x)))
    assert node.op.epilogue != X and all(np.isfinite(tensor.data).all() for tensor in node.inputs[1:])


def test_outputs_and_shared_tensors_survive():
    net = Net()
    raw = net.layer(net.x)
    shifted = net.map(X + 1, raw)
    assert kinds(net.optimized(raw, shifted, net.map(RELU, shifted))) == "Conv Elementwise Elementwise"


def test_names_of_tensors_that_are_gone_are_dropped():
    net = Net()
    net.named["sum"] = net.layer(net.x)
    net.named["y"] = net.norm(net.named["sum"])
    assert list(optimize(net.finish({"y": net.named["y"]})).named) == ["x", "y"]


def test_a_small_tensor_is_not_merged_into_a_large_one():
    net = Net()
    gate = net.map(call("sigmoid", X), net.reduce("mean", net.x, (2, 3)))
    assert kinds(net.optimized(net.map(X * Y, net.x, gate))) == "Reduce Elementwise Elementwise"


def test_merged_formulas_stay_small():
    net = Net()
    y = net.layer(net.x)
    for _ in range(200):
        y = net.map(X - Y, y, net.map(call("sin", X), y))
    nodes = net.optimized(y)
    assert len(nodes) < 100 and max(node.op.expr.size for node in nodes[1:]) <= MAX_SIZE


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        (call("sigmoid", X + Y) * (X + Y), "silu(add(x0, x1))"),
        (X * (1 / (call("exp", -X) + 1)), "silu(x0)"),
        (X * call("sigmoid", Y), "mul(x0, sigmoid(x1))"),
        (X * call("tanh", call("log", call("exp", X) + 1)), "mish(x0)"),
        (0.5 * X * (1 + call("erf", X * 0.70710678)), "gelu(x0)"),
        (X * (call("erf", X / 1.41421356) + 1) * 0.5, "gelu(x0)"),
        (call("min", 6, call("max", 0, X)), "clamp(x0, 0, 6)"),
        (call("max", call("min", X, 6), 0), "clamp(x0, 0, 6)"),
        (call("max", call("min", X, 1), 2), "clamp(x0, 2, 2)"),
        (call("min", call("max", X, Y), Z), "min(max(x0, x1), x2)"),
    ],
    ids=str,
)
def test_spellings(spelling, name):
    assert str(recognise(spelling)) == name


@pytest.mark.parametrize(
    ("op", "value", "rectified", "folds"),
    [
        (ops.AvgPool(SAME), 0, False, True),
        (ops.AvgPool(SAME, ((1, 0), (1, 1))), 0, False, True),
        (ops.AvgPool(SAME), 1, False, False),
        (ops.MaxPool(SAME), -math.inf, False, True),
        (ops.MaxPool(SAME, floor=-ops.FLT_MAX), -ops.FLT_MAX, False, True),
        (ops.MaxPool(SAME, indices=True), -math.inf, False, False),
        (ops.MaxPool(Window(Axis(2), Axis(2))), 0, False, False),
        (ops.MaxPool(Window(Axis(2), Axis(2))), 0, True, True),
        (ops.MaxPool(Window(Axis(2, before=2), Axis(2))), 0, True, False),
    ],
)
def test_padding_folds_into_a_pool_only_where_exact(op, value, rectified, folds):
    net = Net()
    nodes = net.optimized(*net.add(op, net.pad(net.map(RELU if rectified else X, net.x), BORDER, value)))
    assert ("Pad" not in kinds(nodes)) == folds


def test_linear_layers_absorb_bias_activation_and_residual():
    net = Net((2, 3, 8))
    hidden = net.map(RELU, composites.linear(net, net.x, net.random(5, 8), None))
    y = net.map(X + Y + Z, composites.linear(net, hidden, net.random(8, 5), None), net.constant(net.random(8)), net.x)
    assert Counter(kinds(net.optimized(y)).split()).keys() == {"Conv", "Reshape"}


@pytest.mark.parametrize(("kernel", "stride", "groups"), [(2, 2, 1), (3, 2, 1), (4, 2, 1), (4, 2, 4), (10, 5, 2)])
def test_a_transposed_convolution_absorbs_batch_norm_and_activation(kernel, stride, groups):
    net = Net()
    options = {"window": Window(*[Axis(kernel, stride)] * 2), "crop": ((1, 1), (1, 1)), "groups": groups}
    y = composites.conv_transpose(net, net.x, net.random(4, 3, kernel, kernel), None, **options)
    nodes = net.optimized(net.map(RELU, net.norm(y)))
    assert "Elementwise" not in kinds(nodes)
    assert {node.op.epilogue for node in nodes if isinstance(node.op, ops.Conv)} == {RELU}


def test_an_activation_goes_back_through_a_concatenation_of_convolutions_only():
    net = Net()
    assert kinds(net.optimized(net.norm(net.concat([net.layer(net.x), net.layer(net.x)], 1)))) == "Conv Conv Concat"
    assert kinds(net.optimized(net.norm(net.concat([net.layer(net.x), net.x], 1)))) == "Conv Concat Elementwise"
    assert kinds(net.optimized(net.norm(net.concat([net.layer(net.x)] * 2, 1)))) == "Conv Concat Elementwise"


def test_a_residual_is_divided_among_concatenated_convolutions():
    net = Net((2, 8, 5, 6))
    y = net.map(X + Y, net.norm(net.concat([net.layer(net.x), net.layer(net.x)], 1)), net.x)
    assert kinds(net.optimized(y)) == "Slice Conv Slice Conv Concat"


def test_rearrangements_merge_and_cancel():
    net = Net()
    there_and_back = net.transpose(net.transpose(net.x, (0, 2, 3, 1)), (0, 3, 1, 2))
    y = net.reshape(net.reshape(there_and_back, (240,)), net.x.shape)
    y = net.slice(net.slice(y, {3: slice(None, None, -1)}), {3: slice(1, None, 2)})
    assert kinds(net.optimized(y)) == "Slice"


def test_a_scale_and_a_mask_fuse_into_a_matrix_product():
    net = Net()
    product = net.apply(ops.MatMul(), net.x, net.transpose(net.x, (0, 1, 3, 2)))
    masked = net.map(X + Y, net.map(X / 8, product), net.constant(net.random(1, 1, 5, 5)))
    assert kinds(net.optimized(masked)) == "Transpose MatMul"
