"""Attention, as importers spell it, against the same spelling in NumPy."""

import numpy as np
import pytest
from executables import resolved
from harness import built, check, every_target, random_inputs, run

import layergen as lg
from layergen import ops
from layergen.common.options import Options
from layergen.driver.program import Program
from layergen.graph import Builder, composites
from layergen.ops import X, Y, Z, call
from layergen.passes import optimize
from layergen.planning.choice import choice_of, problem_key

TOLERANCES = {"float32": 2e-5, "16bit": 1.5e-3}  # of the largest result
every_precision = pytest.mark.parametrize("precision", TOLERANCES)


def attention(builder, name, queries, keys, depth, width, heads=(2,), masking=X, masks=(), shared=False):
    """Its heads are cut from each token's channels. With `shared`, they have the same keys and values."""

    def tokens(role, count, channels, heads):
        x = builder.input(f"{name} {role}", (count, *heads, channels))
        return builder.transpose(x, (*range(1, 1 + len(heads)), 0, 1 + len(heads)))

    few = (1,) * len(heads) if shared else heads
    q, k, v = tokens("q", queries, depth, heads), tokens("k", keys, depth, few), tokens("v", keys, width, few)
    columns = builder.transpose(k, (*range(len(heads)), len(heads) + 1, len(heads)))
    scores = builder.apply(ops.MatMul(), builder.map(X * depth**-0.5, q), columns)
    if masking != X:
        scores = builder.map(masking, scores, *(builder.input(f"{name} {i}", s) for i, s in enumerate(masks)))
    return builder.apply(ops.MatMul(), composites.softmax(builder, scores, [-1]), v)


def program_of(graph, target, precision):
    """In 16 bits wherever they may be used, whatever the estimates say."""
    program = Program.of(graph, [resolved(target)], 3, Options(precision=precision))
    rivals = (rival for step in program.plan.steps for rival in reversed(program.plan.rivals(step)))
    choices = {problem_key(k.problem): choice_of(k) for k in rivals if k.algorithm == "scaled_attention"}
    assert bool(choices) == (precision == "16bit")
    return Program.of(graph, [resolved(target)], 3, Options(precision=precision), choices=choices)


def assert_close(graph, inputs, outputs, precision, axes=None):
    for name, expected in zip(graph.outputs, graph.evaluate(inputs)):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(outputs[name]), finite, err_msg=name)
        largest = np.max(np.abs(expected), axes, keepdims=True, initial=0, where=finite)
        error = np.abs(np.where(finite, outputs[name], 0) - np.where(finite, expected, 0))
        assert (error <= TOLERANCES[precision] * largest).all(), (name, np.max(error / (largest + 1e-300)))


def fused(graph):
    return [node.op for node in optimize(graph).nodes if isinstance(node.op, ops.Attention)]


@every_target
@every_precision
def test_sizes_and_masks(target, precision):
    builder, select = Builder(), call("if_greater", Y, -1, X * 0.5 + Z, -np.inf)
    cases = {
        "one channel": attention(builder, "a", 9, 2, 1, 1, heads=()),
        "odd": attention(builder, "b", 67, 131, 7, 19, heads=(2, 2), shared=True),
        "long": attention(builder, "c", 35, 1537, 41, 17, heads=(1,)),
        "masked": attention(builder, "d", 21, 150, 16, 8, masking=select, masks=[(1, 21, 150), (2, 1, 150)]),
    }
    graph = builder.finish(cases)
    assert len(fused(graph)) == len(cases)
    inputs = random_inputs(graph)
    alone, together = run(program_of(graph, target, precision), inputs).values()
    assert_close(graph, inputs, alone, precision)
    np.testing.assert_equal(together, alone)


