"""Exports whose sizes are open."""

import json
import pickle

import numpy as np
import pytest
from c_programs import STRICT, build_example, needs, run, sources
from command_line import layergen  # noqa: F401

import layergen as lg

LAYERS = """
[conv]
layer = "Conv2d(3, 5, 3, stride=2, activation='relu')"
shape = ["_", 3, "_", "_"]
typical = [1, 3, 30, 40]

[pool]
layer = "MaxPool2d(2, return_indices=True)"
shape = [1, "_", "_", 4]
typical = [1, 20, 20, 4]
layout = "NHWC"

[fixed]
layer = "AvgPool2d(2)"
shape = [1, 2, 4, 4]
"""

MISFITS = r"""
#include <assert.h>
#include <string.h>
#include "lib.h"

int main(void)
{
    const ptrdiff_t bad[] = {0, -1, PTRDIFF_MIN, PTRDIFF_MAX, PTRDIFF_MAX / 2 + 1}, large = 1 << 23;
    for (int axis = 0; axis < 4; axis++)
        for (int i = 0; i < 7; i++) {
            conv_sizes sizes = {.input0 = {1, 3, 9, 9}, .output0 = {7, 7, 7, 7}, .workspace_bytes = 7};
            if (i < 5)
                sizes.input0[axis] = bad[i];
            else if (i == 5)
                sizes.input0[0] = sizes.input0[2] = sizes.input0[3] = large; /* each fits, but not their product */
            else
                sizes.input0[0] = sizes.input0[2] = sizes.input0[3] = bad[axis + 1];
            assert(conv_measure(&sizes, 2) == 4 && *sizes.misfit.subject);
            assert(!memcmp(sizes.output0, (ptrdiff_t[]){7, 7, 7, 7}, sizeof sizes.output0));
            assert(sizes.workspace_bytes == 7);
            assert(conv_run(NULL, &sizes, NULL, NULL, NULL, 2) == 3);
        }
    conv_sizes sizes = {.input0 = {2, 3, 9, 2}};
    assert(conv_measure(&sizes, 2) == 4 && strstr(sizes.misfit.layer, "Conv2d"));
    sizes.input0[3] = 3;
    assert(conv_measure(&sizes, 0) == 3 && conv_measure(&sizes, 2147483647) % 4 == 0 && conv_measure(&sizes, 2) == 0);
    assert(!memcmp(sizes.output0, (ptrdiff_t[]){2, 5, 4, 1}, sizeof sizes.output0));
    assert(conv_sizes_bytes() == sizeof sizes);
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open")
    (folder / "layers.toml").write_text(LAYERS)
    targets = ["native", "portable"]
    return lg.export(folder / "layers.toml", folder / "lib", name="lib", backward=True, build=True, targets=targets)


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs("clang"))])
def test_the_example_checks_several_sizes(library, compiler):
    printed = run(library, build_example(library, compiler), "-t", 2)
    assert printed.count("conv at ") == printed.count("conv output0: ok") == 4
    assert "conv at 1x3x30x40" in printed and printed.count("pool output1: ok") == 4


def test_measure_refuses_hostile_shapes_and_writes_no_result(library, tmp_path):
    (tmp_path / "main.c").write_text(MISFITS)
    checks = "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"
    files = [path for path in sources(library) if path.name.startswith("conv")]
    run(tmp_path, "cc", *checks, "-I", library, "main.c", *files, "-lm", "-o", "main")
    run(tmp_path, "./main")


@needs("c++")
def test_the_header_suits_cpp(library, tmp_path):
    (tmp_path / "main.cc").write_text('#include "lib.h"\nint f() { conv_sizes s{}; return conv_measure(&s, 1); }\n')
    run(tmp_path, "c++", *STRICT[1:], "-I", library, "-fsyntax-only", "main.cc")


def test_the_manifest_describes_open_ports(library):
    manifest = json.loads((library / "lib.layergen.json").read_text())
    assert manifest["format_version"] == 3
    assert manifest["kernels"]["conv"]["signature"]["outputs"][0]["shape"] == [None, 5, None, None]


def test_it_runs_from_python(library):
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((2, 3, 17, 60)), random.standard_normal((5, 3, 3, 3))
    conv = pickle.loads(pickle.dumps(lg.load_export(library, "conv").with_weights(weight)))
    expected = lg.reference(lg.Conv2d(3, 5, 3, stride=2, activation="relu"), x, weight)
    np.testing.assert_allclose(conv(x), expected, atol=1e-4)
    with pytest.raises(lg.SpecError, match="does not fit Conv2d"):
        conv(x[:, :, :2])

    pool, x = lg.load_export(library, "pool"), random.standard_normal((1, 7, 5, 4), np.float32)
    y, indices = pool(x)
    dx = pool.backward(y, indices)
    assert np.count_nonzero(dx) == y.size and np.array_equal(dx[dx != 0], x[dx != 0])


def test_the_commands_take_open_shapes(layergen, tmp_path):  # noqa: F811
    layer = "Conv2d(4, 8, 3)", "--shape", "_,4,_,_", "--typical", "1,4,12,12", "--threads", 1
    assert "kernel_measure" in layergen("show", *layer)
    assert "won" in layergen("show", *layer, "--plan")
    assert layergen("check", *layer).startswith("ok")
    timed = json.loads(layergen("bench", *layer, "--seconds", 0, "--json"))
    assert (timed["shapes"], timed["typical"]) == ({"x": [None, 4, None, None]}, {"x": [1, 4, 12, 12]})
    layergen("report", *layer, "--seconds", 0, "--output", tmp_path / "page.html")
    assert "timed at 1x4x12x12" in (tmp_path / "page.html").read_text()
    layergen("export", *layer, "--target", "portable", "--output", tmp_path / "out")
    assert "conv2d at 1x4x12x12" in (tmp_path / "out/example/main.c").read_text()
    assert "typical is" in layergen("show", *layer[:3], "--typical", "1,5,12,12", status=2)


def test_antialiased_indices_have_a_shape_of_their_own(tmp_path):
    options, x = {"size": 2, "stride": 2, "antialiasing": 1}, np.random.default_rng(0).random((1, 2, 7, 9), np.float32)
    with pytest.raises(lg.SpecError, match="return_indices is False"):
        lg.export(lg.darknet.maxpool(**options), tmp_path / "lib", (1, 2, None, None), name="lib", backward=True)
    layer = lg.darknet.maxpool(**options, return_indices=True)
    pool = lg.load_export(lg.export(layer, tmp_path / "lib", (1, 2, None, None), name="lib", backward=True, build=True))
    y, indices = pool(x)
    np.testing.assert_allclose(pool.backward(y, indices), lg.compile(layer, x.shape).backward(y, indices), atol=1e-6)
    with pytest.raises(lg.SpecError, match="the shape of indices"):
        pool.backward(y, np.zeros(y.shape, np.int32))
