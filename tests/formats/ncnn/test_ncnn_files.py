"""Reading .param and .bin files: as people save them, unsupported, and damaged."""

import random
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from folders import CONFORMANCE
from ncnn_files import floats, run, write_net

from layergen.errors import ModelError, SpecError
from layergen.formats.loading import load
from layergen.formats.ncnn.layers import problems
from layergen.passes import optimize

CASES = sorted((CONFORMANCE / "ncnn").glob("*.param"))
DENSE = ["Input in 0 1 x 0=2", "InnerProduct fc 1 1 x y 0=1 1=1 2=2"]
WEIGHTS = floats(0, 2, 3, 1)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", " \r\n\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: ("# a note\n" + text.replace("\n", " # café 0=9\n")).encode("cp1252"),
        lambda text: (text + "\ntext after the last layer").encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, save):
    path = tmp_path / "réseau 网.PARAM"
    path.write_bytes(save(write_net(tmp_path, *DENSE).read_text()))
    path.with_suffix(".BIN").write_bytes(WEIGHTS)
    assert run(load(path), [10, 100]) == [321]


def test_inputs_and_outputs_come_in_the_files_order(tmp_path):
    lines = ["Input a 0 1 a 0=4 1=3 2=2", "Input b 0 1 b", "Split s 1 2 c q p", "Noop n 2 1 a b r"]
    model = load(write_net(tmp_path, *lines))
    assert model.declared_shapes() == {"a": (None, 2, 3, 4), "b": None, "c": None}
    assert model.outputs == ("q", "p", "r") and model.has_weights


@pytest.mark.parametrize(("outputs", "message"), [(["z"], "no blob named 'z'"), ([], "one or more"), ("yy", "'yy'")])
def test_bad_outputs(tmp_path, outputs, message):
    with pytest.raises(ModelError, match=message):
        load(write_net(tmp_path, *DENSE), outputs=outputs)


def test_without_a_bin_weights_are_seeded(tmp_path):
    path = write_net(tmp_path, *DENSE)
    assert not load(path).has_weights
    assert run(load(path), [1, 2]) == run(load(path), [1, 2]) != run(load(path), [2, 1])
    with pytest.raises(ModelError, match=r"cannot read .*missing\.bin"):
        load(path, tmp_path / "missing.bin")


@pytest.mark.parametrize("length", [0, 3, 15, 17, 20])
def test_a_bin_of_the_wrong_length_is_refused_with_both_sizes(tmp_path, length):
    with pytest.raises(ModelError, match=rf"has {length} bytes, but its \.param needs 16 bytes"):
        load(write_net(tmp_path, *DENSE, weights=(WEIGHTS * 2)[:length]))


def test_int8_weights_without_scales_are_refused(tmp_path):
    with pytest.raises(ModelError, match="int8 weights for the layer on line 4"):
        load(write_net(tmp_path, *DENSE, weights=(0x000D4B38).to_bytes(4, "little") + bytes(8)))


def test_one_error_lists_everything_unsupported(tmp_path):
    lines = [
        "Convolution c 1 1 x a 0=1 1=1 6=1 8=2 19=1",
        "Gemm g 1 1 a b 5=1 8=1 9=1 18=2",
        'Reshape r 1 1 b c 6="0w,what" 12=0',
        "UnaryOp u 1 1 c d 0=99",
        "Softmax s 1 1 d e 0=1",
        "Crop k 2 1 e e f 0=-233",
        "InnerProduct i 1 1 f g 0=1 2=1 9=2",
    ]
    with pytest.raises(ModelError) as error:
        load(write_net(tmp_path, *lines, weights=b""))
    assert "".join(re.findall(r"line (\d)", str(error.value))) == "34556789"
    assert all(part in str(error.value) for part in ["quantisation", "id 19", "Gemm 'g'", "id 6", "id 12", "outdated"])


def test_blobs_before_a_detection_layer_can_be_asked_for(tmp_path):
    lines = ["PriorBox p 1 1 x boxes", DENSE[1], "DetectionOutput d 2 1 y boxes out"]
    path = write_net(tmp_path, *lines, weights=WEIGHTS)
    assert run(load(path, outputs=["y"]), [10, 100]) == [321]
    with pytest.raises(ModelError, match=r"(?s)PriorBox.*DetectionOutput"):
        load(path)


