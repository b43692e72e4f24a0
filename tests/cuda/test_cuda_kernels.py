"""The emitted kernels: run on the host, built by nvcc, and run on a GPU if there is one."""

import os
import re

import cuda_cases
import numpy as np
import pytest
from c_programs import needs, run

import layergen as lg
from layergen.cuda.dlpack import borrow
from layergen.cuda.kernel import CudaKernel
from layergen.cuda.program import CudaProgram
from layergen.driver.request import Request

GROUPS = {
    "darknet": lambda: list(cuda_cases.darknet_cases()),
    "chosen": cuda_cases.chosen_cases,
    "random": lambda: list(map(cuda_cases.random_case, range(12))),
}


@needs("g++")
@pytest.mark.parametrize("group", GROUPS)
def test_on_the_host(group, tmp_path):
    cuda_cases.check_on_host(GROUPS[group](), tmp_path)


@needs("nvcc")
@pytest.mark.parametrize("architecture", [75, 90])
def test_nvcc_neither_warns_nor_spills(architecture, tmp_path):
    groups = GROUPS if os.environ.get("NVCC_ALL_CASES") else ["chosen"]  # all take as long again as the other tests
    cases = [case for group in groups for case in GROUPS[group]()]
    (tmp_path / "all.cu").write_text("".join(case.program(f"pool{at}").source for at, case in enumerate(cases)))
    said = run(tmp_path, "nvcc", "-cubin", f"-arch=sm_{architecture}", "-Xptxas=-v", "-Werror=all-warnings", "all.cu")
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", said)) == {"0"}


@pytest.mark.parametrize(("side", "offsets"), [(2**9, "int"), (2**13, "long long")])
def test_offsets_are_as_wide_as_the_size_needs(side, offsets):
    assert f"using index_t = {offsets};" in lg.generate(lg.AvgPool2d(2), (4, 16, side, side), target="cuda").source


def test_a_backward_pass_needs_indices_that_fit():
    with pytest.raises(lg.SpecError, match="int32 indices reach"):
        CudaProgram(Request.of(lg.MaxPool2d(2), (4, 16, 2**13, 2**13)), backward=True)


@needs("nvcc", "nvidia-smi")
@pytest.mark.parametrize("group", GROUPS)
def test_on_a_gpu(group):
    for case in GROUPS[group]():
        try:
            pool = CudaKernel(case.request)
        except lg.BuildError as error:
            if "no GPU" in str(error):
                pytest.skip("needs a GPU")
            raise
        cuda_cases.assert_forward(case, pool.by_name(case.x).values())
        reads, dx = cuda_cases.backward_of(case)
        cuda_cases.assert_gradient(case, first := pool.backward(*reads), dx)
        np.testing.assert_array_equal(pool.backward(*reads), first)


@needs("nvcc", "nvidia-smi")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_real_device_arrays_on_a_stream_of_their_own(library):
    module, case = pytest.importorskip(library), cuda_cases.chosen_cases()[0]
    if not module.cuda.is_available():
        pytest.skip("needs a GPU")
    pool, (reads, dx) = CudaKernel(case.request), cuda_cases.backward_of(case)
    stream, place = module.cuda.Stream(), {"device": "cuda"} if library == "torch" else {}
    with module.cuda.stream(stream) if library == "torch" else stream:
        x, dy = (module.asarray(array, **place) for array in (case.x, reads[0]))
        y, indices = pool(x)
        results = y, indices, pool.backward(dy, indices)
        assert {type(result) for result in results} == {type(x)}
        *forward, backward = (np.array(result.tolist(), like.dtype) for result, like in zip(results, (*reads, case.x)))
    cuda_cases.assert_forward(case, forward)
    cuda_cases.assert_gradient(case, backward, dx)


def test_dlpack_is_read_as_pytorch_writes_it():
    tensor = pytest.importorskip("torch").ones(3, 1, 4, 5)[1:]
    view = borrow("x", tensor)
    assert view[1:] == (tensor.data_ptr(), False, (2, 1, 4, 5), "float32", True, True)
    assert borrow("x", tensor.permute(0, 2, 3, 1)).contiguous and not borrow("x", tensor.mT).contiguous
