"""Results recorded from ncnn itself."""

import pickle

import numpy as np
import pytest
from folders import CONFORMANCE, SHARED_MODELS
from open_graphs import sizes_taken

import layergen as lg
from layergen.formats.loading import load
from layergen.graph import Graph, Source
from layergen.passes import optimize

CASES = sorted((CONFORMANCE / "ncnn").glob("*.param"))
TRAINED = SHARED_MODELS / "ncnn"
MODELS = [TRAINED / f"{name}.param" for name in ["squeezenet_v1.1", "ultraface_slim_320", "fastestdet"]]


def recorded(path):
    """The inputs and the outputs, by name, each with a batch axis."""
    if not path.exists():
        pytest.skip(f"{path.name} is not here")
    arrays = {"in": {}, "out": {}}
    with np.load(path.with_suffix(".npz")) as file:
        for key, array in file.items():
            side, _, name = key.partition(":")
            arrays[side][name] = array[None]
    return arrays["in"], arrays["out"]


def assert_recorded(results, outputs):
    for result, (name, expected) in zip(results, outputs.items(), strict=True):
        assert result.shape == expected.shape, name
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=name)


def test_every_case_is_present():
    assert len(CASES) == 75


@pytest.mark.parametrize("path", CASES + MODELS, ids=lambda path: path.stem)
def test_the_graph_gives_ncnns_results_before_and_after_the_passes(path):
    inputs, outputs = recorded(path)
    model = pickle.loads(pickle.dumps(load(path, outputs=list(outputs))))
    assert model.has_weights and set(model.inputs) == set(inputs) and set(load(path).outputs) <= set(outputs)
    graph = model.graph({name: array.shape for name, array in inputs.items()})
    for version in graph, optimize(graph):
        assert_recorded(version.evaluate([inputs[name] for name in model.inputs]), outputs)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_items_of_a_batch_stay_apart(path):
    inputs, outputs = recorded(path)
    model = load(path, outputs=list(outputs))
    batches = {name: np.concatenate([array * 0.5, array, np.flip(array)]) for name, array in inputs.items()}
    graph = model.graph({name: array.shape for name, array in batches.items()})
    results = graph.evaluate([batches[name] for name in model.inputs])
    assert {len(result) for result in results} == {3}
    assert_recorded([result[1:2] for result in results], outputs)


def test_open_sizes_give_what_each_size_does_or_are_tied():
    taken = 0
    for path in CASES:
        inputs, outputs = recorded(path)
        if path.stem != "binaryop_ops":  # only a fixed graph stretches an axis that turns out to be 1
            taken += bool(sizes_taken(load(path, outputs=list(outputs)), {name: x.shape for name, x in inputs.items()}))
    assert taken >= 55


class SideBySide(Source):
    """Several cases as one network, since each library takes a while to compile."""

    def __init__(self, paths):
        self.inputs, self.expected, self.graphs = {}, {}, []
        for path in paths:
            inputs, outputs = recorded(path)
            graph = load(path, outputs=list(outputs)).graph({name: array.shape for name, array in inputs.items()})
            self.inputs |= {f"{path.stem} {name}": inputs[name] for name in graph.inputs}
            self.expected |= {f"{path.stem} {name}": array for name, array in outputs.items()}
            self.graphs.append(graph)

    def declared_shapes(self):
        return {name: array.shape for name, array in self.inputs.items()}

    def graph(self, shapes):
        inputs = [tensor for graph in self.graphs for tensor in graph.inputs.values()]
        outputs = [tensor for graph in self.graphs for tensor in graph.outputs.values()]
        nodes = tuple(node for graph in self.graphs for node in graph.nodes)
        return Graph(dict(zip(self.inputs, inputs)), dict(zip(self.expected, outputs)), nodes)


@pytest.mark.parametrize("first", range(0, len(CASES), 5), ids=lambda first: f"from_{CASES[first].stem}")
def test_compiled_cases_give_ncnns_results(first):
    cases = SideBySide(CASES[first : first + 5])
    assert_recorded(lg.compile(cases)(*cases.inputs.values()), cases.expected)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_compiled_trained_models_give_ncnns_results(path):
    inputs, outputs = recorded(path)
    (x,) = inputs.values()
    results = lg.compile(lg.load(path, outputs=list(outputs)), x.shape)(x)
    assert_recorded(results if len(outputs) > 1 else [results], outputs)
