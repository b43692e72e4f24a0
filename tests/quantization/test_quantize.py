import pickle

import numpy as np
import pytest
from darknet_files import MODELS, needs_models
from folders import CONFORMANCE
from onnx_models import make_model, node, noise
from PIL import Image

import layergen as lg
from layergen import ops
from layergen.passes import optimize
from layergen.quantization import calibration

SHAPE = (1, 3, 16, 16)
SAMPLES, X = noise(8, *SHAPE, seed=1), noise(*SHAPE, seed=2)
SAME = {"pads": [1, 1, 1, 1]}


def weights(**shapes):
    return {
        name: noise(*shape, seed=seed) / np.prod(shape[1:]) ** 0.5 for seed, (name, shape) in enumerate(shapes.items())
    }


def network():
    nodes = [
        node("Conv", "x stem b", "c0", **SAME),
        node("Relu", "c0", "r0"),
        node("Conv", "r0 depthwise", "c1", group=16, **SAME),
        node("HardSwish", "c1", "h1"),
        node("Conv", "h1 mix b", "c2"),
        node("Add", "c2 r0", "sum"),
        node("MaxPool", "sum", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "p spread", "t", strides=[2, 2]),
        node("Concat", "t sum", "joined", axis=1),
        node("Conv", "joined last"),
    ]
    shapes = {"stem": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "mix": (16, 16, 1, 1), "spread": (16, 16, 2, 2)}
    return lg.load(make_model(nodes, SHAPE, **weights(**shapes, last=(5, 32, 1, 1), b=(16,))))


def two_layers(first, second, **attributes):
    nodes = [node("Conv", "x first", "h", name="first"), node("Conv", "h second", name="second", **attributes)]
    return lg.load(make_model(nodes, SHAPE, first=first, second=second))


def error(model, result, x=X):
    exact = lg.reference(model, x)
    return np.linalg.norm(result - exact) / np.linalg.norm(exact)


def optimized(model, shape=SHAPE):
    return optimize(model.graph({model.inputs[0]: shape}))


@pytest.fixture(scope="module")
def small():
    return lg.quantize(network(), SAMPLES)


def test_everything_between_the_ends_is_bytes(small):
    steps = [step for step in optimized(small).nodes if not isinstance(step.op, ops.Reshape | ops.Transpose)]
    kinds = "Elementwise IntegerConv IntegerConv IntegerConv MaxPool IntegerConv Concat IntegerConv"
    assert [type(step.op).__name__ for step in steps] == kinds.split()
    assert [step.outputs[0].dtype for step in steps] == ["uint8"] * 7 + ["float32"]
    assert optimized(small).weight_bytes < 0.45 * optimized(network()).weight_bytes


def test_compiled_after_pickling(small):
    kernel = lg.compile(pickle.loads(pickle.dumps(small)))
    result = kernel(X)
    assert (kernel.precision, result.dtype) == ("16bit", np.float32)
    assert error(network(), result) < 0.04
    assert error(small, result) < 0.003


@pytest.mark.parametrize("shape", [(3, 3, 16, 16), (1, 3, 10, 24)])
def test_other_shapes(small, shape):
    x = noise(*shape, seed=3)
    assert sum(isinstance(step.op, ops.IntegerConv) for step in optimized(small, shape).nodes) == 5
    assert error(network(), lg.reference(small, x), x) < 0.04


def test_a_mean_of_one_pixel_does_not_lend_its_scale_to_the_image():
    nodes = [
        node("Sin", "x", "image"),
        node("GlobalAveragePool", "image", "mean"),
        node("Conv", "mean w", "gate"),
        node("Add", "image gate"),
    ]
    model, x = lg.load(make_model(nodes, (1, 3, "h", "w"), w=noise(3, 3, 1, 1) / 1000)), np.ones((1, 3, 1, 1))
    assert error(model, lg.reference(lg.quantize(model, SAMPLES), x), x) < 0.01


