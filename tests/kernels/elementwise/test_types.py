"""Tensors of every type, through copies, formulas and operations that have no algorithm for them."""

import numpy as np
from harness import check, every_target, random_inputs, run

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Builder
from layergen.ops import X, Y, Z, call

F32, U8, I32, I64 = DType.FLOAT32, DType.UINT8, DType.INT32, DType.INT64


@every_target
def test_every_type_is_copied_and_converted_exactly(target):
    b, cases = Builder(), {}
    for dtype in list(DType)[1:]:
        x = b.input(f"{dtype}", (1, 5, 3, 21), dtype)
        cases[f"{dtype} transposed"] = b.transpose(x, (0, 2, 3, 1))
        cases[f"{dtype} padded"] = b.pad(b.slice(x, {3: slice(None, None, -2)}), [(0, 0)] * 3 + [(1, 0)], 1)
        wider = I64 if dtype.wide else F32
        cases[f"{dtype} widened"] = b.map(X, x, dtype=wider)
        cases[f"{dtype} stored"] = b.map(call("if_greater", X, 0, 1, 0) if dtype.wide else X * X / X, x, dtype=dtype)
    del cases["float16 stored"], cases["int16 stored"]
    graph = b.finish(cases)
    check(graph, [np.where(x == 0, x.dtype.type(1), x) for x in random_inputs(graph)], target=target, exact=True)


@every_target
def test_bytes_change_layout_as_they_are_converted(target):
    b, cases = Builder(), {}
    for channels in 3, 19:
        floats, pixels = b.input(f"f{channels}", (2, channels, 5, 7)), b.input(f"b{channels}", (2, 5, 7, channels), U8)
        image = b.transpose(pixels, (0, 3, 1, 2))
        quantised = b.map(call("to_byte", X * 128 + 64), floats, dtype=U8)
        cases[f"quantised {channels}"] = b.transpose(quantised, (0, 2, 3, 1))
        means = b.constant(np.arange(channels).reshape(-1, 1, 1))
        cases[f"reversed {channels}"] = b.map((X - Y) * 0.25, b.slice(image, {1: slice(None, None, -1)}), means)
        cases[f"scaled {channels}"] = b.map(X * 0.5, image)
        cases[f"joined {channels}"] = b.concat([pixels, pixels], 3)
        cases[f"mixed {channels}"] = b.concat([floats, image], 1)
        cases[f"sum {channels}"] = b.map(
            call("to_byte", X * 0.5 + Y * 0.75), pixels, b.slice(pixels, {0: slice(1)}), dtype=U8
        )
    long = b.input("long", (1031,), U8)
    cases["long"] = b.map(call("to_byte", (X - Y) * 1.5), long, b.slice(long, {0: slice(None, None, -1)}), dtype=U8)
    check(b.finish(cases), target=target, exact=True)


@every_target
def test_every_float16_converts_both_ways(target):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        floats = np.concatenate([exact, exact * np.float32(1 + 2**-11), (exact + np.roll(exact, 1)) / 2, exact * 1e30])
        expected = floats.astype(np.float16)
    b = Builder()
    widened = b.map(X, b.input("halves", halves.shape, DType.FLOAT16))
    rounded = b.map(call("to_half", X), b.input("floats", floats.shape), dtype=DType.FLOAT16)
    results = run(b.finish({"widened": widened, "rounded": rounded}), [halves, floats], target=target, threads=(1,))[1]
    np.testing.assert_array_equal(results["widened"], exact)
    np.testing.assert_array_equal(results["rounded"], expected)


def test_large_integers_are_computed_exactly():
    b = Builder()
    x, y, score = b.input("x", (4, 9), I64), b.input("y", (9,), I32), b.input("score", (4, 1))
    formulas = {
        "sum": X + Y * 3 - 1,
        "quotient": call("trunc", X / Y),
        "floor": call("floor", X / Y),
        "rest": call("fmod", X, Y),
        "greater": call("if_greater", X, X - 1, 1, 0),
        "chosen": call("if_greater", Z, 0.25, X, call("floor", Z * 8)),
    }
    graph = b.finish({name: b.map(formula, x, y, score, dtype=I64) for name, formula in formulas.items()})
    x, y, score = random_inputs(graph)
    x //= 4
    wanted = [x + 3 * y.astype(np.int64) - 1, (x - np.fmod(x, y)) // y, x // y, np.fmod(x, y), np.ones_like(x)]
    wanted.append(np.where(score > 0.25, x, np.floor(score * 8).astype(np.int64)))
    for results in run(graph, [x, y, score]).values():
        for (name, result), expected in zip(results.items(), wanted, strict=True):
            np.testing.assert_array_equal(result, expected, name)


def test_operations_take_types_that_their_algorithms_do_not():
    b, cases = Builder(), {}
    window = ops.Window(ops.Axis(2, 2), ops.Axis(2, 2))
    for dtype in U8, DType.INT8, I32, I64:
        x = b.input(f"{dtype}", (1, 5, 6, 8), dtype)
        cases[f"{dtype} pooled"] = b.apply(ops.MaxPool(window), x, dtype=dtype)
        cases[f"{dtype} convolved"] = b.conv(x, np.arange(40).reshape(2, 5, 2, 2), None, window)
        cases[f"{dtype} constant"] = b.map(X + Y, x, b.constant(np.arange(5).reshape(5, 1, 1), dtype))
    graph = b.finish(cases)
    check(graph, [x % 100 for x in random_inputs(graph)], exact=True)


@every_target
def test_reductions_and_resampling_work_on_bytes(target):
    b, cases = Builder(), {}
    doubled = [ops.Taps.of(2, np.arange(10) // 2), ops.Taps.of(3, np.arange(6) // 2)]
    blended = [ops.Taps.of(2, [[0, 1], [3, 4]], [0.25, 0.75])]
    for dtype, channels in (U8, 3), (U8, 70), (I64, 3):
        key = f"{dtype} {channels}"
        image = b.transpose(b.input(key, (2, 5, 3, channels), dtype), (0, 3, 1, 2))
        cases[f"doubled {key}"] = b.transpose(b.apply(ops.Resample(tuple(doubled)), image, dtype=dtype), (0, 2, 3, 1))
        if dtype == U8:
            cases[f"blended {key}"] = b.resample(image, blended)
            cases[f"sum {key}"] = b.reduce("sum", image, (2, 3))
            cases[f"least {key}"] = b.reduce("min", image, (1,))
    check(b.finish(cases), target=target, exact=True)


def test_rows_of_bytes_are_normalised_to_bytes():
    b = Builder()
    x, epilogue = b.input("x", (7, 37), U8), call("to_byte", X * Y * 100 + 64)
    factors = {"softmax": 1 / X, "layer": 1 / call("sqrt", X), "rms": 1 / call("sqrt", X)}
    graph = b.finish({kind: b.apply(ops.Normalize(kind, f, epilogue), x, dtype=U8) for kind, f in factors.items()})
    inputs = [random_inputs(graph)[0] // 16]
    for result, exact in zip(run(graph, inputs)[1].values(), graph.evaluate(inputs)):
        assert np.abs(result.astype(int) - exact).max() <= 1 and (result != exact).mean() < 0.01
