"""Recurrent layers, Einsum and computed indices, in the forms that ONNX's own tests leave out."""

import numpy as np
import pytest
from onnx_models import assert_close, evaluate, load_proto, make_model, node, noise, run_onnxruntime

import layergen as lg


@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.5, "input_forget": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "Softsign", "Relu"] * 2,
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4, 0.6],
            },
        ),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
    ],
)
def test_recurrent_layers(tmp_path, kind, gates, attributes):
    inputs, outputs = ("x w r b n h c p", "y yh yc") if kind == "LSTM" else ("x w r b n h", "y yh")
    shapes = {
        "w": (2, 5 * gates, 4),
        "r": (2, 5 * gates, 5),
        "b": (2, 10 * gates),
        "h": (2, 3, 5),
        "c": (2, 3, 5),
        "p": (2, 15),
    }
    constants = {name: noise(*shape, seed=ord(name)) / 2 for name, shape in shapes.items()}
    layer = node(kind, inputs, outputs, hidden_size=5, direction="bidirectional", **attributes)
    proto, x = make_model([layer], (6, 3, 4), 18, outputs, n=np.int32([6, 1, 4]), **constants), noise(6, 3, 4)
    assert_close(evaluate(load_proto(proto, tmp_path), x), run_onnxruntime(proto, x))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bmchw,bnmc->bmhwn", [(2, 3, 4, 5, 2), (2, 6, 3, 4)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij, ...Aj", [(2, 1, 3, 4), (5, 6, 4)]),
        ("iiji,k->kj", [(3, 3, 2, 3), (4,)]),
        ("ab,ab->", [(3, 1), (3, 4)]),
        ("ab,cb->cab", [(3, 4), (1, 4)]),
    ],
)
def test_einsum(tmp_path, equation, shapes):
    x, *others = (noise(*shape, seed=index) for index, shape in enumerate(shapes))
    constants = {f"c{index}": array for index, array in enumerate(others)}
    proto = make_model([node("Einsum", " ".join(["x", *constants]), equation=equation)], x.shape, **constants)
    assert_close(evaluate(load_proto(proto, tmp_path), x), [np.asarray(np.einsum(equation, x, *others))])


@pytest.mark.parametrize("equation", ["ij", "ij,jk->z", "ij,jk->ii", "i,jk", "ij,kj", "i..j,jk", "ij,j1"])
def test_a_wrong_equation_is_refused(tmp_path, equation):
    proto = make_model([node("Einsum", "x c", equation=equation)], (2, 3), c=noise(3, 4))
    with pytest.raises((lg.ModelError, lg.SpecError), match=r"equation|do not fit"):
        evaluate(load_proto(proto, tmp_path), noise(2, 3))


def test_one_coordinate_out_of_range_reads_no_other_row(tmp_path):
    nodes = [node("Cast", "x", "at", to=7), node("GatherND", "table at")]
    model = load_proto(make_model(nodes, (5, 2), table=np.arange(1.0, 7).reshape(2, 3)), tmp_path)
    y = lg.compile(model, threads=1)(np.float32([[1, -1], [0, 3], [1, -4], [2, 0], [-2, 1]]))
    assert y.tolist() == [6, 0, 0, 0, 2]
