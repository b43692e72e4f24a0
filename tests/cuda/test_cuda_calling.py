"""The target "cuda" from Python, end to end. NVCC names the stand-in, and device arrays are NumPy's in disguise."""

import ctypes
import json
import pickle
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from c_programs import needs, run
from command_line import layergen  # noqa: F401
from cuda_cases import STAND_IN

import layergen as lg
from layergen.cuda import dlpack

pytestmark = needs("g++")
SPEC = lg.darknet.maxpool(size=3, stride=2, return_indices=True)
X = np.random.default_rng(0).standard_normal((2, 4, 8, 8), np.float32)
Y, INDICES = lg.reference(SPEC, X)
DY = np.ones(Y.shape, np.float32)
DX = np.bincount(INDICES.ravel(), minlength=X.size).reshape(X.shape)
STREAMS = {0: 0, 1: 0x7000}  # the current one of each device
current = [0]


class Device(SimpleNamespace):
    def __str__(self):
        return f"{self.type}:{self.index}"


class FakeArray:
    """It exports NumPy's own capsule, relabelled as a GPU's and with a byte offset."""

    def __init__(self, values, device=0):
        self.values, self.shape, self.device = values, values.shape, Device(type="cuda", index=device, id=device)

    def __dlpack__(self, *, stream, **version):
        assert stream == -1 and current[-1] == self.device.index
        capsule = self.values.__dlpack__(**version)
        if version:
            tensor = dlpack.DLManagedTensorVersioned.from_address(
                dlpack._content(capsule, b"dltensor_versioned")
            ).tensor
        else:
            tensor = dlpack.DLTensor.from_address(dlpack._content(capsule, b"dltensor"))
        tensor.device_type, tensor.data, tensor.byte_offset = 2, tensor.data - 64, 64
        return capsule

    def detach(self):
        return self

    resolve_neg = detach

    def contiguous(self):
        return type(self)(np.ascontiguousarray(self.values), self.device.index)


class Tensor(FakeArray):
    pass


class CupyArray(FakeArray):
    def __dlpack__(self, *, stream):  # as before DLPack 1
        return super().__dlpack__(stream=stream)


@contextmanager
def on_device(device):
    current.append(getattr(device, "index", device))
    try:
        yield
    finally:
        current.pop()


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    cuda = SimpleNamespace(
        device=on_device,
        current_stream=lambda device: SimpleNamespace(cuda_stream=STREAMS[device.index]),
        Device=on_device,
        get_current_stream=lambda: SimpleNamespace(ptr=STREAMS[current[-1]]),
    )
    torch = SimpleNamespace(Tensor=Tensor, cuda=cuda, float32="f4", int32="i4", uint8="u1")
    torch.empty = lambda shape, dtype, device: Tensor(np.full(shape, 99, dtype), device.index)
    cupy = SimpleNamespace(ndarray=CupyArray, cuda=cuda, ascontiguousarray=CupyArray.contiguous)
    cupy.empty = lambda shape, dtype: CupyArray(np.full(shape, 99, dtype), current[-1])
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("NVCC", str(STAND_IN / "nvcc"))


@pytest.fixture
def pool():
    return lg.compile(SPEC, X.shape, target="cuda")


def last_launch():
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return tuple(map(int, getenv(b"STAND_IN_LAUNCH").split()))


def test_numpy_arrays_are_copied(pool):
    y, indices = pickle.loads(pickle.dumps(pool))(X.astype(np.float64))
    assert np.array_equal(y, Y) and np.array_equal(indices, INDICES)
    total = pool.backward(DY, indices.astype(np.int64))
    assert pool.backward(DY, indices, into=total) is total and np.array_equal(total, 2 * DX)
    assert np.array_equal(pool(X[:1])[1], INDICES[:1])
    assert pool.check() == {"y": 0, "indices": 0}


@pytest.mark.parametrize("kind", [Tensor, CupyArray])
@pytest.mark.parametrize("device", STREAMS)
def test_device_arrays_keep_their_kind_device_and_stream(pool, kind, device):
    x = X.copy()
    references = sys.getrefcount(x)
    y, indices = pool(kind(x, device))
    assert sys.getrefcount(x) == references
    assert last_launch() == (device, STREAMS[device]) and pool.runtime.current_device() == 0
    dx = pool.backward(kind(np.asfortranarray(DY), device), indices)
    for actual, expected in (y, Y), (indices, INDICES), (dx, DX):
        assert type(actual) is kind and actual.device.index == device and np.array_equal(actual.values, expected)
    assert pool.backward(kind(DY, device), indices, into=dx) is dx and np.array_equal(dx.values, 2 * DX)
    assert pool(kind(-x, device), out=(y, indices))[0] is y and np.array_equal(y.values, lg.reference(SPEC, -x)[0])


