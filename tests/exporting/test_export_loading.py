"""`build=True` and `lg.load_export`."""

import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import layergen as lg

RANDOM = np.random.default_rng(0)
X, WEIGHT, BIAS = (RANDOM.standard_normal(shape, np.float32) for shape in [(2, 4, 6, 7), (5, 4, 1, 1), 5])
CONV = lg.Conv2d(4, 5, 1)
LAYERS = """
[trained]
layer = "Conv2d(4, 5, 1)"
shape = [2, 4, 6, 7]
weight = "weight.npy"
bias = "bias.npy"

[bare]
layer = "Conv2d(4, 5, 1)"
shape = [2, 4, 6, 7]

[pool]
layer = "MaxPool2d(2)"
shape = [2, 4, 6, 7]
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    np.save(folder / "weight.npy", WEIGHT)
    np.save(folder / "bias.npy", BIAS)
    (folder / "layers.toml").write_text(LAYERS)
    return lg.export(folder / "layers.toml", folder / "out", name="lib", targets="portable", backward=True, build=True)


@pytest.fixture
def folder(built, tmp_path, monkeypatch):
    """A copy, on a machine with no compiler."""
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("PATH", "")
    return shutil.copytree(built, tmp_path / "möved")


def test_it_runs_and_pickles(folder):
    kernel = lg.load_export(folder, "trained", threads=2)
    assert (kernel.inputs, kernel.outputs) == (("x",), ("y",))
    assert_allclose(kernel(X), lg.reference(CONV, X, WEIGHT, BIAS), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(kernel))(X.astype(float)), kernel(X))
    with pytest.raises(lg.SpecError, match=r"expected \(2, 4, 6, 7\)"):
        kernel(X[:1])


def test_a_layer_without_weights_takes_them_later(folder):
    kernel = lg.load_export(folder, "bare")
    with pytest.raises(lg.SpecError, match="with_weights"):
        kernel(X)
    assert_allclose(kernel.with_weights(WEIGHT, BIAS)(X), lg.reference(CONV, X, WEIGHT, BIAS), atol=1e-5)
    assert_allclose(kernel.with_weights(WEIGHT)(X), lg.reference(CONV, X, WEIGHT), atol=1e-5)
    with pytest.raises(lg.SpecError, match="shape of weight"):
        kernel.with_weights(WEIGHT[1:])


def test_pooling_goes_backward(folder):
    y, indices = lg.reference(lg.MaxPool2d(2, return_indices=True), X)
    pool = lg.load_export(folder, "pool")
    assert_array_equal(pool(X), y)
    assert_array_equal(pool.backward(y, indices), np.where(np.isin(X, y), X, 0))
    with pytest.raises(lg.SpecError, match="backward=True"):
        lg.load_export(folder, "trained").backward(y)


def test_a_name_is_needed_only_among_several(folder, tmp_path, monkeypatch):
    with pytest.raises(lg.SpecError, match="'trained', 'bare', 'pool'"):
        lg.load_export(folder)
    monkeypatch.undo()
    for layer in (lg.ReLU(), lg.Hardtanh()):  # the second library replaces one that is loaded
        lg.export(layer, tmp_path / "one", X.shape, name="only", targets="portable", build=True)
        assert_array_equal(lg.load_export(tmp_path / "one")(X), lg.reference(layer, X))


@pytest.mark.parametrize("file", ["lib.layergen.json", "liblib.so", "trained.bin"])
@pytest.mark.parametrize("damage", ["cut", "flip", "empty", "remove"])
def test_damage_is_refused(folder, file, damage):
    content = bytearray((folder / file).read_bytes())
    content[len(content) // 2] ^= 1
    (folder / file).write_bytes({"cut": content[: len(content) // 2], "flip": content}.get(damage, b""))
    if damage == "remove":
        (folder / file).unlink()
    with pytest.raises(lg.ModelError, match="not an export" if (file[-4:], damage) == ("json", "remove") else file):
        lg.load_export(folder, "trained")


def test_an_unknown_version_is_refused(folder):
    path = folder / "lib.layergen.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    with pytest.raises(lg.ModelError, match="format version 4, and this layergen reads up to 3"):
        lg.load_export(folder, "trained")


def test_line_endings_of_the_manifest_do_not_matter(folder):
    path = folder / "lib.layergen.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert lg.load_export(folder, "trained")(X).shape == (2, 5, 6, 7)


def test_an_export_that_was_not_built_is_refused(tmp_path):
    lg.export(lg.ReLU(), tmp_path, (1, 4), name="relu", targets="portable")
    with pytest.raises(lg.ModelError, match="build=True"):
        lg.load_export(tmp_path)
