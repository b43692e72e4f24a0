"""Exports, built and run from plain C."""

import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from c_programs import STRICT, build_example, needs, on_x86, run, sources
from folders import ROOT

import layergen as lg
from layergen.graph import Builder, Source
from layergen.ops import Axis, Window, X, Y, call

NAMES = ("input.1", "input1", "int", "*/ #error ??/\n\\", "größe /*")


@dataclass
class Awkward(Source):
    """A small network, whose tensors have names that are hard on C."""

    def declared_shapes(self):
        return {NAMES[0]: (1, 16, 13, 11), NAMES[1]: (1, 16, 1, 1)}

    def graph(self, shapes):
        builder, random = Builder(), np.random.default_rng(0)
        image, scale = (builder.input(name, shape) for name, shape in shapes.items())
        builder.label = NAMES[3]
        window = Window(Axis(3, before=1, after=1), Axis(3, before=1, after=1))
        features = builder.conv(image, random.normal(size=(16, 16, 3, 3)), random.normal(size=16), window)
        scaled = builder.map(call("relu", X * Y), features, scale)
        builder.label = "scratch packed"
        mean = builder.reduce("mean", scaled, (2, 3))
        return builder.finish(dict(zip(NAMES[2:], (scaled, mean, image))))


LAYERS = """
[bare]
layer = "Conv2d(3, 5, 3, stride=2, padding=1, activation='tanh')"
shape = [1, 3, 9, 11]

[unbiased]
layer = "Linear(7, 3, bias=False)"
shape = [2, 7]

[pool]
layer = "darknet.maxpool(size=3, stride=2, antialiasing=1, return_indices=True)"
shape = [2, 9, 8, 19]
layout = "NHWC"
"""