def moved_index(by):
    indices = INDICES.copy()
    indices[0, 0, 0, 0] += by
    return indices


def on_cpu(array):
    array.device.type = "cpu"
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": Tensor(INDICES, 1)}, "indices is on PyTorch's cuda:1; expected it on PyTorch's cuda:0"),
        ({"indices": CupyArray(INDICES)}, "indices is on CuPy's"),
        ({"indices": INDICES}, "indices is on the host"),
        ({"indices": None}, "indices are missing"),
        ({"indices": Tensor(INDICES.astype(np.int64))}, "dtype of indices is int64"),
        ({"indices": Tensor(moved_index(5))}, "cannot have given"),
        ({"indices": Tensor(moved_index(64))}, "cannot have given"),
        ({"indices": Tensor(moved_index(256))}, "cannot have given"),
        ({"dy": on_cpu(Tensor(DY))}, "dy is a tensor on cpu"),
        ({"dy": FakeArray(DY)}, "expected an array of PyTorch, CuPy or NumPy"),
        ({"dy": Tensor(DY.astype(np.float16))}, "dtype of dy is float16"),
        ({"dy": Tensor(DY[:, 1:])}, "shape of dy"),
        ({"into": Tensor(np.zeros_like(X, order="F"))}, "C-contiguous"),
        ({"into": Tensor(np.frombuffer(bytes(X.nbytes), np.float32).reshape(X.shape))}, "read-only"),
    ],
)
def test_bad_arrays_are_refused_with_nothing_written(pool, change, message):
    given = {"dy": Tensor(DY), "indices": Tensor(INDICES), "into": Tensor(np.zeros_like(X))} | change
    with pytest.raises(lg.SpecError, match=message):
        pool.backward(**given)
    assert not given["into"].values.any()


def test_results_may_not_overlap(pool):
    x = X.copy()
    with pytest.raises(lg.SpecError, match=r"out\[0\] overlaps x"):
        pool(Tensor(x), out=(Tensor(x.ravel()[-Y.size :].reshape(Y.shape)), Tensor(INDICES.copy())))
    assert np.array_equal(x, X)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("launch", lg.BuildError, "cannot launch.*too many resources"), ("allocation", MemoryError, "out of memory")],
)
def test_cuda_failures_write_nothing(pool, monkeypatch, fault, error, message):
    out = np.zeros_like(DY), np.zeros_like(INDICES)
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(error, match=message):
        pool(X, out=out)
    assert not out[0].any() and not out[1].any()
    monkeypatch.delenv("STAND_IN_FAULT")
    assert np.array_equal(pool(X)[0], Y)


@pytest.mark.parametrize(
    ("variable", "value", "message"), [("NVCC", "absent", "needs nvcc"), ("STAND_IN_FAULT", "device", "no GPU")]
)
def test_only_compiling_needs_nvcc_and_a_gpu(monkeypatch, tmp_path, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(lg.BuildError, match=message):
        lg.compile(SPEC, X.shape, target="cuda")
    assert "__global__" in lg.generate(SPEC, X.shape, target="cuda").source
    assert (lg.export(SPEC, tmp_path, X.shape, name="pool", targets=["cuda"]) / "pool.cu").exists()


def test_other_layers_and_mixed_targets_are_refused(tmp_path):
    with pytest.raises(lg.SpecError, match=r"ReLU.*expected a pooling layer"):
        lg.compile(lg.ReLU(), X.shape, target="cuda")
    with pytest.raises(lg.SpecError, match="expected a pooling layer"):
        lg.export(lg.Sequential([lg.MaxPool2d(2)]), tmp_path / "out", X.shape, name="net", targets="cuda")
    with pytest.raises(lg.SpecError, match="'cuda' alone"):
        lg.export(SPEC, tmp_path / "out", X.shape, name="pool", targets=["cuda", "portable"])
    assert not (tmp_path / "out").exists()


@needs("make")
def test_an_export_has_an_example_and_can_be_loaded(tmp_path):
    lg.export(SPEC, tmp_path, X.shape, name="pool", targets=["cuda"], backward=True, build=True)
    assert "pool: agrees with NumPy" in run(tmp_path / "example", "make", "check")
    loaded = lg.load_export(tmp_path)
    assert np.array_equal(loaded.backward(DY, loaded(X)[1]), DX)


def test_commands(layergen):  # noqa: F811
    source = repr(SPEC), "--shape", "2,4,8,8", "--target", "cuda"
    assert "cudaLaunchKernel" in layergen("show", *source)
    assert "3x3 maximum at stride 2x2" in layergen("show", *source, "--plan")
    assert "agrees with NumPy on cuda" in layergen("check", *source)
    record = json.loads(layergen("bench", *source, "--seconds", "0.01", "--json"))
    assert (record["gpu"], record["bytes_moved"]) == ("Stand-in", X.nbytes + 2 * DY.nbytes)
