"""Calling a kernel whose sizes are open."""

import multiprocessing
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import layergen as lg
from layergen.checking.trials import trial_sizes
from layergen.common.dtypes import DType
from layergen.driver.request import Request
from layergen.graph import Builder, Source
from layergen.ops import X, Y
from layergen.runtime import entry_points, memory
from layergen.toolchain.compiler import Compiler

RANDOM = np.random.default_rng(0)
CONV, WEIGHT = lg.Conv2d(4, 8, 3), RANDOM.standard_normal((8, 4, 3, 3), np.float32)
POOL = lg.MaxPool2d(2, return_indices=True)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_convolved(y, x, weight=WEIGHT):
    expected = lg.reference(CONV, x, weight)
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.fixture(scope="module")
def conv():
    return lg.compile(CONV, (1, 4, None, None), typical=(1, 4, 12, 12), weight=WEIGHT, threads=2)


@pytest.fixture(scope="module")
def pool():
    return lg.compile(POOL, (None, None, None, 5), typical=(1, 12, 12, 5), layout="NHWC")


def test_any_size_and_batch_runs_without_a_compiler(conv, monkeypatch):
    monkeypatch.setattr(Compiler, "run", lambda *_: pytest.fail("the compiler ran"))
    for shape in (1, 4, 3, 3), (1, 4, 40, 7), (3, 4, 5, 9), (3, 4, 8, 4), (1, 4, 200, 300), (1, 4, 3, 3):
        x = noise(*shape)
        for given in x, x, {"x": x}, x.astype(np.float64):
            assert_convolved(conv(given), x)
        out = np.empty_like(conv(x))
        assert conv(x, out=out) is out
        assert_convolved(out, x)
    assert_convolved(conv.with_weights(-WEIGHT)(x), x, -WEIGHT)


def test_it_describes_its_open_ports(conv):
    assert (conv.signature.inputs[0].shape, conv.signature.outputs[0].shape) == ((1, 4, None, None), (1, 8, None, None))
    assert "(1, 4, None, None)" in repr(conv)
    assert conv.threads == 2  # though the typical size has work for only one


@pytest.mark.parametrize(
    "shape, message",
    [
        ((1, 4, 2, 9), r"\(1, 4, 2, 9\), which does not fit Conv2d\(4, 8, \(?3.*expected at least"),
        ((1, 4, 0, 9), "axis 2 is 0; expected at least 1"),
        ((1, 5, 9, 9), r"expected \(1, 4, None, None\)$"),
        ((4, 9, 9), r"expected \(1, 4, None, None\)$"),
        ((0, 4, 9, 9), "none empty"),
        ((1, 4, 2**25, 9), "expected at most"),
        ((1, 4, 2**20, 2**20), "elements"),
    ],
)
def test_a_misfit_is_refused_before_anything_is_allocated(conv, shape, message, monkeypatch):
    monkeypatch.setattr(memory, "allocate", None)
    monkeypatch.setattr(memory, "allocate_growing", None)
    with pytest.raises(lg.SpecError, match=message):
        conv(np.broadcast_to(np.float32(0), shape))


def test_out_must_have_the_shape_that_the_input_leads_to(conv):
    out = np.zeros((1, 8, 5, 5), np.float32)
    for _ in range(2):
        with pytest.raises(lg.SpecError, match=r"out is \(1, 8, 5, 5\); expected \(1, 8, 6, 6\)"):
            conv(noise(1, 4, 8, 8), out=out)
    assert not out.any()


@pytest.mark.parametrize(
    "layout, shape, hint", [("NCHW", (1, 5, 4, 4), "(1, 5, None, None)"), ("NHWC", (1, 4, 4, 5), "(1, None, None, 5)")]
)
def test_a_fixed_kernel_says_how_to_take_any_size(layout, shape, hint):
    with pytest.raises(lg.SpecError, match=re.escape(hint)):
        lg.compile(POOL, shape, layout=layout)(np.zeros((*shape[:2], 6, shape[3])))


@pytest.mark.parametrize(
    "typical, message",
    [
        ((1, 5, 9, 9), "typical is"),
        ((4, 9, 9), "typical is"),
        ((1, 4, None, 9), r"typical\[2\] is None"),
        ({"y": (1, 4, 9, 9)}, "a key of typical"),
        ((1, 4, 2, 2), "expected"),
    ],
)
def test_a_bad_typical_size_is_refused(typical, message):
    with pytest.raises(lg.SpecError, match=message):
        lg.generate(CONV, (1, 4, None, None), typical=typical)


def test_another_typical_size_is_another_entry_in_the_cache(conv):
    other = lg.compile(CONV, (1, 4, None, None), typical=(1, 4, 90, 90), threads=2)
    assert other.library is not conv.library


def test_threads_call_with_different_sizes_at_once(conv):
    inputs = [noise(1, 4, *RANDOM.integers(3, 120, 2)) for _ in range(12)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(conv, inputs * 20))
    for x, y in zip(inputs, results):
        assert_convolved(y, x)
    np.testing.assert_equal(results, results[:12] * 20)


