"""Pooling layers with inputs and expected results, and a way to run their CUDA on the host."""

import json
import random
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import random_specs
from c_programs import run
from folders import CONFORMANCE

import layergen as lg
from layergen.checking.check import expected_of
from layergen.cuda import plan
from layergen.cuda.program import CudaProgram
from layergen.driver.request import Request
from layergen.graph.gradient import gradient

STAND_IN = Path(__file__).with_name("stand_in")
LAYOUTS = ("NCHW", "NHWC")
maxpool = lg.darknet.maxpool

# Every kind of kernel, with packs, teams, long sums and several passes.
CHOSEN = [
    (lg.MaxPool2d(3, 2, 1, return_indices=True), (2, 4, 9, 16)),
    (lg.MaxPool2d(3, 1, 2, 2, return_indices=True), (1, 6, 7, 12)),
    (lg.MaxPool2d(13, 2, 6, return_indices=True), (2, 4, 15, 40)),
    (lg.MaxPool2d((1, 40), (1, 20)), (1, 2, 2, 100)),
    (lg.AvgPool2d(5, 1, 2, count_include_pad=False), (1, 4, 7, 12)),
    (lg.AvgPool2d(9, 1, 4), (1, 4, 12, 12)),
    (lg.GlobalAvgPool2d(), (2, 12, 70, 60)),
    (maxpool(size=25, return_indices=True), (1, 2, 26, 26)),
    (maxpool(size=3, stride=2, antialiasing=1, return_indices=True), (1, 4, 8, 12)),
    (maxpool(maxpool_depth=1, out_channels=2, return_indices=True), (2, 40, 2, 2)),
]


class Case(NamedTuple):
    """Arrays are in the layout. `recorded` has any results that come from elsewhere than the reference."""

    request: Request
    x: np.ndarray
    recorded: dict
    wide: bool = False

    def __repr__(self):
        return f"{self.request.layer} on {self.x.shape} {self.request.options.layout}"

    def program(self, name):
        with patch.object(plan, "NARROW_LIMIT", 0 if self.wide else plan.NARROW_LIMIT):
            program = CudaProgram(self.request, name, backward=True)
            assert program.source and program.plan.wide == self.wide
        return program


def in_layout(array, layout):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1) if layout == "NHWC" else array)


def darknet_cases():
    """They take turns at the two layouts."""
    for number, path in enumerate(sorted((CONFORMANCE / "darknet/layers").glob("*.npz"))):
        recorded, layout = dict(np.load(path)), LAYOUTS[number % 2]
        params = json.loads(str(recorded.pop("params")))
        indices = {"return_indices": True} if params["type"] == "maxpool" else {}
        spec = getattr(lg.darknet, params["type"])(**params["options"], **indices)
        recorded = {name: in_layout(array, layout) for name, array in recorded.items()}
        yield Case(Request.of(spec, recorded["x"].shape, layout=layout), recorded["x"], recorded)


def made_up(spec, shape, layout, seed):
    """A plain maximum gets ties, NaN and infinities."""
    values = np.random.default_rng(seed)
    x = values.standard_normal(shape, np.float32)
    if hasattr(spec, "return_indices") and not getattr(spec, "antialiasing", 0):
        x = np.where(values.random(shape) < 0.02, np.float32("nan"), x.round())
        x[0, 0] = -np.inf
    x = in_layout(x, layout)
    return Case(Request.of(spec, x.shape, layout=layout), x, {}, wide=seed % 3 == 0)


def chosen_cases():
    pairs = [(case, layout) for case in CHOSEN for layout in LAYOUTS]
    return [made_up(*case, layout, seed) for seed, (case, layout) in enumerate(pairs)]


def random_case(seed):
    rng = random.Random(seed)
    while True:
        shape = rng.randint(1, 3), rng.choice([1, 2, 3, 4, 6, 8, 20]), rng.randint(1, 24), rng.randint(1, 24)
        with suppress(lg.SpecError):
            spec = rng.choice([random_specs.max_pool, random_specs.avg_pool, random_specs.darknet_pool])(rng, shape)
            case = made_up(spec, shape, rng.choice(LAYOUTS), seed)
            case.request.graph()
            return case


def backward_of(case):
    """What the backward pass is given, and what it should make of that."""
    request, layer = case.request, case.request.layer
    if hasattr(layer, "return_indices"):
        request = Request.of(replace(layer, return_indices=True), case.x.shape, layout=request.options.layout)
    y, *indices = request.evaluate([case.x])
    dy = case.recorded.get("dy", np.random.default_rng(0).integers(-9, 9, y.shape)).astype(np.float32)
    (dx,) = gradient(request.graph(), accumulate=False).evaluate(request.in_nchw([dy, *indices]))
    dx = case.recorded.get("dx_true", case.recorded.get("dx", in_layout(dx, request.options.layout)))
    return [dy, *indices], dx


def assert_forward(case, results):
    for expected, name, actual in zip(expected_of(case.request, [case.x]), ("y", "indexes"), results):
        expected.compare(f"{name} of {case}", actual)
        if name in case.recorded:
            tolerance = 1e-5 if expected.tolerance else 0
            np.testing.assert_allclose(actual, case.recorded[name], tolerance, tolerance / 10, err_msg=repr(case))


def assert_gradient(case, actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=repr(case))


def check_on_host(cases, folder):
    """Builds one program of them all under the sanitizers, and runs it on aligned and unaligned buffers."""
    programs = [case.program(f"pool{number}") for number, case in enumerate(cases)]
    backwards = list(map(backward_of, cases))
    calls, given = [], b""
    for case, program, (reads, _) in zip(cases, programs, backwards):
        name, outputs = program.name, ", ".join(["y", "i"][: len(program.signature.outputs)])
        forward = f"[](const float *x, float *y, int32_t *i, void *w) {{ return {name}_run(0, x, {outputs}, w, 0); }}"
        sizes = f"{case.x.size}, {reads[0].size}, {sum(each.size for each in reads[1:])}"
        calls.append(f"run({forward}, {name}_gradient, {name}_backward, {sizes}, {name.upper()}_WORKSPACE_BYTES(0));")
        given += 2 * b"".join(array.tobytes() for array in (case.x, *reads))
    text = ['#include "main.h"', *(program.source for program in programs), "int main() {", *calls, "}"]
    (folder / "all.cu").write_text("\n".join(text))
    run(folder, STAND_IN / "nvcc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "all.cu", "-o", "all")
    result = subprocess.run([folder / "all"], input=given, capture_output=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert result.returncode == 0, result.stderr.decode()

    start = 0
    for case, program, (reads, dx) in zip(cases, programs, backwards):
        for _ in ("aligned", "unaligned"):
            arrays = []
            for like in (*reads, case.x, case.x):
                arrays.append(np.ndarray(like.shape, like.dtype, result.stdout, start))
                start += like.nbytes
            assert_forward(case, arrays[: len(program.signature.outputs)])
            assert_gradient(case, arrays[-2], dx)
            np.testing.assert_array_equal(arrays[-1], 2 * arrays[-2], repr(case))
