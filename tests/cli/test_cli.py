import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import AWKWARD_NAME, CONV, ON_SMALL_INPUT, layergen, residual_model  # noqa: F401
from folders import SHARED_MODELS
from PIL import Image

import layergen as lg
from layergen import ops
from layergen.targets import INSTRUCTION_SETS, host
from layergen.toolchain import cache

# ruff: noqa: F811
DARKNET = SHARED_MODELS / "darknet"
COMMAND = [sys.executable, "-m", "layergen"]
LAYERS = f"""
[stem]
layer = "{CONV}"
shape = [1, 4, 6, 6]
weight = "w.npy"

[pool]
layer = "MaxPool2d(2)"
shape = [1, 4, 6, 6]
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Works in a folder with x.npy, w.npy and layers.toml. Gives the two arrays."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x, weight = random.integers(0, 100, (1, 4, 6, 6)), random.standard_normal((8, 4, 3, 3), np.float32)
    np.save("x.npy", x)
    np.save("w.npy", weight)
    Path("layers.toml").write_text(LAYERS)
    return x, weight


def assert_convolved(y, x, weight, bias=None):
    expected = lg.reference(lg.parse_layer(CONV), x, weight, bias)
    np.testing.assert_allclose(y, expected, atol=5e-5 * expected.max())


@pytest.mark.parametrize("shape", ["1,4,6,6", "1x4x6x6", "(1, 4, 6, 6)", "[1,4,6,6,]", "x=1 4 6 6"])
def test_show_pipes_the_source(layergen, shape):
    source = lg.generate(lg.parse_layer(CONV), (1, 4, 6, 6), target="neon").source
    assert layergen("show", CONV, "--shape", shape, "--target", "neon") == source


def test_show_highlights_on_a_terminal():
    reader, writer = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "show", CONV, *ON_SMALL_INPUT], stdout=writer, env=environment) as process:
        shown = os.read(reader, 1000)
        process.kill()
    os.close(reader)
    os.close(writer)
    assert b"\x1b[" in shown


def test_show_one_step_by_number_or_name(layergen, residual_model):
    words = "show", residual_model, "--layout", "nhwc"
    pool = layergen(*words, "--step", "pool")
    assert pool == layergen(*words, "--step", 2)
    assert pool in layergen(*words)
    assert "maxpool2x2" in pool
    assert "conv1x1" not in pool
    assert "from 0 to 2" in layergen(*words, "--step", 3, status=2)


def test_show_plan_says_what_lost(layergen):
    words = "show", "Conv2d(64, 64, 3)", "--shape", "1,30,30,64", "--layout", "NHWC", "--target", "avx2@zen5", "--plan"
    lines = layergen(*words).splitlines()
    assert any("won" in line and "Winograd" in line for line in lines)
    assert any("lost" in line and "direct" in line and "more work" in line for line in lines)
    lines = layergen(*words, "--algorithm", "direct").splitlines()
    assert any("lost" in line and "Winograd" in line and "not the algorithm asked for" in line for line in lines)


def test_show_assembly_of_one_step(layergen, residual_model):
    listing = layergen("show", residual_model, "--asm", "--step", "pool", "--target", "portable")
    assert "maxpool2x2" in listing
    assert "\tret" in listing
    assert "conv1x1" not in listing


@pytest.mark.skipif(host.architecture() != "x86_64", reason="NEON is the other architecture")
def test_assembly_for_another_architecture(layergen, monkeypatch):
    words = "show", CONV, *ON_SMALL_INPUT, "--asm", "--target", "neon"
    monkeypatch.setenv("CC", "cc")
    assert "cross compiler" in layergen(*words, status=2)
    monkeypatch.delenv("CC")
    if shutil.which("aarch64-linux-gnu-gcc"):
        assert "fmla" in layergen(*words)


def test_names_never_reach_the_terminal_as_escapes(layergen, residual_model):
    plan = layergen("show", residual_model, "--plan")
    assert r"[red]\x1b[2J</svg><script>$x_$ */ 猫" in plan
    refusal = layergen("show", AWKWARD_NAME + ".onnx", status=2)
    for shown in plan, refusal, layergen("show", residual_model), layergen("info", "\x1b[2J", status=2):
        assert "\x1b" not in shown


def test_check_takes_every_layer_of_a_file(layergen, files):
    lines = layergen("check", "layers.toml").splitlines()
    assert [line.split()[:2] for line in lines[::2]] == [["ok:", "stem"], ["ok:", "pool"]]
    assert lines[3] == "  y: exact"


def test_check_exits_with_1_on_a_wrong_result(layergen, monkeypatch):
    evaluate = ops.Conv.evaluate
    monkeypatch.setattr(ops.Conv, "evaluate", lambda *arrays: (evaluate(*arrays)[0] + 1,))
    assert "differs from NumPy" in layergen("check", CONV, *ON_SMALL_INPUT, status=1)


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f2", ">f8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_run_reads_any_real_array(layergen, files, dtype, order):
    x, weight = files
    x = x.astype(dtype, order)
    np.save("x.npy", x)
    layergen("run", CONV, "--weights", "w.npy", "--input", "x.npy", "--output", "y.NPZ")
    assert_convolved(np.load("y.NPZ")["y"], x, weight)


def test_run_with_archives_and_tables(layergen, files):
    x, weight = files
    np.savez_compressed("in.npz", x)
    np.savez("both.npz", weight=weight, bias=np.arange(8))
    layergen("run", CONV, "--weights", "both.npz", "-i", "in.npz", "-o", "y.npy")
    assert_convolved(np.load("y.npy"), x, weight, np.arange(8))
    layergen("run", "layers.toml", "--layer", "stem", "-i", "x.npy", "-o", "y.npy")
    assert_convolved(np.load("y.npy"), x, weight)


def test_run_saves_every_output_by_name(layergen, files, residual_model):
    x = np.random.default_rng(0).random((1, 16, 4, 4))
    np.save("x.npy", x)
    layergen("run", residual_model, "-i", "x.npy", "-o", "y.npz")
    with np.load("y.npz") as saved:
        assert saved.files == ["file", "pooled"]
        for actual, expected in zip(saved.values(), lg.reference(lg.load(residual_model), x)):
            np.testing.assert_allclose(actual, expected, atol=1e-4 * expected.max())
    assert "expected an .npz" in layergen("run", residual_model, "-i", "x.npy", "-o", "y.npy", status=2)


@pytest.mark.parametrize("output", ["x.npy", "w.npy", "soft.npy", "hard.npy"])
@pytest.mark.parametrize("source", [(CONV, "--weights", "w.npy"), ("layers.toml", "--layer", "stem")])
def test_no_output_overwrites_an_input(layergen, files, source, output):
    os.symlink("x.npy", "soft.npy")
    os.link("w.npy", "hard.npy")
    assert "also an input" in layergen("run", *source, "-i", "x.npy", "-o", output, status=2)
    assert np.array_equal(np.load("x.npy"), files[0])
    assert np.array_equal(np.load("w.npy"), files[1])


@pytest.mark.parametrize(("fault", "status"), [(OSError(28, "No space left on device"), 2), (KeyboardInterrupt(), 130)])
def test_a_failed_write_leaves_the_old_file(layergen, files, monkeypatch, fault, status):
    def fail(stream, array):
        stream.write(b"half")
        raise fault

    Path("y.npz").write_text("old")
    before = set(os.listdir())
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    layergen("run", CONV, "--weights", "w.npy", "-i", "x.npy", "-o", "y.npz", status=status)
    assert Path("y.npz").read_text() == "old"
    assert set(os.listdir()) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "COMMAND"),
        (["show", CONV], "--shape is missing"),
        (["show", CONV, "--shape", "1,a"], "not a list of sizes"),
        (["show", CONV, "--shape", "1,0,6,6"], "shape[1] is 0"),
        (["show", CONV, "--shape", "y=1,4,6,6"], "'y'"),
        (["show", CONV, *ON_SMALL_INPUT, *ON_SMALL_INPUT], "2 shapes"),
        (["show", CONV, *ON_SMALL_INPUT, "--threads", "0"], "threads is 0"),
        (["show", CONV, *ON_SMALL_INPUT, "--tune", "nan"], "tune is nan"),
        (["show", CONV, *ON_SMALL_INPUT, "--tensor", "y"], "it is for a model"),
        (["show", "Conv2d(4, 8", *ON_SMALL_INPUT], "Python syntax"),
        (["show", "open('x.npy', 'w')", *ON_SMALL_INPUT], "'open'"),
        (["show", "net.pt"], ".onnx"),
        (["show", "absent.onnx"], "No such file"),
        (["show", "layers.toml", "--layer", "head"], "'stem', 'pool'"),
        (["run", "layers.toml", "-i", "x.npy", "-o", "y.npz"], "--layer"),
        (["run", CONV, "-i", "x.npy", "-o", "y.npz"], "--weights"),
        (["run", CONV, "--weights", "x.npy", "-i", "x.npy", "-o", "y.npz"], "the shape of weight"),
        (["run", "ReLU()", "-i", "x.npy", "-o", "absent/y.npz"], "no folder"),
        (["run", "ReLU()", "-i", "x.npy", "-o", "."], "a folder"),
        (["run", "ReLU()", "-i", "x.npy", "-o", "y.txt"], ".npz"),
        (["run", "ReLU()", "-i", "x.npy", "-i", "x.npy", "-o", "y.npz"], "2 arrays"),
        (["check", "ReLU()", "-i", "x.npy", "--shape", "1,2"], "expected (1, 2)"),
        (["check", "ReLU()", "-i", "absent.npy"], "absent.npy: No such file"),
        (["check", "ReLU()", "-i", "layers.toml"], "not a NumPy file"),
        (["check", "ReLU()", "-i", "short.npy"], "not a whole"),
        (["check", "ReLU()", "-i", "objects.npy"], "of numbers"),
        (["check", "ReLU()", "-i", "complex.npy"], "real numbers"),
        (["report", "layers.toml", "-o", "layers.toml"], "also an input"),
        (["export", "layers.toml", "-o", "out", "--name", "a-b"], "C identifier"),
        (["detect", "yolo.cfg", "absent.jpg"], "absent.jpg"),
        (["detect", "yolo.cfg", "x.npy", "w.npy", "-o", "boxes.png"], "a folder"),
        (["detect", "yolo.cfg", "x.png", "-o", "."], "also an input"),
        (["detect", "yolo.cfg", "x.png", "x.npy", "-o", "out"], "different names"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(layergen, files, words, cause):
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("x.png").touch()
    np.save("objects.npy", np.array([{}]))
    np.save("complex.npy", np.array([1j]))
    assert cause in layergen(*words, status=2)


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    for words in ["cache"], ["show", CONV, *ON_SMALL_INPUT]:
        result = subprocess.run([*COMMAND, *words], stdout=writer, stderr=subprocess.PIPE)
        assert (result.returncode, result.stderr) == (141, b"")
    os.close(writer)


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-Ximporttime", *COMMAND[1:], "bench", "-h"], capture_output=True, text=True
    )
    assert "examples:" in result.stdout
    assert ", ".join(INSTRUCTION_SETS) in " ".join(result.stdout.split())
    loaded = {line.split()[-1] for line in result.stderr.splitlines()}
    assert loaded.isdisjoint({"numpy", "rich", "jinja2", "layergen.targets"})


def test_export_names_itself_after_the_source(layergen, files, residual_model):
    layergen("export", residual_model, "-o", "model", "--target", "neon", "--target", "avx2")
    assert {"my_net.h", "my_net.bin", "my_net_neon.c", "my_net_avx2.c"} <= set(os.listdir("model"))
    layergen("export", "layers.toml", "-o", "library", "--target", "portable")
    assert {"layers.h", "stem.h", "pool.h"} <= set(os.listdir("library"))
    words = "--weights", "w.npy", "--name", "conv", "--target", "portable", "--build"
    layergen("export", CONV, *ON_SMALL_INPUT, "-o", "layer", *words)
    assert_convolved(lg.load_export("layer")(files[0]), *files)
    second = layergen("export", "MaxPool2d(2)", *ON_SMALL_INPUT, "-o", "layer", "--target", "portable")
    assert "example-maxpool2d/main.c" in second


@pytest.mark.skipif(not DARKNET.exists(), reason="needs the trained models")
def test_detect_does_every_readable_photo(layergen, files):
    words = "detect", DARKNET / "yolo-fastest-1.1.cfg", "--names", DARKNET / "coco.names", DARKNET / "dog.jpg"
    (record,) = json.loads(layergen(*words, "--json", "-o", "boxes.jpg"))
    assert [found["label"] for found in record["objects"][:2]] == ["car", "dog"]
    assert Image.open("boxes.jpg").size == (record["width"], record["height"]) == (768, 576)
    assert ["dog", "64.8%"] in [line.split()[:2] for line in layergen(*words).splitlines()]
    Image.new("L", (40, 30)).save("grey.bmp")
    assert "1 of 3 photos" in layergen(*words, "x.npy", "grey.bmp", "-o", "drawn", status=2)
    assert sorted(os.listdir("drawn")) == ["dog.png", "grey.png"]


def test_info_and_cache(layergen, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERGEN_CACHE_DIR", str(tmp_path))
    cache.remember(cache.key_of("anything"), 1)
    facts = json.loads(layergen("info", "--json"))
    assert (facts["cache"], facts["targets"][-1]) == (str(tmp_path), "portable")
    assert facts["cache_bytes"] > 0
    layergen("cache", "clear")
    assert "holds 0 B" in layergen("cache")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "apt install gcc" in layergen("info")


def test_calibrate_quantises_a_model(layergen, residual_model, tmp_path):
    samples = tmp_path / "samples.npy"
    np.save(samples, np.random.default_rng(0).random((6, 4, 4, 16)))
    record = json.loads(
        layergen("bench", residual_model, "--calibrate", samples, "--layout=NHWC", "--seconds=0", "--json")
    )
    assert record["precision"] == "16bit"
    assert "sample 0 has shape" in layergen("check", residual_model, "--calibrate", samples, status=2)
    assert "it is for a model" in layergen("check", CONV, *ON_SMALL_INPUT, "--calibrate", samples, status=2)