def test_the_table_names_each_layer(small):
    heading, *rows, total = small.summary().splitlines()
    assert heading.split() == ["Layer", "Weights", "Error", "Width"]
    assert [row.split()[::3] for row in rows] == [[name, "int8"] for name in ("c0", "c1", "c2", "t", "y")]
    assert total == "5 of 5 layers in int8"
    assert all(0.001 < layer.error < 0.03 for layer in small.layers)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x[:, 0],
        lambda x: (sample.astype(float) for sample in x),
        lambda x: [(sample,) for sample in x],
        lambda x: [[sample] for sample in x],
        lambda x: [{"x": sample} for sample in x],
    ],
)
def test_forms_of_samples(small, form):
    assert lg.quantize(network(), form(SAMPLES)).layers == small.layers


def test_samples_in_another_layout(small):
    errors = [layer.error for layer in lg.quantize(network(), SAMPLES.transpose(0, 1, 3, 4, 2), layout="NHWC").layers]
    assert errors == pytest.approx([layer.error for layer in small.layers], rel=0.05)


def test_many_samples_run_compiled(small, monkeypatch):
    monkeypatch.setattr(calibration, "WORK_PER_COMPILED_NODE", 0)
    monkeypatch.setattr(calibration, "values_in", None)
    errors = [layer.error for layer in lg.quantize(network(), SAMPLES).layers]
    assert errors == pytest.approx([layer.error for layer in small.layers], rel=0.05)


def test_quiet_channels_get_scales_of_their_own():
    gains = np.float32([1, 0.03] * 4).reshape(8, 1, 1, 1)
    model = two_layers(noise(8, 3, 1, 1) * gains, noise(8, 1, 3, 3) / gains, group=8)
    small = lg.quantize(model, noise(64, *SHAPE))
    assert [layer.width for layer in small.layers] == ["int8", "int8"]
    assert error(model, optimized(small).evaluate([X])[0]) < 0.03


@pytest.mark.parametrize("gain", [0.05, 1, 30])
def test_a_costly_activation_lies_between_two_bytes(gain):
    nodes = [node("Conv", "x first", "h"), node("Mish", "h", "m"), node("Conv", "m second")]
    model = lg.load(make_model(nodes, SHAPE, first=noise(8, 3, 1, 1) * gain, second=noise(4, 8, 1, 1)))
    graph = optimized(lg.quantize(model, SAMPLES))
    first = next(step.op for step in graph.nodes if isinstance(step.op, ops.IntegerConv))
    assert [part.function for part in first.epilogue.walk()].count("to_byte") == 2
    assert error(model, graph.evaluate([X])[0]) < 0.04


def test_a_sensitive_layer_stays_wide():
    gains = np.float32([1e4] + [1] * 7).reshape(8, 1, 1, 1)
    model = two_layers(noise(8, 3, 1, 1) * gains, noise(4, 8, 1, 1, seed=1) / gains.reshape(1, 8, 1, 1))
    small = lg.quantize(model, SAMPLES)
    assert [(layer.width, layer.note) for layer in small.layers] == [("int8", ""), ("16bit", "too sensitive")]
    assert error(model, lg.reference(small, X)) < 0.03


def test_layers_that_a_shared_scale_would_drown_get_their_own():
    nodes = [
        node("Conv", "x first", "h"),
        node("Split", "h", "loud quiet", axis=1, num_outputs=2),
        node("Conv", "loud second", "y0"),
        node("Conv", "quiet second"),
    ]
    gains = np.float32([1e3, 1]).repeat(4).reshape(8, 1, 1, 1)
    constants = {"first": noise(8, 3, 1, 1) * gains, "second": noise(4, 4, 1, 1)}
    model = lg.load(make_model(nodes, SHAPE, outputs="y0 y", **constants))
    small = lg.quantize(model, SAMPLES)
    assert {layer.width for layer in small.layers} == {"int8"}
    for result, exact in zip(optimized(small).evaluate([X]), lg.reference(model, X), strict=True):
        assert np.linalg.norm(result - exact) <= 0.03 * np.linalg.norm(exact)


def test_dead_channels_and_constant_tensors():
    nodes = [
        node("Conv", "x partly", "a"),
        node("Conv", "a mix", "y"),
        node("Conv", "x none", "zeros"),
        node("Conv", "zeros mix b", "y0"),
        node("Conv", "x none fives", "constant"),
        node("Conv", "constant mix", "y1", **SAME),
    ]
    partly, mix = noise(4, 3, 1, 1) * np.float32([1, 0, 1, 0]).reshape(4, 1, 1, 1), noise(4, 4, 1, 1)
    constants = {"partly": partly, "none": 0 * partly, "mix": mix, "b": noise(4), "fives": np.full(4, -5.0)}
    model = lg.load(make_model(nodes, SHAPE, outputs="y y0 y1", **constants))
    small = lg.quantize(model, SAMPLES)
    assert {layer.width for layer in small.layers} == {"int8"}
    for result, exact in zip(optimized(small).evaluate([X]), lg.reference(model, X), strict=True):
        assert np.linalg.norm(result - exact) <= 0.03 * np.linalg.norm(exact)


