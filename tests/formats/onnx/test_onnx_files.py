"""Loading ONNX files: names and shapes, refusals, external data, damage and limits."""

import os
import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_close, evaluate, load_proto, make_model, node, noise, run_onnxruntime

import layergen as lg

X = noise(1, 3, 6, 6)


def small_network(shape=X.shape):
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1], kernel_shape=[3, 3]),
        node("MaxPool", "c", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", "p _ scales", "r", mode="linear"),
        node("Concat", "c r", "j", axis=1),
        node("Reshape", "j flat", "f"),
        node("Softmax", "f"),
    ]
    return make_model(nodes, shape, w=noise(2, 3, 3, 3), b=noise(2), scales=[1.0, 1, 2, 2], flat=[0, -1])


def refusal(proto, folder):
    with pytest.raises(lg.ModelError) as caught:
        load_proto(proto, folder)
    return str(caught.value)


@pytest.fixture
def expected(tmp_path):
    return evaluate(load_proto(small_network(), tmp_path), X)


def test_dynamic_axes(tmp_path):
    assert load_proto(small_network(["n", 3, -1, None]), tmp_path).declared_shapes() == {"x": (None, 3, None, None)}
    assert load_proto(small_network(None), tmp_path).declared_shapes() == {"x": None}


def test_any_tensor_is_an_output(tmp_path):
    model = load_proto(small_network(), tmp_path, outputs=["p", "c"])
    assert model.outputs == ("p", "c")
    assert [y.shape for y in evaluate(model, X)] == [(1, 2, 3, 3), (1, 2, 6, 6)]
    with pytest.raises(lg.ModelError, match="no tensor named 'prob'"):
        load_proto(small_network(), tmp_path, outputs=["prob"])


def test_a_model_pickles_without_its_file(tmp_path, expected):
    saved = pickle.dumps(load_proto(small_network(), tmp_path))
    (tmp_path / "model.onnx").unlink()
    assert_close(evaluate(pickle.loads(saved), X), expected)