def test_an_unknown_layer_hides_only_the_weights_after_it(tmp_path):
    path = write_net(tmp_path, DENSE[1], "Custom c 1 1 y z", "PReLU p 1 1 y w 0=1", weights=WEIGHTS + floats(5, 6))
    assert run(load(path, outputs=["y"]), [10, 100]) == [321]
    with pytest.raises(ModelError, match=r"line 4, Custom 'c'.*later layers cannot be found"):
        load(path, outputs=["w"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ReLU r 1", "two counts"),
        ("ReLU r 1 5 x y", "expected 6 blobs"),
        ("ReLU r 2 1 x x y", "2 inputs; expected 1"),
        ("ReLU r 1 1 x x", "already used"),
        ("ReLU r 1 1 x y 32=1", "id from 0 to 31"),
        ("ReLU r 1 1 x y 0", "id=value"),
        ("ReLU r 1 1 x y 0=-inf", "not a number"),
        ("ReLU r 1 1 x y 0=0,1", "expected one number"),
        ("ReLU r 1 1 x y -23310=3,1,2", "expected 3 values"),
        ("Pooling p 1 1 x y 1=2.5", "whole number"),
        ("PReLU r 1 1 x y 0=1.5", "whole number"),
        ("PReLU r 1 1 x y 0=2000000000", "expected at most"),
        ("Convolution c 1 1 x y 0=2 1=3 6=20", "multiple of 18"),
    ],
)
def test_a_bad_line_is_refused_at_load(tmp_path, line, message):
    with pytest.raises(ModelError, match=message):
        load(write_net(tmp_path, line))


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "starts with 7767517"), ("7767517\n1", "blob count"), ("7767517\n2 2\nInput x 0 1 x", "but 1 follow")],
)
def test_a_bad_header_is_refused(tmp_path, text, message):
    (tmp_path / "net.param").write_text(text)
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "net.param")


def damage(text, rng):
    numbers = [
        "0",
        "1",
        "2",
        "3",
        "-1",
        "-233",
        "-234",
        "65536",
        "2147483647",
        "1e39",
        "1e999",
        "1e-50",
        ".5",
        "9" * 30,
    ]
    words = re.split(r"([\s=,]+)", text)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(4, len(words))
        extra = f"{words[index]} {rng.randrange(22)}={rng.choice(numbers)}"
        words[index] = rng.choice(
            [rng.choice(numbers), extra, extra, rng.choice(words), rng.choice(['"', "a", ",", ""])]
        )
    return "".join(words)


def load_damaged(folder, seed):
    """Returns whether the damaged copy of a recorded case still became a graph."""
    rng = random.Random(seed)
    case, path = rng.choice(CASES), folder / f"{seed}.param"
    path.write_text(damage(case.read_text(), rng) if seed % 4 else case.read_text())
    weights = bytearray(case.with_suffix(".bin").read_bytes())
    if weights and seed % 4 == 0:
        start = rng.choice([0, rng.randrange(len(weights))])
        weights[start : start + 4] = rng.randbytes(rng.choice([0, 4, 4, 4, 8]))
    path.with_suffix(".bin").write_bytes(weights)
    with np.load(case.with_suffix(".npz")) as file:
        shapes = {key[3:]: (1, *array.shape) for key, array in file.items() if key.startswith("in:")}
    with suppress(ModelError, SpecError):
        model = load(path)
        optimize(model.graph({name: shapes.get(name, (1, 4, 5, 6)) for name in model.inputs}))
        return True
    return False


@pytest.mark.filterwarnings("error")
def test_damaged_files_load_or_get_a_layergen_error(tmp_path):
    assert 100 < sum(load_damaged(tmp_path, seed) for seed in range(1000)) < 900


def test_every_id_that_is_read_is_checked_at_load():
    """A value that loading lets through must not raise a `ModelError` when the layer is translated."""
    tried = set()
    for path in sorted((CONFORMANCE / "ncnn").glob("*.param")):
        model = load(path)
        with np.load(path.with_suffix(".npz")) as recorded:
            shapes = {name: (1, *recorded[f"in:{name}"].shape) for name in model.inputs}
        for position, layer in enumerate(model.layers):
            if (form := (layer.kind, *sorted(layer.values))) in tried:
                continue
            tried.add(form)
            for key, value in product(range(32), ["text", 1.5]):
                spoiled = replace(layer, values=layer.values | {key: value})
                if not problems(spoiled):
                    layers = (*model.layers[:position], spoiled, *model.layers[position + 1 :])
                    with suppress(SpecError):  # such as a shape that no longer fits
                        replace(model, layers=layers).graph(shapes)
    assert len(tried) > 50