def test_attention_stays_fused_and_norms_write_bytes():
    nodes = [
        node("LayerNormalization", "x gain", "n"),
        *(node("MatMul", f"n w{name}", name) for name in "qkv"),
        node("Transpose", "k", "columns", perm=[0, 2, 1]),
        node("MatMul", "q columns", "scores"),
        node("Softmax", "scores", "p"),
        node("MatMul", "p v", "mixed"),
        node("Add", "mixed x"),
    ]
    gain = np.float32([1, 0.02] * 16)
    matrices = {name: w / gain[:, None] / 2 for name, w in weights(wq=(32, 32), wk=(32, 32), wv=(32, 32)).items()}
    model, x = lg.load(make_model(nodes, (1, 24, 32), gain=gain, **matrices)), noise(1, 24, 32, seed=5)
    graph = optimized(lg.quantize(model, noise(200, 24, 32)), x.shape)
    steps = [step for step in graph.nodes if not step.op.exact]
    assert [type(step.op) for step in steps] == [ops.Normalize, *[ops.IntegerConv] * 3, ops.Attention, ops.Elementwise]
    assert error(model, graph.evaluate([x])[0], x) < 0.02


def test_a_quantised_model_is_left_as_it_is(small):
    again = lg.quantize(small, SAMPLES)
    assert {layer.note for layer in again.layers} == {"already quantised"}
    assert error(small, lg.reference(again, X)) < 0.003


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "samples is empty"),
        (None, "expected an iterable"),
        ([X[:, :2]], r"sample 0 has shape \(1, 2, 16, 16\); expected \(1, 3, 16, 16\)"),
        (X[0], r"sample 0 has shape \(16, 16\)"),
        ([X, X[..., :8]], r"sample 1 has shape \(1, 3, 16, 8\)"),
        ([X[..., :7]], "sample 0 has the shape .* cannot take"),
        ([X, X * np.nan], "sample 1 holds NaN or infinity"),
        ([np.full(SHAPE, 1e300)], "sample 0 holds NaN or infinity"),
        ([(X, X)], "an array for each of the inputs 'x'"),
        (["photo.jpg"], "expected an array of real numbers"),
    ],
)
def test_bad_samples(samples, cause):
    with pytest.raises(lg.SpecError, match=cause):
        lg.quantize(network(), samples)


def test_an_ncnn_model():
    model = lg.load(CONFORMANCE / "ncnn" / "net_residual_se_shape_hints.param")
    (shape,) = model.declared_shapes().values()
    x, small = noise(1, *shape[1:], seed=7), lg.quantize(model, noise(8, *shape[1:]))
    assert "int8" in {layer.width for layer in small.layers}
    assert error(model, lg.reference(small, x), x) < 0.04


def dog_scores(heads):
    boxes = np.hstack([head.reshape(3, 85, -1).swapaxes(0, 1).reshape(85, -1) for head in heads])
    return boxes[4] * boxes[5 + 16]


@needs_models
def test_a_quantised_detector_finds_the_dog():
    model, photo = lg.load(MODELS / "yolo-fastest-1.1.cfg"), Image.open(MODELS / "dog.jpg")
    views = [photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT), photo.crop((50, 50, 700, 560))]
    small = lg.quantize(model, [np.asarray(view.resize((320, 320))) / 255 for view in views], layout="NHWC")
    assert sum(layer.width == "int8" for layer in small.layers) > 0.9 * len(small.layers)
    x = np.asarray(photo.resize((320, 320))).transpose(2, 0, 1)[None] / 255
    exact, rough = (dog_scores(optimized(each, x.shape).evaluate([x], np.float32)) for each in (model, small))
    assert exact.max() > 0.5
    assert rough[exact.argmax()] == pytest.approx(exact.max(), abs=0.2)
    assert rough[exact < 0.01].max() < 0.1
