"""ONNX's own operator tests, with every input after the first made constant."""

import copy
import re
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import compose, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_models import evaluate, load_proto
from open_graphs import sizes_taken

import layergen as lg

# Of these operators, each test that is on floats and has at most two spatial axes must pass.
COMPLETE = """Add Sub Mul Div Conv ConvTranspose AveragePool GlobalAveragePool GlobalMaxPool MatMul LRN Concat Transpose
    InstanceNormalization GroupNormalization LayerNormalization DepthToSpace SpaceToDepth Flatten Squeeze Unsqueeze
    Softmax Relu LeakyRelu PRelu Sigmoid Tanh Gelu Mish HardSwish HardSigmoid Elu Selu Gather Tile Expand Upsample
    ArgMax ArgMin TopK GatherElements GatherND GridSample Attention LSTM GRU RNN"""


class Case(NamedTuple):
    name: str
    proto: onnx.ModelProto
    x: np.ndarray
    expected: list


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def prepare(test):
    inputs, outputs = ([as_array(value) for value in values] for values in test.data_sets[0])
    graph = test.model.graph
    graph.initializer.extend(map(numpy_helper.from_array, inputs[1:], [value.name for value in graph.input[1:]]))
    return Case(test.name, test.model, inputs[0], outputs)


def is_on_tensors(test):
    graph = test.model.graph
    return graph.input and all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])


def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return [prepare(test) for test in collect_testcases(None) if is_on_tensors(test)]


def assert_matches(case, results):
    for result, expected in zip(results, case.expected, strict=True):
        assert result.shape == expected.shape, case.name
        assert result.dtype == expected.dtype or expected.dtype.kind == "f" or "with_argmax" in case.name, case.name
        step = "dynamicquantize" in case.name and result.dtype == np.uint8  # its ties are those of float32
        tolerance = 3e-3 if np.float16 in (case.x.dtype, expected.dtype) else 1e-3
        np.testing.assert_allclose(result.astype(float), expected, tolerance, max(step, 1e-5), err_msg=case.name)


def joined(cases):
    """Cases of one opset, side by side in one model."""
    graphs = [compose.add_prefix_graph(case.proto.graph, f"{index}/") for index, case in enumerate(cases)]
    graph = helper.make_graph(
        [node for graph in graphs for node in graph.node],
        "joined",
        [graph.input[0] for graph in graphs],
        [value for graph in graphs for value in graph.output],
        [tensor for graph in graphs for tensor in graph.initializer],
    )
    return helper.make_model(graph, opset_imports=cases[0].proto.opset_import)


def check_compiled(cases, folder):
    results = lg.compile(load_proto(joined(cases), folder), threads=1)(*(case.x for case in cases))
    remaining = iter(results if isinstance(results, tuple) else [results])
    for case in cases:
        assert_matches(case, [next(remaining) for _ in case.expected])


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each case with its results, or with None if it is refused."""
    folder = tmp_path_factory.mktemp("nodes")

    def outcome(case):
        try:
            return evaluate(load_proto(case.proto, folder), case.x)
        except (lg.ModelError, lg.SpecError):
            return None

    return [(case, outcome(case)) for case in all_cases()]


def test_every_case_is_right_or_refused(outcomes):
    accepted = [(case, results) for case, results in outcomes if results is not None]
    for case, results in accepted:
        assert_matches(case, results)
    assert sum("_expanded" not in case.name for case, _ in accepted) >= 400


def test_an_open_axis_gives_what_each_size_does_or_is_tied(outcomes):
    taken = 0
    for case, results in outcomes:
        if results is None or "_expanded" in case.name or not case.x.size:
            continue
        proto = copy.deepcopy(case.proto)
        for dimension in proto.graph.input[0].type.tensor_type.shape.dim:
            dimension.Clear()
        for axis in range(case.x.ndim):
            taken += bool(sizes_taken(lg.load(proto), case.x.shape, [axis], count=3))
    assert taken >= 1400


def test_common_operators_are_not_refused(outcomes):
    refused = [
        case.name
        for case, results in outcomes
        if results is None
        and [node.op_type in COMPLETE.split() for node in case.proto.graph.node] == [True]
        and case.x.dtype == np.float32
        and case.x.size
        and "_3d" not in case.name
    ]
    assert refused == []


def test_quantised_operators_are_not_refused(outcomes):
    names = "quantizelinear", "qlinear", "convinteger", "matmulinteger"
    ours = [(case.name, results) for case, results in outcomes if any(name in case.name for name in names)]
    refused = [name for name, results in ours if results is None]
    assert len(ours) - len(refused) >= 20
    assert [name for name in refused if not re.search(r"e\dm\d|int[24]\b|int16|expanded", name)] == []


@pytest.mark.parametrize("opset", [13, 22])
def test_compiled(outcomes, opset, tmp_path):
    by_operator = {
        case.proto.graph.node[0].op_type: case
        for case, results in outcomes
        if results is not None and len(case.proto.graph.node) == 1 and case.proto.opset_import[0].version == opset
    }
    check_compiled(list(by_operator.values()), tmp_path)
