"""Quantised files as ONNX Runtime's tools write them, against ONNX Runtime."""

import io
import logging
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_close, evaluate, load_proto, make_model, node, noise, run_onnxruntime

import layergen as lg
from layergen import ops
from layergen.passes import optimize

X = noise(2, 3, 16, 16, seed=9)


def network():
    """A residual block, a gate, a branch that is pooled and enlarged, a transposed convolution and two heads."""
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", "x w0 b", "c0", **same),
        node("Relu", "c0", "r0"),
        node("Conv", "r0 depthwise", "c1", group=16, **same),
        node("Sigmoid", "c1", "s1"),
        node("Mul", "c1 s1", "m1"),
        node("Conv", "m1 w1 b", "c2"),
        node("Add", "c2 r0", "sum"),
        node("MaxPool", "sum", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w1", "c3"),
        node("LeakyRelu", "c3", "l3", alpha=0.1),
        node("Resize", "l3 _ twice", "up"),
        node("ConvTranspose", "l3 spread b", "t", strides=[2, 2]),
        node("Concat", "up t", "joined", axis=1),
        node("Conv", "joined w2", "y"),
        node("AveragePool", "joined", "a", kernel_shape=[4, 4], strides=[4, 4]),
        node("GlobalAveragePool", "a", "g"),
        node("Flatten", "g", "f"),
        node("Gemm", "f dense b", "h", transB=1),
        node("MatMul", "h last", "logits"),
        node("Softmax", "logits", "z"),
    ]
    shapes = {"w0": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "w1": (16, 16, 1, 1), "spread": (16, 16, 2, 2)}
    shapes |= {"w2": (5, 32, 1, 1), "dense": (16, 32), "last": (16, 20), "b": (16,)}
    weights = {name: noise(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(shapes.items())}
    proto = make_model(nodes, X.shape, outputs="y z", twice=[1.0, 1, 2, 2], **weights)
    for output, rank in zip(proto.graph.output, (4, 2)):
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, [None] * rank))
    return proto


def quantized(folder, form, activations="QUInt8", weights="QInt8", **options):
    tool = pytest.importorskip("onnxruntime.quantization")
    source, path = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(network(), source)
    logging.disable(logging.WARNING)
    try:
        if form == "dynamic":
            tool.quantize_dynamic(source, path, weight_type=tool.QuantType[weights], **options)
            return path
        feeds = ({"x": noise(*X.shape, seed=seed)} for seed in range(4))
        types = {"activation_type": tool.QuantType[activations], "weight_type": tool.QuantType[weights]}
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        tool.quantize_static(source, path, reader, tool.QuantFormat[form], **types, **options)
        return path
    finally:
        logging.disable(logging.NOTSET)


def assert_nearly_equal(results, expected):
    """A value at a tie may go either way, and moves those after it by a step or so."""
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        assert np.linalg.norm(result - wanted) <= 0.03 * np.linalg.norm(wanted)
    assert np.isclose(results[0], expected[0], 1e-3, 1e-3).mean() > 0.9