def test_the_workspace_follows_the_largest_size_in_use(conv, monkeypatch):
    sizes, allocate = [], memory.allocate_growing
    monkeypatch.setattr(memory, "allocate_growing", lambda size: sizes.append(size) or allocate(size))
    library = SimpleNamespace(function=lambda *_, **__: lambda *_: 0)
    call = entry_points.OpenEntryPoint(library, conv.signature, "run", 0, 1).measured
    for needed in [1000, 10**6] * memory.PATIENCE + [2 * 10**6]:
        call(needed)
    assert sizes == [1000, 10**6]
    for _ in range(memory.PATIENCE + 1):
        call(1000)
    assert sizes[2:] == sizes[:1]


def test_a_small_result_does_not_hold_a_far_larger_ones_memory():
    spare, floats = memory.spares(), memory.RECYCLED_FROM
    memory.Results((8 * floats,), spare=spare).new().fill(7)
    assert (memory.Results((4 * floats,), spare=spare).new() == 7).all()
    assert (memory.Results((20 * floats,), spare=spare).new()[:floats] == 7).all()  # it had room to grow
    small = memory.Results((floats,), spare=spare)
    small.new()
    assert sorted(each.written for each in spare) == [4 * floats, 80 * floats]
    for _ in range(memory.PATIENCE + 1):
        small.new(), memory.Results((1,), spare=spare).new()
    assert [each.written for each in spare] == [4 * floats]


def test_it_pickles_and_forks(conv):
    x = noise(1, 4, 150, 170)
    y = conv(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(conv))(x), y)
    with multiprocessing.get_context("fork").Pool(1) as child:
        np.testing.assert_array_equal(child.apply_async(conv, [x]).get(60), y)


def test_check_tries_sizes_that_the_network_takes(conv):
    assert conv.check()["y"] < 5e-5 and conv.check(noise(2, 4, 3, 8))["y"] < 5e-5
    request = Request.of(lg.Conv2d(4, 8, 7), (None, 4, None, None), typical=(1, 4, 100, 100))
    shapes = [request.at(axes).shapes["x"] for axes in trial_sizes(request)]
    assert shapes[0] == (1, 4, 100, 100) and len(set(shapes)) == 4
    assert {shape[0] for shape in shapes} == {1, 2} and 7 <= min(min(shape[2:]) for shape in shapes) < 20


def test_indices_and_backward_follow_the_size(pool):
    for shape in (1, 2, 2, 5), (2, 9, 8, 5), (2, 8, 9, 5):
        x = noise(*shape)
        y, indices = pool(x)
        np.testing.assert_equal((y, indices), lg.reference(POOL, x, layout="NHWC"))
        dy, planes = noise(*y.shape), np.zeros(x.transpose(0, 3, 1, 2).shape, np.float32)
        planes.flat[indices] = dy
        dx = planes.transpose(0, 2, 3, 1)
        np.testing.assert_array_equal(pool.backward(dy, indices), dx)
        pool(noise(1, 30, 30, 5))
        np.testing.assert_array_equal(pool.backward(dy, indices, shape=shape), dx)
        np.testing.assert_array_equal(pool.backward(dy, indices, into=np.ones_like(x)), dx + 1)
    with pytest.raises(lg.SpecError, match="expected the input's shape as shape="):
        pool.backward(dy, indices)
    with pytest.raises(lg.SpecError, match="the shape of dy"):
        pool.backward(dy, indices, shape=(2, 20, 20, 5))


@dataclass
class Masked(Source):
    def declared_shapes(self):
        return {"pixels": (1, None, 3), "gain": (1, None, 1)}

    def input_dtypes(self):
        return {"pixels": DType.UINT8, "gain": DType.FLOAT32}

    def graph(self, shapes):
        builder = Builder()
        inputs = [builder.input(name, shapes[name], dtype) for name, dtype in self.input_dtypes().items()]
        builder.label = 'the "product"'
        return builder.finish({"y": builder.map(X * Y, *inputs)})


def test_several_typed_inputs_must_agree():
    kernel = lg.compile(Masked(), typical={"pixels": (1, 9, 3), "gain": (1, 9, 1)})
    pixels, gain = RANDOM.integers(256, size=(1, 21, 3)), noise(1, 21, 1)
    np.testing.assert_array_equal(kernel({"gain": gain, "pixels": pixels}), pixels.astype(np.float32) * gain)
    with pytest.raises(lg.SpecError, match=r'gain is \(1, 20, 1\), which does not fit the "product"'):
        kernel(pixels, gain[:, 1:])


def test_cuda_refuses_open_sizes():
    with pytest.raises(lg.SpecError, match=r"shape is \(1, 4, None, None\); expected fixed sizes"):
        lg.generate(POOL, (1, 4, None, None), target="cuda")
