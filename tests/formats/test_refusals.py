"""What a refusal says, in every format: each cause once, and outputs at which the model does load."""

import ast
import pickle

import darknet_files
import ncnn_files
import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import assert_close, evaluate, load_proto, make_model, node, noise

import layergen as lg
from layergen.cli import main

X = noise(1, 3, 6, 6)


def refusal(action, *arguments):
    with pytest.raises(lg.ModelError) as caught:
        action(*arguments)
    return str(caught.value)


def advised(message):
    return ast.literal_eval(message.splitlines()[-1].partition("outputs=")[2])


@pytest.mark.parametrize(
    ("layer", "count"),
    [
        (lambda x, y: node("Hardmax", x, y), "(200 nodes)"),
        (lambda x, y: node("Relu", x, y, slope=0.1), "(200 like this in all)"),
        (lambda x, y: node("Conv", f"{x} {x}", y), "(200 like this in all)"),
    ],
)
def test_onnx_causes_are_counted(tmp_path, layer, count):
    nodes = [node("Relu", "x", "t0"), *(layer(f"t{i}", f"t{i + 1}") for i in range(200)), node("Neg", "t200")]
    message = refusal(load_proto, make_model(nodes, X.shape), tmp_path)
    assert count in message
    assert message.count("\n") == 2
    assert advised(message) == ["t0"]


def test_a_message_is_short_whatever_the_file_holds(tmp_path):
    nodes = [node(f"Op{i}", "x", f"t{i}", name="n" * 5000) for i in range(300)]
    nodes.append(node("Sum", " ".join(f"t{i}" for i in range(300))))
    message = refusal(load_proto, make_model(nodes, X.shape), tmp_path)
    assert len(message) < 2000
    assert message.endswith("and 285 other causes")


def test_onnx_advice_has_every_branch_and_no_constant(tmp_path):
    nodes = [
        node("Relu", "x", "boxes"),
        node("Sigmoid", "x", "scores"),
        node("Neg", "x", "kept"),
        node("Shape", "x", "size"),
        node("NonMaxSuppression", "boxes scores size", "chosen"),
        node("Gather", "boxes chosen"),
    ]
    proto = make_model(nodes, X.shape, outputs="y kept")
    outputs = advised(refusal(load_proto, proto, tmp_path))
    assert outputs == ["boxes", "scores", "kept"]
    results = evaluate(load_proto(proto, tmp_path, outputs=outputs), X)
    assert_close(results, [np.maximum(X, 0), 1 / (1 + np.exp(-X)), -X])


def test_onnx_advice_stops_before_an_output_of_another_type(tmp_path):
    proto = make_model([node("Relu", "x", "r"), node("Greater", "r x")], X.shape)
    proto.graph.output[0].type.tensor_type.elem_type = TensorProto.COMPLEX64
    assert advised(refusal(load_proto, proto, tmp_path)) == ["r"]


def test_onnx_advice_stops_before_a_fault_that_needs_shapes(tmp_path):
    nodes = [node("Relu", "x", "r"), *(node("Reshape", "r five", f"t{i}") for i in range(50))]
    nodes += [node("Sum", " ".join(f"t{i}" for i in range(50)), "s"), node("Hardmax", "s")]
    proto = make_model(nodes, X.shape, five=[5])
    assert advised(refusal(load_proto, proto, tmp_path)) == ["r"]
    message = refusal(evaluate, load_proto(proto, tmp_path, outputs=["s"]), X)
    assert "(50 like this in all)" in message
    assert advised(message) == ["r"]


def test_the_error_pickles_with_its_outputs(tmp_path):
    with pytest.raises(lg.ModelError) as caught:
        load_proto(make_model([node("Relu", "x", "r"), node("Hardmax", "r")], X.shape), tmp_path)
    assert pickle.loads(pickle.dumps(caught.value)).usable_outputs == ("r",)


@pytest.mark.parametrize(
    ("tail", "cause"), [("[lstm] " * 40, "(40 like this in all)"), ("[conv] size=9", "kernel's 9")]
)
def test_darknet_loads_up_to_the_first_fault(tmp_path, tail, cause):
    weights = np.arange(50, dtype=np.float32)  # a bias, three factors, and what the later layers own
    path = darknet_files.write_net(tmp_path, f"[conv] filters=1 activation=linear [max] size=1 {tail}", weights)
    message = refusal(lg.load, path)
    assert cause in message
    assert advised(message) == ["1"]
    x = noise(1, 3, 4, 4)
    expected = np.tensordot([1, 2, 3], x[0], 1)[None, None]
    assert_close(evaluate(lg.load(path, outputs=["1"]), x), [expected])


def test_no_advice_where_the_shorter_model_is_refused_too(tmp_path):
    path = darknet_files.write_net(tmp_path, "[conv] filters=8 [lstm]", np.zeros(3, np.float32))
    assert "outputs=" not in refusal(lg.load, path)


def test_ncnn_advice_stops_where_weights_cannot_be_found(tmp_path):
    lines = ["Input in 0 1 x 0=4", "ReLU relu 1 1 x r", "Split split 1 2 r a t0"]
    lines += [f"Embed embed{i} 1 1 t{i} t{i + 1}" for i in range(30)]
    lines += ["Bias bias 1 1 a b 0=4", "BinaryOp sum 2 1 b t30 y"]
    path = ncnn_files.write_net(tmp_path, *lines, weights=bytes(64))
    message = refusal(lg.load, path)
    assert "Embed 'embed0': this type of layer is not supported (30 like this in all)" in message
    assert advised(message) == ["a", "t0"]
    assert evaluate(lg.load(path, outputs=["a", "t0"]), np.float32([[-1, 0, 1, 2]]))[1].tolist() == [[0, 0, 1, 2]]


def test_the_command_spells_the_advice_as_its_option(tmp_path, capsys):
    path = str(darknet_files.write_net(tmp_path, "[max] size=1 [lstm]"))
    assert main(["show", path]) == 2
    assert main(["show", path, capsys.readouterr().err.split()[-1]]) == 0