CALLER = r"""
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"
#include "lib.h"

static void *packed;
static float image[NET_INPUT0_FLOATS], scale[NET_INPUT1_FLOATS];
typedef struct { float a[NET_OUTPUT0_FLOATS], b[NET_OUTPUT1_FLOATS], c[NET_OUTPUT2_FLOATS]; } results;

/* Buffers of exactly the stated sizes, at awkward addresses. */
static char *odd(size_t bytes) { return (char *)memset(malloc(bytes + 1), 0xFF, bytes + 1) + 1; }

static void *forward(void *out)
{
    results *r = (results *)out;
    char *workspace = odd(NET_WORKSPACE_BYTES(3));
    for (int threads = 1; threads <= 3; threads++)
        assert(net_run(packed, image, scale, r->a, r->b, r->c, workspace, threads) == 0);
    assert(net_run(packed, image, scale, r->a, r->b, r->c, workspace, 0) == 3);
    free(workspace - 1);
    return NULL;
}

static void pooling(int threads)
{
    static float x[POOL_INPUT0_FLOATS], y[POOL_OUTPUT0_FLOATS], dx[POOL_INPUT0_FLOATS], before[POOL_INPUT0_FLOATS];
    static int32_t indices[POOL_OUTPUT1_FLOATS];
    char *workspace = odd(POOL_WORKSPACE_BYTES(threads));
    for (int i = 0; i < POOL_INPUT0_FLOATS; i++)
        x[i] = (float)(1 + i % 23);
    assert(pool_run(NULL, x, y, indices, workspace, threads) == 0);
    assert(pool_backward(y, indices, dx, workspace, threads) == 0);
    assert(memcmp(dx, before, sizeof dx) != 0);
    memcpy(before, dx, sizeof dx);
    indices[POOL_OUTPUT1_FLOATS - 1] = 0;
    assert(pool_backward(y, indices, dx, workspace, threads) == 2);
    assert(memcmp(dx, before, sizeof dx) == 0);
    free(workspace - 1);
}

int main(void)
{
    static results alone, together[2];
    for (int i = 0; i < NET_INPUT0_FLOATS; i++)
        image[i] = scale[i % NET_INPUT1_FLOATS] = (float)(i % 7);
    packed = odd(NET_PACKED_BYTES);
    assert(net_pack(net_weights, packed) == 0);
    char *workspace = odd(NET_WORKSPACE_BYTES(1));
    assert(net_run(packed, image, scale, alone.a, alone.b, alone.c, workspace, 1) == 0);

    pthread_t callers[2];
    pthread_attr_t small;
    pthread_attr_init(&small);
    assert(pthread_attr_setstacksize(&small, 128 * 1024) == 0);
    for (int i = 0; i < 2; i++)
        assert(pthread_create(&callers[i], &small, forward, &together[i]) == 0);
    for (int i = 0; i < 2; i++) {
        pthread_join(callers[i], NULL);
        assert(memcmp(&alone, &together[i], sizeof alone) == 0);
    }

    /* One member of the caller's own team calls: a barrier that bound to this region would hang. */
#pragma omp parallel num_threads(2)
#pragma omp master
    forward(&together[0]);

    pooling(1);
    pooling(3);
    assert(unbiased_pack(image, image, packed) == 3);
    free(workspace - 1);
    free((char *)packed - 1);
    return 0;
}
"""


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Has every target, so that it builds on any machine."""
    folder = tmp_path_factory.mktemp("net") / "with a space"
    return lg.export(Awkward(), folder, name="net", targets=["avx512", "avx2", "neon", "portable"], embed_weights=True)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "layers.toml").write_text(LAYERS)
    return lg.export(folder / "layers.toml", folder / "lib", name="lib", targets="native", backward=True)


@pytest.fixture(scope="module")
def plain_example(net):
    return build_example(net, "cc")


def test_the_example_passes_without_openmp(net, plain_example):
    assert run(net, plain_example, "-t", 2).count(": ok") == 3


def test_the_example_notices_a_wrong_result(net, plain_example, tmp_path):
    recorded = np.fromfile(net / "example/net.expected", "<f4")
    recorded[100] += 0.001 * recorded.max()
    recorded.tofile(tmp_path / "net.expected")
    assert "output0: FAILED in 1 of" in run(tmp_path, plain_example, status=1)


@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize("cpu", ["Haswell", "Nehalem"])
def test_a_lesser_cpu_takes_a_lesser_target(net, plain_example, cpu):
    assert run(net, "qemu-x86_64", "-cpu", cpu, plain_example).count(": ok") == 3


def test_a_cpu_with_no_target_is_told_so(tmp_path):
    foreign = "neon" if platform.machine() == "x86_64" else "avx2"
    folder = lg.export(lg.ReLU(), tmp_path / "relu", (1, 8), name="relu", targets=foreign)
    assert "none of the exported targets" in run(folder, build_example(folder), status=2)


@on_x86
@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_neon_under_emulation(net, tmp_path):
    folder = shutil.copytree(net, tmp_path / "arm")
    program = build_example(folder, "aarch64-linux-gnu-gcc", "-fopenmp")
    assert "net_run_neon" in run(folder, "aarch64-linux-gnu-nm", program)
    assert run(folder, "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program, "-t", 3).count(": ok") == 3


@needs("clang")
def test_clang_has_no_warnings(net, library):
    assert run(library, build_example(library, "clang"), "-t", 2).count(": ok") == 4
    assert run(net, "clang", *STRICT, "-fopenmp", "-fsyntax-only", *sources(net), *sources(library)) == ""


@needs("clang")
@pytest.mark.parametrize("layer", [lg.MaxPool2d(2), lg.AvgPool2d(2), lg.Conv2d(4, 4, 1)], ids=repr)
def test_the_joined_source_has_nothing_unused(layer, tmp_path):
    (tmp_path / "kernel.c").write_text(lg.generate(layer, (1, 4, 6, 6)).source)
    assert run(tmp_path, "clang", *STRICT, "-fsyntax-only", "kernel.c") == ""


def test_two_exports_in_one_program_on_small_stacks_under_the_sanitizers(net, library, tmp_path):
    (tmp_path / "caller.c").write_text(CALLER)
    flags = ["-O1", *STRICT, "-fopenmp", "-pthread", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run(tmp_path, "cc", *flags, "-I", net, "-I", library, "caller.c", *sources(net), *sources(library), "-lm")
    assert run(tmp_path, "./a.out") == ""


@needs("nm")
def test_objects_have_prefixed_symbols_small_frames_and_no_state(net, tmp_path):
    run(tmp_path, "cc", "-O2", "-c", "-Wframe-larger-than=16384", "-Werror", "-I", net, *sources(net))
    symbols = re.findall(r"^[0-9a-f ]+ (\w) (\S+)$", run(tmp_path, "nm", *tmp_path.glob("*.o")), re.MULTILINE)
    assert not [name for kind, name in symbols if kind in "bBdDC"]
    assert {name.partition("_")[0] for kind, name in symbols if kind in "TR"} == {"net"}
    assert not {name for kind, name in symbols if kind == "U"} & {"malloc", "calloc", "aligned_alloc"}


@needs("c++")
def test_headers_work_from_cpp(library, tmp_path):
    (tmp_path / "main.cpp").write_text('#include "lib.h"\nint main() { return pool_pack(nullptr, nullptr); }\n')
    run(tmp_path, "cc", "-c", *library.glob("pool*.c"))
    run(tmp_path, "c++", *STRICT[1:], "-I", library, "main.cpp", *tmp_path.glob("*.o"))
    assert run(tmp_path, "./a.out") == ""


def test_names_stay_text(net):
    header = (net / "net.h").read_text("ascii")
    assert all(f'"{name}"' in header for name in NAMES[:3])
    assert "* / #error" in header


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Quick to build. Its header has the name of a standard one."""
    folder, options = tmp_path_factory.mktemp("small") / "with a space", {"targets": "portable", "embed_weights": True}
    return lg.export(lg.Linear(3, 2), folder, (1, 3), name="math", weight=np.ones((2, 3)), **options)