def hard_cases(rng):
    """Each changes head 0 of the queries, keys, values or mask."""

    def put(index, where, value):
        return lambda *arrays: arrays[index].__setitem__(where, value)

    def times(index, where, factor):
        return lambda *arrays: put(index, where, arrays[index][where] * np.float32(factor))(*arrays)

    def hidden_giant(q, k, v, mask):
        v[5, 0] *= 1e6
        k[5, 0], q[:, 0, 0], k[5, 0, 0], mask[0, :, 5] = 0, 8, -20, -np.inf

    head = np.s_[:, 0]
    for index in range(3):
        yield from (put(index, (3, 0, 2), value) for value in (np.nan, np.inf, -np.inf))
        yield from (times(index, head, factor) for factor in (0, 1e-30, 4, 30))
        yield times(index, np.s_[:, 0, 1], 20)
    yield from (times(2, head, 1e37), put(2, head, 0.1), put(2, head, 3e38), hidden_giant)
    yield from (put(index, head, 9 * np.eye(16)[rng.integers(0, 2, count)]) for index, count in enumerate((40, 300)))
    yield put(2, head, rng.uniform(1, 2, (300, 12)))
    for value in -np.inf, np.inf, np.nan, -ops.FLT_MAX:
        yield from (put(3, where, value) for where in (np.s_[0, 4], np.s_[0, 4, 7], np.s_[0, :, :200]))


@every_precision
@pytest.mark.parametrize("target", ["native", "portable"])
def test_hard_data_stays_in_its_head(target, precision):
    builder = Builder()
    plain = attention(builder, "plain", 40, 300, 16, 12)
    masked = attention(builder, "masked", 40, 300, 16, 12, masking=X + Y, masks=[(2, 40, 300)])
    graph = builder.finish({"plain": plain, "masked": masked})
    usual = random_inputs(graph)[3:]
    with built(program_of(graph, target, precision), threads=(1,)) as run_on:
        before = run_on(usual[:3] + usual)[1]
        for change in hard_cases(np.random.default_rng(0)):
            arrays = [array.copy() for array in usual]
            change(*arrays)
            after = run_on(arrays[:3] + arrays)[1]
            assert_close(graph, arrays[:3] + arrays, after, precision, axes=(1, 2))
            for name in after:
                np.testing.assert_array_equal(after[name][1], before[name][1])


@pytest.mark.parametrize("wanted", range(5))
def test_a_value_that_is_needed_elsewhere_is_still_computed(wanted):
    builder = Builder()
    result = attention(builder, "x", 16, 16, 4, 4)
    graph = builder.finish({"y": result, "inner": builder.nodes[-2 - wanted].outputs[0]})
    assert not fused(graph)


def test_a_mask_that_multiplies_keeps_float32():
    builder = Builder()
    graph = builder.finish({"y": attention(builder, "x", 64, 64, 32, 32, masking=X * Y, masks=[(2, 1, 1)])})
    plan = Program.of(graph, [resolved("avx2")], 1, Options(precision="16bit")).plan
    assert [step.schedule.algorithm for step in plan.steps] == ["attention"]


@every_precision
def test_torch_modules(precision):
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = torch.nn.MultiheadAttention(32, 2, batch_first=True)
            self.register_buffer("bias", torch.randn(1, 2, 50, 50))
            self.register_buffer("mask", -100.0 * (torch.rand(1, 2, 1, 50, 50) < 0.5))

        def forward(self, x):
            x = self.attention(x, x, x)[0] + self.attention(x, -x, x, need_weights=False)[0]
            x = x.unflatten(2, (2, 16)).transpose(1, 2)
            x = x + torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
            windows = (x @ x.transpose(2, 3) / 4 + self.bias).view(2, 2, 2, 50, 50) + self.mask  # as in Swin
            return windows.view(4, 2, 50, 50).softmax(-1) @ x + 1

    torch.manual_seed(0)
    module, x = Block().eval(), torch.randn(4, 50, 32)
    kernel = lg.compile(lg.from_torch(module, x), precision=precision)
    assert sum(isinstance(step.schedule.op, ops.Attention) for step in kernel.plan.steps) == 4
    expected = module(x).detach().numpy()
    np.testing.assert_allclose(kernel(x.numpy()), expected, atol=TOLERANCES[precision] * np.abs(expected).max())


@pytest.mark.parametrize("residual", [False, True])
def test_values_times_the_transposed_weights(residual):
    builder = Builder()
    q, k, v = (builder.input(name, (2, depth, 37)) for name, depth in [("q", 8), ("k", 8), ("v", 20)])
    weights = composites.softmax(builder, builder.apply(ops.MatMul(), builder.transpose(q, (0, 2, 1)), k), [-1])
    y = builder.apply(ops.MatMul(), v, builder.transpose(weights, (0, 2, 1)))
    graph = builder.finish({"y": builder.map(X + Y, y, v) if residual else y})
    assert len(fused(graph)) == 1
    check(graph)