def test_loading_leaves_the_onnx_package_unimported_and_usable(tmp_path, expected):
    script = """
import sys, layergen
layergen.load(sys.argv[1])
assert "onnx" not in sys.modules
import onnx
model = onnx.load(sys.argv[1])
assert isinstance(model.graph, onnx.GraphProto)
onnx.checker.check_node(model.graph.node[-1])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int64", "uint32", "bool"])
@pytest.mark.parametrize("raw", [False, True])
def test_every_encoding_of_a_constant(tmp_path, dtype, raw):
    values = np.array([0, 1.5, -100.25 if np.dtype(dtype).kind in "if" else 200]).astype(dtype)
    proto = make_model([node("Cast", "c", "f", to=TensorProto.FLOAT), node("Add", "x f")], (3,))
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    proto.graph.initializer.append(helper.make_tensor("c", code, (3,), values.tobytes() if raw else values, raw))
    assert evaluate(load_proto(proto, tmp_path), np.zeros(3))[0].tolist() == values.tolist()


def test_nodes_out_of_order(tmp_path, expected):
    proto = small_network()
    proto.graph.node.reverse()
    assert_close(evaluate(load_proto(proto, tmp_path), X), expected)


def test_bytes_as_input(tmp_path):
    proto = make_model([node("Cast", "x", "f", to=TensorProto.FLOAT), node("Div", "f full")], (2,), full=255.0)
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    assert evaluate(load_proto(proto, tmp_path), np.uint8([0, 255]))[0].tolist() == [0, 1]


def test_one_message_lists_everything(tmp_path):
    nodes = [
        node("Conv", "x w", "a", name="stem", strides=[2]),
        node("Det", "a w w", "b", name="first"),
        node("Det", "b w w", "c", name="second"),
        node("Relu", "c", "d", name="custom", domain="com.example"),
        node("Relu", "d", "e", name="odd", slope=0.1),
        node("Resize", "e _ w", "f", name="smooth", mode="area"),
        node("Conv", "f x", "g", name="dynamic"),
        node("Cast", "x", "h", name="narrow", to=TensorProto.STRING),
        node("Add", "g h"),
    ]
    message = refusal(make_model(nodes, X.shape, w=noise(2, 3, 3, 3)), tmp_path)
    for part in [
        "Conv node 'stem': strides is (2,); expected 2 numbers",
        "Det is not supported: 'first', 'second'",
        "com.example.Relu is not supported: 'custom'",
        "Relu node 'odd': attribute 'slope'",
        "Resize node 'smooth': mode is 'area'",
        "Conv node 'dynamic': weight ('x') depends on the input's values",
        "Cast node 'narrow': to is string",
    ]:
        assert part in message
    assert message.count("\n") == 7


def test_faults_that_need_shapes_are_listed_together(tmp_path):
    nodes = [node("Reshape", "x five", "a"), node("Squeeze", "x one", "b"), node("Add", "a b")]
    model = load_proto(make_model(nodes, X.shape, five=[5], one=[1]), tmp_path)
    with pytest.raises(lg.ModelError, match=r"Reshape node 'a'.*\n.*Squeeze node 'b'[^\n]*$"):
        evaluate(model, X)


def test_an_unsupported_tail_can_be_left_off(tmp_path):
    proto = make_model([node("Relu", "x", "r"), node("NonZero", "r")], X.shape)
    assert_close(evaluate(load_proto(proto, tmp_path, outputs=["r"]), X), [np.maximum(X, 0)])


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Relu", "nowhere")], "nothing computes its input 'nowhere'"),
        ([node("Relu", "x", "z")], "nothing computes the output 'y'"),
        ([node("Add", "x z"), node("Relu", "y", "z")], "depends on its own result"),
        ([node("Relu"), node("Neg")], "'y' is already defined"),
        ([node("Add", "x")], "b is missing"),
        ([node("Relu", "x x")], "it has 2 inputs"),
        ([node("Flatten", axis="one")], "expected an integer"),
    ],
)
def test_malformed_graphs(tmp_path, nodes, cause):
    assert cause in refusal(make_model(nodes, X.shape), tmp_path)


@pytest.mark.parametrize("opset", [6, 1000])
def test_unknown_opsets(tmp_path, opset):
    assert f"opset {opset}" in refusal(make_model([node("Relu")], X.shape, opset), tmp_path)


def test_weights_of_the_wrong_length(tmp_path):
    proto = small_network()
    proto.graph.initializer[0].raw_data = bytes(12)
    assert "'w' of shape (2, 3, 3, 3): it holds 12 bytes; expected 216" in refusal(proto, tmp_path)


def with_functions(bodies):
    """The model calls f0. `bodies[i]` is the nodes of function i."""
    proto = make_model([node("f0", domain="local")], X.shape)
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for index, body in enumerate(bodies):
        proto.functions.append(helper.make_function("local", f"f{index}", ["x"], ["y"], body, proto.opset_import))
    return proto


def twice(index):
    return [node(f"f{index}", "x", "half", domain="local"), node(f"f{index}", "half", domain="local")]


def test_functions(tmp_path):
    assert_close(evaluate(load_proto(with_functions([twice(1), [node("Sin")]]), tmp_path), X), [np.sin(np.sin(X))])
    assert "calls itself" in refusal(with_functions([twice(0)]), tmp_path)
    assert "more than" in refusal(with_functions([*map(twice, range(1, 60)), [node("Sin")]]), tmp_path)
    chain = [[node(f"f{index}", domain="local")] for index in range(1, 2000)]
    assert "100 deep" in refusal(with_functions([*chain, [node("Sin")]]), tmp_path)


def save_external(folder, location="weights.data", **entries):
    """Saves a model whose data is in weights.data, and makes it say `location`."""
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(small_network(), path, save_as_external_data=True, location="weights.data", size_threshold=0)
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            entry.value = {"location": location, **entries}.get(entry.key, entry.value)
    path.write_bytes(proto.SerializeToString())
    return path, folder / "weights.data"


def test_external_data(tmp_path, expected):
    path, data = save_external(tmp_path / "modèle")
    assert_close(evaluate(lg.load(path), X), expected)
    moved = data.rename(tmp_path / "moved")
    assert_close(evaluate(lg.load(path, moved), X), expected)
    with pytest.raises(lg.ModelError, match=r"weights\.data, which is missing"):
        lg.load(path)
    with pytest.raises(lg.ModelError, match="refers to 0 external files"):
        lg.load(tmp_path / "model.onnx", moved)


def test_a_download_cache_of_links(tmp_path, expected):
    for blob in save_external(tmp_path / "blobs"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / blob.name).symlink_to(blob.rename(blob.with_suffix(".blob")))
    assert_close(evaluate(lg.load(tmp_path / "snapshot" / "model.onnx"), X), expected)


@pytest.mark.parametrize("location", ["../outside", "..\\outside", "{root}/outside", "link", "up/outside"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    path, data = save_external(tmp_path / "model", location.format(root=tmp_path))
    (path.parent / "link").symlink_to(data.rename(tmp_path / "outside"))
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(lg.ModelError, match="outside the model's folder"):
        lg.load(path)


@pytest.mark.parametrize(
    "entries",
    [{"offset": "-1"}, {"offset": "9" * 30}, {"offset": "x"}, {"length": "4"}]
    + [{"location": location} for location in ["", "pipe", "loop", "a\0b", "a" * 5000]],
)
def test_bad_external_data(tmp_path, entries):
    path, _ = save_external(tmp_path / "model", **entries)
    os.mkfifo(path.parent / "pipe")
    (path.parent / "loop").symlink_to("loop")
    with pytest.raises(lg.ModelError):
        lg.load(path)


def test_overlapping_external_data(tmp_path):
    path, data = save_external(tmp_path / "model", offset="0")
    os.truncate(data, 216)
    with pytest.raises(lg.ModelError, match="overlaps"):
        lg.load(path)


def test_files_cut_short(tmp_path):
    content = small_network().SerializeToString()
    for length in range(len(content)):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(lg.ModelError):
            lg.load(tmp_path / "cut.onnx")


def test_damaged_bytes_never_give_a_traceback(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        content = bytearray(small_network().SerializeToString())
        content[rng.randrange(len(content))] = rng.choice([0, 1, 2, 255, rng.randrange(256)])
        (tmp_path / "damaged.onnx").write_bytes(content)
        try:
            model = lg.load(tmp_path / "damaged.onnx")
            model.graph(dict.fromkeys(model.inputs, X.shape))
        except (lg.ModelError, lg.SpecError):
            refused += 1
    assert 500 < refused < 1500


HUGE = {
    "side": [40_000, 40_000],
    "tall": [40_000, 1],
    "wide": [1, 40_000],
    "large": [8000, 8000],
    "one": [[1.0]],
    "zero": 0,
    "end": 2**31,
    "step": 1,
    "pads": [0, 0, 40_000, 40_000],
    "long": [1, 3, 6, 2**28],
}
COLUMN_AND_ROW = [node("Expand", "one tall", "column"), node("Expand", "one wide", "row")]


@pytest.mark.parametrize(
    "nodes",
    [
        [node("ConstantOfShape", "side")],
        [node("Expand", "one side")],
        [node("Tile", "one side")],
        [node("Range", "zero end step")],
        [node("Pad", "one pads")],
        [node("Resize", "one _ _ side")],
        [node("Resize", "x _ _ long")],
        [*COLUMN_AND_ROW, node("Add", "column row")],
        [*COLUMN_AND_ROW, node("Equal", "column row")],
        [*COLUMN_AND_ROW, node("MatMul", "column row")],
        [*COLUMN_AND_ROW, node("Cast", "row", "at", to=TensorProto.INT64), node("Gather", "row at")],
        [node("ConstantOfShape", "large", "a"), node("Concat", "a " * 20, axis=0)],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_huge_constants_are_refused_before_they_are_made(tmp_path, nodes):
    model = load_proto(make_model(nodes, X.shape, **HUGE), tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(lg.ModelError, match=f"{nodes[-1].op_type} node 'y'"):
            model.graph({"x": X.shape})
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_an_output_that_is_listed_twice_comes_twice(tmp_path):
    nodes = [node("MaxPool", "x", "p i", kernel_shape=[2, 2]), node("Neg", "x", "p#2")]
    proto = make_model(nodes, X.shape, outputs="p p i p#2 i x x")
    model = load_proto(proto, tmp_path)
    assert model.outputs == ("p", "p#3", "i", "p#2", "i#2", "x", "x#2")
    pooled, indices, negated = run_onnxruntime(make_model(nodes, X.shape, outputs="p i p#2"), X)
    assert_close(lg.compile(model)(X), [pooled, pooled, indices, negated, indices, X, X])
    assert_close(evaluate(load_proto(proto, tmp_path, outputs=["p", "p", "x"]), X), [pooled, pooled, X])


def test_damaged_files_under_protobuf_in_pure_python(tmp_path):
    content = small_network().SerializeToString()
    (tmp_path / "cut.onnx").write_bytes(content[:40])
    (tmp_path / "text.onnx").write_bytes(content.replace(b"Conv", b"C\xffnv"))
    script = """
import sys, layergen
for path in sys.argv[1:]:
    try:
        layergen.load(path)
    except layergen.ModelError as error:
        print(error)
"""
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    printed = subprocess.check_output([sys.executable, "-c", script, *tmp_path.glob("*.onnx")], env=environment)
    assert printed.count(b"is damaged") == 2