@needs("make")
def test_make(small):
    assert "math output0: ok" in run(small / "example", "make", "check")


@pytest.mark.parametrize(
    "processor",
    [
        pytest.param("wasm32", marks=needs("make", "clang", "node")),
        pytest.param("arm-linux", marks=needs("make", "arm-linux-gnueabihf-gcc", "qemu-arm")),
    ],
)
def test_the_manuals_builds_for_other_processors(processor, tmp_path):
    if processor == "wasm32" and not Path("/usr/lib/wasm32-wasi").exists():
        pytest.skip("needs wasi-libc")
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "run.mjs").write_text(next(block for block in blocks if block.startswith("// run.mjs")))
    lg.export(Awkward(), tmp_path / "net", name="net", targets="portable", embed_weights=True)
    assert run(tmp_path, "sh", "-ec", next(block for block in blocks if processor in block)).count(": ok") == 3


@needs("cmake", "make")
def test_cmake(small, tmp_path):
    run(tmp_path, "cmake", "-S", small / "example", "-B", ".")
    run(tmp_path, "cmake", "--build", ".")
    assert "math output0: ok" in run(tmp_path, "./math_example")


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs("clang"))])
def test_only_a_file_of_the_right_size_is_embedded(small, tmp_path, compiler):
    run(tmp_path, compiler, *STRICT, "-c", "-I", small, small / "math_weights.c")
    for size in (31, 33):
        (tmp_path / "math.bin").write_bytes(bytes(size))
        assert ".org" in run(tmp_path, compiler, "-c", small / "math_weights.c", status=1)


def test_the_caller_in_the_manual(tmp_path):
    manual = (ROOT / "docs/export.md").read_text("utf-8")
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1])
    model = lg.Sequential([(lg.Linear(3, 2), np.ones((2, 3)), [2.5, 0])])
    lg.export(model, tmp_path / "net", (1, 3), name="net", targets="portable")
    assert run(tmp_path, "sh", "-c", re.search(r"^cc .*", manual, re.MULTILINE)[0]) == "2.5\n"


def test_a_large_output_is_sampled(tmp_path):
    pool = lg.MaxPool2d(1, return_indices=True)
    folder = lg.export(pool, tmp_path / "pool", (1, 2, 1024, 768), name="pool", targets="portable")
    assert (folder / "example/pool.expected").stat().st_size < 2**22
    assert run(folder, build_example(folder)).count(": ok") == 2


def test_an_image_past_2_gigabytes_exports_without_being_computed(tmp_path):
    conv, shape = lg.Conv2d(32, 32, 3, padding=1), (1, 32, 4200, 4200)
    folder = lg.export(conv, tmp_path, shape, name="huge", targets="portable")
    assert "#define HUGE_INPUT0_FLOATS 564480000\n" in (folder / "huge.h").read_text()
    assert "NOT CHECKED" in (folder / "example/main.c").read_text()
    assert run(folder, "cc", *STRICT, "-c", *sources(folder), "example/main.c") == ""