# Weights of seven bits keep ONNX Runtime's own sums from saturating on CPUs without VNNI.
FORMS = {
    "qdq": ("QDQ", "QUInt8", "QInt8", {"per_channel": True}),
    "qdq signed": ("QDQ", "QInt8", "QInt8", {}),
    "qdq unsigned weights": ("QDQ", "QUInt8", "QUInt8", {"per_channel": True}),
    "qdq float weights": ("QDQ", "QInt8", "QInt8", {"extra_options": {"AddQDQPairToWeight": True}}),
    "qdq 16 bits": ("QDQ", "QUInt16", "QInt8", {"extra_options": {"UseQDQContribOps": True}}),
    "operators": ("QOperator", "QUInt8", "QInt8", {"per_channel": True, "reduce_range": True}),
    "operators signed": ("QOperator", "QInt8", "QInt8", {"reduce_range": True}),
    "operators unsigned weights": ("QOperator", "QUInt8", "QUInt8", {}),
    "dynamic": ("dynamic", None, "QUInt8", {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_files_compute_what_they_say(tmp_path, name):
    path = quantized(tmp_path, *FORMS[name][:3], **FORMS[name][3])
    graph, expected = lg.load(path).graph({"x": X.shape}), run_onnxruntime(path, X)
    assert_nearly_equal(graph.evaluate([X]), expected)
    assert_nearly_equal(optimize(graph).evaluate([X]), expected)


@pytest.mark.parametrize("name", ["qdq", "dynamic"])
def test_compiled(tmp_path, name):
    path = quantized(tmp_path, *FORMS[name][:3], **FORMS[name][3])
    assert_nearly_equal(lg.compile(lg.load(path))(X), run_onnxruntime(path, X))


@pytest.mark.parametrize("name", ["qdq", "qdq signed", "qdq float weights"])
def test_tensors_and_weights_stay_bytes(tmp_path, name):
    graph = optimize(lg.load(quantized(tmp_path, *FORMS[name][:3], **FORMS[name][3])).graph({"x": X.shape}))
    kinds = Counter(type(step.op) for step in graph.nodes)
    assert (kinds[ops.IntegerConv], kinds[ops.Conv]) == (8, 0)
    assert kinds[ops.Elementwise] <= 5  # the input's, the resized part's, and those around the two averages
    for step in graph.nodes:
        if isinstance(step.op, ops.IntegerConv):
            assert [tensor.dtype for tensor in step.inputs[:2]] == ["uint8", "int8"]
        if isinstance(step.op, ops.MaxPool | ops.Resample | ops.Concat):
            assert step.outputs[0].dtype == "uint8"


def typed_model(nodes, x, outputs="y", **constants):
    proto = make_model(nodes, x.shape, 21, outputs, **constants)
    proto.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def test_integer_sums_are_exact_at_the_extremes():
    depth = 2051
    x = np.full((1, depth, 3, 3), 255, np.uint8)
    x[0, 0] = 254
    signed = np.int8([127, -128, -127]).repeat(depth).reshape(3, depth, 1, 1)
    nodes = [
        node("ConvInteger", "x signed", "y0"),
        node("ConvInteger", "x unsigned one high", "y1", pads=[1, 0, 0, 1]),
        node("Transpose", "x", "rows", perm=[0, 2, 3, 1]),
        node("MatMulInteger", "rows matrix", "y2"),
        node("Transpose", "x", "columns", perm=[0, 2, 1, 3]),
        node("MatMulInteger", "rows columns", "y3"),
    ]
    constants = {"signed": signed, "unsigned": 0 * signed.view(np.uint8), "matrix": signed[..., 0, 0].T}
    proto = typed_model(nodes, x, "y0 y1 y2 y3", one=np.uint8(1), high=np.uint8(255), **constants)
    rows = x.transpose(0, 2, 3, 1).astype(np.int64)
    product = rows @ constants["matrix"]
    shifted = np.pad(((rows - 1) @ np.full((depth, 3), -255)).transpose(0, 3, 1, 2), [(0, 0), (0, 0), (1, 0), (0, 1)])
    expected = [product.transpose(0, 3, 1, 2), shifted, product, rows @ rows.swapaxes(2, 3)]
    for result, wanted in zip(lg.compile(lg.load(proto))(x), expected, strict=True):
        assert result.dtype == np.int32
        assert result.tolist() == wanted.tolist()


def test_fused_operators():
    contrib = {"domain": "com.microsoft"}
    nodes = [
        node("FusedConv", "x w b x", "c", activation="Clip", activation_params=[-1.0, 2.0], **contrib),
        node("FusedConv", "c w", "d", activation="HardSigmoid", activation_params=[0.3, 0.4], **contrib),
        node("Flatten", "d", "f", axis=3),
        node("FusedGemm", "f dense", "y0", activation="LeakyRelu", activation_alpha=0.2, **contrib),
        node("BiasGelu", "f row", "g", **contrib),
        node("QuickGelu", "g", "y1", **contrib),
        node("Reshape", "x tokens", "t"),
        node("SkipLayerNormalization", "t t row row row", "n _ _ total", epsilon=1e-5, **contrib),
        node("FastGelu", "total row", "fast", **contrib),
        node("FusedMatMul", "n fast", "y3", alpha=0.5, transB=1, **contrib),
        node("DynamicQuantizeMatMul", "x codes scales zeros row", "y2", **contrib),
    ]
    codes = np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8)
    constants = {"w": noise(3, 3, 1, 1), "b": noise(3), "dense": noise(16, 4), "row": noise(16)}
    constants |= {"tokens": [6, 16, 16], "codes": codes[0], "zeros": codes[1, 0], "scales": abs(noise(16))}
    proto = typed_model(nodes, X, "y0 y1 y2 y3", **constants)
    assert_close(evaluate(lg.load(proto), X), run_onnxruntime(proto, X))


def test_quantising_is_exact_at_ties_and_saturates():
    x = np.float32([*np.arange(-140, 140) / 2, 1e30, -1e30, np.inf, -np.inf])
    nodes = [node("QuantizeLinear", "x one odd", "y0"), node("QuantizeLinear", "x one signed", "y1")]
    proto = typed_model(nodes, x, "y0 y1", one=1.0, odd=np.uint8(201), signed=np.int8(-99))
    unsigned, signed = lg.compile(lg.load(proto))(x)
    assert (unsigned.dtype, signed.dtype) == (np.uint8, np.int8)
    assert unsigned.tolist() == np.clip(np.rint(x) + 201, 0, 255).tolist()
    assert signed.tolist() == np.clip(np.rint(x) - 99, -128, 127).tolist()


@pytest.mark.parametrize("scale", [0.0, -0.5, np.inf, np.nan])
def test_a_scale_that_is_not_positive_is_refused(tmp_path, scale):
    nodes = [node("QuantizeLinear", "x s", "q"), node("DequantizeLinear", "q s")]
    with pytest.raises(lg.ModelError, match=r"QuantizeLinear node 'q': a scale is .*; expected a positive"):
        load_proto(make_model(nodes, X.shape, s=[1.0, scale, 1.0]), tmp_path)
    with pytest.raises(lg.ModelError, match="a scale is"):
        evaluate(lg.load(make_model([node("Constant", "", "s", value_float=scale), *nodes], X.shape)), X)


@pytest.mark.parametrize("name", ["int4", "uint4", "float8e4m3fn", "float8e5m2"])
def test_narrower_types_are_refused_by_name(name):
    code = TensorProto.DataType.Value(name.upper())
    nodes = [node("QuantizeLinear", "x s", "q", output_dtype=code), node("DequantizeLinear", "q s")]
    with pytest.raises(lg.ModelError, match=f"it quantises to {name}; expected uint8"):
        lg.load(make_model(nodes, X.shape, s=1.0))
    proto = make_model([node("DequantizeLinear", "w s", "v"), node("Add", "x v")], X.shape, s=1.0)
    proto.graph.initializer.append(TensorProto(name="w", data_type=code, dims=[1], raw_data=b"\1"))
    with pytest.raises(lg.ModelError, match=f"a tensor of {name}, which is not supported"):
        lg.load(proto)


def test_a_float16_file_is_computed_in_float32():
    x, weight = X.astype(np.float16), noise(4, 3, 3, 3).astype(np.float16)
    proto = typed_model([node("Conv", "x w", "c"), node("Tanh", "c")], x, w=weight)
    proto.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    wide = make_model(proto.graph.node, x.shape, w=weight.astype(np.float32))
    result = lg.compile(lg.load(proto))(x)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, run_onnxruntime(wide, x.astype(np.float32))[0], atol=3e-4)


@pytest.mark.parametrize("wrap", [bytes, bytearray, io.BytesIO, onnx.ModelProto.FromString])
def test_a_model_in_memory(wrap):
    assert_close(evaluate(lg.load(wrap(make_model([node("Neg")], X.shape).SerializeToString())), X), [-X])


@pytest.mark.parametrize(
    ("source", "cause"), [(b"", "0 bytes"), (b"PK\3\4", "not an ONNX"), (io.StringIO("a"), "'rb'")]
)
def test_bad_models_in_memory(source, cause):
    with pytest.raises(lg.ModelError, match=cause):
        lg.load(source)
