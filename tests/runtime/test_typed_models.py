"""Models whose inputs, outputs and weights are not float32: called, checked, exported and fed with frames."""

import json
import pickle
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

import layergen as lg
from layergen import ops
from layergen.common.dtypes import DType
from layergen.ops import X, Y, call

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
WINDOW = ops.Window(ops.Axis(3, before=1, after=1), ops.Axis(3, before=1, after=1))
WEIGHT = np.random.default_rng(0).standard_normal((8, 3, 3, 3))


class Typed(lg.Model):
    name, outputs = "typed", ("next", "kept", "half", "bytes")

    def declared_shapes(self):
        return dict.fromkeys(("ids", "mask", "scale", "pixels"), (None, 5))

    def input_dtypes(self):
        return dict(zip(self.inputs, (DType.INT64, DType.BOOL, DType.FLOAT16, DType.INT8)))

    def translate(self, b):
        ids, mask, scale, pixels = b.inputs.values()
        b.named["next"] = b.map(X + Y, ids, b.constant(np.arange(5), DType.INT8), dtype=DType.INT64)
        b.named["kept"] = b.map(call("if_greater", X, 0, Y, 0), pixels, mask, dtype=DType.BOOL)
        b.named["half"] = b.map(X * Y / 3, scale, pixels, dtype=DType.FLOAT16)
        b.named["bytes"] = b.map(call("to_byte", X * Y), scale, pixels, dtype=DType.UINT8)


@dataclass
class Convolved(lg.Model):
    steps: float = 0  # to a unit, if it is quantised
    name, outputs = "convolved", ("y",)

    def declared_shapes(self):
        return {"image": (None, 3, 40, 37)}

    def translate(self, b):
        y = b.conv(b.inputs["image"], WEIGHT, None, WINDOW)
        for _ in range(3 if self.steps else 0):
            y = b.map(call("to_byte", X * self.steps + 128), y, dtype=DType.UINT8)
            y = b.conv(b.map((X - 128) / self.steps, y), np.resize(WEIGHT, (8, 8, 3, 3)) / 8, None, WINDOW)
        b.named["y"] = y


@pytest.fixture(scope="module")
def typed():
    return lg.compile(Typed())


def typed_inputs(batch=1):
    rows = {
        "ids": [2**62 + 1, -1, 0, 5, 7],
        "mask": [1, 0, 1, 1, 0],
        "scale": [0.1] * 5,
        "pixels": [-128, 127, 9, 0, 1],
    }
    return {name: [row] * batch for name, row in rows.items()}


def test_inputs_and_outputs_have_their_types(typed):
    for batch in 1, 3:
        results = pickle.loads(pickle.dumps(typed))(typed_inputs(batch))
        assert [y.dtype for y in results] == [np.int64, bool, np.float16, np.uint8]
        assert results[0].tolist() == [[2**62 + 1, 0, 2, 8, 11]] * batch
        for result, exact in zip(results, lg.reference(Typed(), typed_inputs(batch))):
            np.testing.assert_array_equal(result, exact.astype(result.dtype))
    assert typed.check()["next"] == 0


@pytest.mark.parametrize(("name", "value"), [("ids", 0.5), ("ids", np.nan), ("mask", 2), ("pixels", 128)])
def test_a_value_that_its_type_cannot_hold_is_refused(typed, name, value):
    with pytest.raises(lg.SpecError, match=f"{name} holds {value}"):
        typed(typed_inputs() | {name: np.full((1, 5), value)})


def test_a_dict_must_name_the_inputs(typed):
    with pytest.raises(lg.SpecError, match="expected 'ids', 'mask'"):
        typed({"ids": np.zeros((1, 5))})


def test_an_export_keeps_the_types(typed, tmp_path):
    folder = lg.export(Typed(), tmp_path, name="net", targets=["portable"], build=True, embed_weights=True)
    header = (folder / "net.h").read_text()
    assert "NET_WEIGHT_BYTES 8\n" in header and "net_pack(const void *weights" in header and "const bool *" in header
    assert json.loads((folder / "net.layergen.json").read_text())["format_version"] == 2
    for result, expected in zip(lg.load_export(folder)(typed_inputs()), typed(typed_inputs())):
        np.testing.assert_array_equal(result, expected, strict=True)
    subprocess.run(["make", "-C", folder / "example", "check", "CFLAGS=-O1 -Wall -Wextra -Werror"], check=True)


def test_check_allows_for_steps_that_spread_and_for_no_more():
    kernel = lg.compile(Convolved(steps=12), precision="16bit", shape=(2, 3, 40, 37))
    assert kernel.check()["y"] < 0.1
    kernel.request.source.steps = 60  # the reference now saturates where the kernel does not
    with pytest.raises(lg.CheckError):
        kernel.check()


@pytest.mark.parametrize(("layout", "bgr"), [("NCHW", False), ("NHWC", True)])
def test_frames_are_channels_last_and_padding_stays_zero(layout, bgr):
    frames = np.random.default_rng(1).integers(0, 256, (2, 40, 37, 3), np.uint8)
    image = ((frames[..., ::-1] if bgr else frames) - np.array(MEAN)) / STD
    exact = lg.reference(Convolved(), image if layout == "NHWC" else image.transpose(0, 3, 1, 2), layout=layout)
    kernel = lg.compile(pickle.loads(pickle.dumps(lg.preprocess(Convolved(), MEAN, STD, bgr=bgr))), layout=layout)
    np.testing.assert_allclose(kernel(frames), exact, atol=1e-4)
    assert kernel.check()["y"] < 1e-5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mean": (1, 2)}, "3 channels"),
        ({"std": (1, 0, 1)}, "no zero"),
        ({"mean": np.nan}, "finite"),
        ({"input": "x"}, "'image'"),
        ({"model": Typed()}, "no input of floats with 4 axes"),
    ],
)
def test_preprocess_refuses_bad_arguments(given, message):
    with pytest.raises(lg.SpecError, match=message):
        lg.preprocess(**{"model": Convolved()} | given)
