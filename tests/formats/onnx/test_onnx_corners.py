"""Computed integers and booleans, the model's own functions and odd resizes, against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
from onnx_models import assert_close, evaluate, load_proto, make_model, node, noise, run_onnxruntime

import layergen as lg

X = noise(2, 3, 9, 12)
CONSTANTS = """<float zero = {0}, float one = {1}, int64 a = {7}, int64 b = {-8}, int64 two = {2}, int64 three = {-3},
    int64 none = {0}, int64 big = {16777217}, uint8 high = {200}, uint8 low = {3}, double d = {1e10}, double e = {1},
    int64[1] last = {3}, int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 2}, bool yes = {1}>"""


def parsed(body, functions="", opsets='"": 18, "l": 1'):
    header = f"<ir_version: 10, opset_import: [{opsets}]> g (float{list(X.shape)} x) => (float[] y)"
    proto = onnx.parser.parse_model(f"{header} {body}\n{functions}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


def on_integers(nodes):
    """`nodes` make q from the booleans c and the integers w."""
    return parsed(f"{CONSTANTS} {{ c = Greater(x, zero) w = Where(c, a, b) {nodes} y = Cast<to = 1>(q) }}")


def function(text, opset=18):
    return f'<domain: "l", opset_import: ["": {opset}, "l": 1]> {text}\n'


@pytest.mark.parametrize(
    "nodes",
    [
        "q = Div(w, two)",
        "q = Div(w, three)",
        "v = Where(c, two, three) q = Div(a, v)",
        "t = Transpose(w) u = Concat<axis = 0>(t, t) v = Mul(u, u) q = Div(v, three)",
        "s = ReduceSum(w, last) q = Div(s, a)",
        "p = Pad(w, pads) k = Clip(p, three, a) q = Div(k, two)",
        "h = Div(w, two) q = Equal(h, two)",
        "f = Cast<to = 1>(w) g = Cast<to = 1>(two) q = Div(f, g)",
        "v = If(yes) <then_branch = t () => (int64[2,3,9,12] m) { m = Neg(w) },"
        " else_branch = f () => (int64[2,3,9,12] n) { n = Abs(w) }> q = Div(v, two)",
        "q = CastLike(x, c)",
        "n = Not(c) t = Transpose(n) q = CastLike(x, t)",
        "k = Cast<to = 9>(x) q = CastLike(a, k)",
        "f = Cast<to = 1>(c) q = CastLike(x, f)",
        "h = Cast<to = 1>(a) k = Add(h, one) r = Sqrt(k) q = CastLike(r, w)",
        "q = Where(c, d, e)",
        "v = Add(w, big) q = Sub(v, big)",
        "v = Where(c, high, low) q = Add(v, v)",
        "v = Where(c, high, low) q = Sub(low, v)",
        "v = Mul(w, w) u = Mul(v, w) q = Cast<to = 3>(u)",
        "q = ReduceMean(w, last)",
        "q = Mod(w, three)",
        "q = Mod<fmod = 1>(w, three)",
        "q = CastLike(x, w)",
        "k = Cast<to = 6>(x) q = Abs(k)",
        "k = ReduceLogSumExp(pads) q = Add(w, k)",
    ],
)
def test_computed_tensors_follow_their_types(tmp_path, nodes):
    proto = on_integers(nodes)
    (result,), (expected,) = evaluate(load_proto(proto, tmp_path), X), run_onnxruntime(proto, X)
    assert result.tolist() == expected.tolist()


def test_compiled_integer_division_is_exact(tmp_path):
    constants = "<float zero = {0}, int64 a = {16777213}, int64 b = {-16777214}, int64[12] k = {%s}>"
    constants %= "1, 2, 3, -3, 7, 49, 4099, -8388607, 8388606, 16777214, 16777213, 5592405"
    proto = parsed(f"{constants} {{ c = Greater(x, zero) w = Where(c, a, b) q = Div(w, k) y = Cast<to = 1>(q) }}")
    assert lg.compile(load_proto(proto, tmp_path))(X).tolist() == run_onnxruntime(proto, X)[0].tolist()


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("v = Add(w, big) q = ReduceSum(v, last)", "may run from 16777209 to"),
        ("q = Div(w, none)", "by zero"),
        ("v = Where(c, d, e) u = Add(v, e) q = Sub(u, d)", "computes in float64"),
    ],
)
def test_what_float32_would_get_wrong_is_refused(tmp_path, nodes, cause):
    with pytest.raises(lg.ModelError, match=cause):
        evaluate(load_proto(on_integers(nodes), tmp_path), X)


LEAKY = function("F <a: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }")
CHOICE = """F <a: float = 0.5> (p, k) => (q) { q = If(k) <
    then_branch = t () => (float[2,3,9,12] m) { m = Elu<alpha: float = @a>(p) },
    else_branch = f () => (float[2,3,9,12] n) { n = Neg(p) }> }"""


@pytest.mark.parametrize(
    ("nodes", "functions"),
    [
        ("y = l.F(x)", LEAKY),
        ("t = l.F<a = 0.25>(x) y = l.F(t)", LEAKY),
        ("y = l.F(x)", function("F <a> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }")),
        ("y = l.G(x)", LEAKY + function("G <b: float = 3.0> (p) => (q) { q = l.F<a: float = @b>(p) }")),
        (
            "y = l.F(x)",
            function("F <v: tensor = float {3}> (p) => (q) { k = Constant<value: tensor = @v>() q = Mul(p, k) }"),
        ),
        ("y = l.F(x, yes)", function(CHOICE)),
        ("y = l.F(x)", function("F (p) => (q) { q = Relu(p) }", opset=17)),
        ("y = l.F(x)", function("F (p) => (q) { q = Softmax<axis = 1>(p) }", opset=13)),
        ("y = l.F(x, zero)", function("F (p, least, most) => (q) { q = Clip(p, least, most) }")),
        ("y = l.F(x, , one)", function("F (p, least, most) => (q) { q = Clip(p, least, most) }")),
        ("q = Sin(x) y = l.F(q)", function("F (y) => (x) { q = Neg(y) x = Exp(q) }")),
    ],
)
def test_functions(tmp_path, nodes, functions):
    proto = parsed(f"{CONSTANTS} {{ {nodes} }}", functions)
    assert_close(evaluate(load_proto(proto, tmp_path), X), run_onnxruntime(proto, X))


def test_a_function_s_absent_output_is_not_computed(tmp_path):
    functions = function("F (p) => (r, q, s) { r = NonZero(p) q = Neg(p) s = Abs(q) }")
    proto = parsed("{ r, y = l.F(x) }", functions, opsets='"l": 1')
    proto.graph.node[0].output[0] = ""
    assert_close(evaluate(load_proto(proto, tmp_path), X), [-X])


def test_a_default_outlives_an_attribute_that_the_outer_call_lacks(tmp_path):
    proto = parsed("{ y = l.G(x) }", LEAKY + function("G <b> (p) => (q) { q = l.F<a: float = @b>(p) }"))
    assert_close(evaluate(load_proto(proto, tmp_path), X), [X * (1 - 0.5 * (X < 0))])


def test_opsets_that_disagree_on_an_operator_are_refused(tmp_path):
    with pytest.raises(lg.ModelError, match="disagree on what Softmax means"):
        load_proto(parsed("{ y = l.F(x) }", function("F (p) => (q) { q = Softmax(p) }", opset=11)), tmp_path)


@pytest.mark.parametrize("scales", ["1.05, 1.05", "1.05, 2"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales_that_keep_a_size(tmp_path, mode, scales):
    attributes = f'mode = "{mode}", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
    proto = parsed(f"<float[4] s = {{1, 1, {scales}}}> {{ y = Resize<{attributes}>(x, , s) }}")
    assert_close(evaluate(load_proto(proto, tmp_path), X), run_onnxruntime(proto, X))


@pytest.mark.parametrize(("width", "height"), [(15, 21), (25, 23)])
def test_a_kept_aspect_ratio_that_ends_in_a_half(tmp_path, width, height):
    x, resize = noise(1, 1, 10, width), node("Resize", "x _ _ s", axes=[2, 3], keep_aspect_ratio_policy="not_smaller")
    proto = make_model([resize], x.shape, s=[height, 1])
    assert_close(evaluate(load_proto(proto, tmp_path), x), run_onnxruntime(proto, x))


@pytest.mark.parametrize(("outputs", "training"), [("y _ _ _ _", False), ("y a b c d", True)])
def test_only_named_outputs_put_batch_norm_in_training_mode(outputs, training, tmp_path):
    x, ones = noise(2, 3, 4, 4), np.ones(3)
    step = node("BatchNormalization", "x one zero five one", outputs)
    model = load_proto(make_model([step], x.shape, 9, one=ones, zero=0 * ones, five=5 * ones), tmp_path)
    mean, variance = (x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)) if training else (5, 1)
    assert_close(evaluate(model, x), [(x - mean) / np.sqrt(variance + 1e-5)])


def test_an_open_size_whose_formula_explodes_is_refused():
    nodes = [node("Shape", "x", "whole", start=1), node("Cast", "whole", "size0", to=1)]
    for n in range(40):
        nodes += [
            node("Sqrt", f"size{n}", f"root{n}"),
            node("Add", f"size{n} root{n}", f"sum{n}"),
            node("Floor", f"sum{n}", f"size{n + 1}"),
        ]
    model = lg.load(make_model([*nodes, node("Add", "x size40")], (1, "length")))
    with pytest.raises(lg.SpecError, match="the formula for one of its sizes"):
        lg.generate(model)
