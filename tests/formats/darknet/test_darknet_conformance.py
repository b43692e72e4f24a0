import json
import pickle

import numpy as np
import pytest
from darknet_files import MODELS, NET_NAMES, NETS, assert_close, evaluate, needs_models, recorded
from open_graphs import sizes_taken

import layergen as lg

UNTRAINED = ["darknet19", "enet-coco", "resnet50", "yolov3-tiny", "yolov4-tiny", "yolov4"]


def every_recorded_layer(path, data):
    return lg.load(path, outputs=[key.removeprefix("layer_") for key in data if key[6:].isdigit()])


def test_all_nets_are_found():
    assert len(NET_NAMES) == 22


@pytest.mark.parametrize("name", NET_NAMES)
def test_every_layer_matches_darknet(name):
    params, data = recorded(NETS / f"{name}.npz")
    assert lg.load(NETS / f"{name}.cfg").outputs == tuple(map(str, params["outputs"]))
    model = pickle.loads(pickle.dumps(every_recorded_layer(NETS / f"{name}.cfg", data)))
    assert model.has_weights
    for layer, result in zip(model.outputs, evaluate(model, data["x"]), strict=True):
        assert_close(result, data[f"layer_{layer}"], layer)


@pytest.mark.parametrize("name", NET_NAMES)
def test_every_compiled_layer_matches_darknet(name):
    _, data = recorded(NETS / f"{name}.npz")
    net = lg.compile(every_recorded_layer(NETS / f"{name}.cfg", data), data["x"].shape)
    for layer, result in zip(net.outputs, net(data["x"]), strict=True):
        assert_close(result, data[f"layer_{layer}"], layer)


def test_open_sizes_give_what_each_size_does():
    shapes = {name: recorded(NETS / f"{name}.npz")[1]["x"].shape for name in NET_NAMES}
    assert [name for name in NET_NAMES if not sizes_taken(lg.load(NETS / f"{name}.cfg"), shapes[name], count=24)] == []


@pytest.mark.parametrize("name", ["attention", "classifier_connected", "route_groups", "shortcut_basic", "spp"])
def test_fused_nets_match_darknet(name):
    params, data = recorded(NETS / f"{name}.npz")
    net = lg.compile(lg.load(NETS / f"{name}.cfg"), data["x"].shape)
    assert_close(net(data["x"]), data[f"layer_{params['outputs'][0]}"])


@needs_models
def test_yolo_fastest_matches_darknet():
    _, data = recorded(MODELS / "yolo-fastest-1.1.dog.npz")
    model = lg.load(MODELS / "yolo-fastest-1.1.cfg", outputs=range(131))
    results = evaluate(model, data["x_uint8"] / np.float32(255))
    assert_close(results[121], data["layer_121"])
    assert_close(results[130], data["layer_130"])
    np.testing.assert_allclose([np.abs(result).mean() for result in results], data["layer_stats"][:, 1], rtol=1e-4)


@needs_models
@pytest.mark.parametrize("name", UNTRAINED)
def test_real_cfgs_need_as_many_weights_as_darknet_writes(name):
    floats = json.loads((MODELS / "shapes.json").read_text())[f"{name}.cfg"]["weights_floats"]
    with pytest.raises(lg.ModelError, match=f"{floats} weights after"):
        lg.load(MODELS / f"{name}.cfg", NETS / "spp.weights")


@needs_models
@pytest.mark.parametrize("name", UNTRAINED)
def test_real_cfgs_have_darknets_shapes_and_run_near_unit_size(name):
    expected = json.loads((MODELS / "shapes.json").read_text())[f"{name}.cfg"]
    model = lg.load(MODELS / f"{name}.cfg")
    assert model.outputs == tuple(map(str, expected["outputs"]))
    assert model.declared_shapes() == {"input": (None, *expected["input"])}
    assert not model.has_weights

    model = lg.load(MODELS / f"{name}.cfg", outputs=range(len(expected["layer_shapes"])))
    graph = model.graph({"input": (1, *expected["input"])})
    assert [list(tensor.shape[1:]) for tensor in graph.outputs.values()] == expected["layer_shapes"]

    results = evaluate(model, np.random.default_rng(0).standard_normal((1, 3, 64, 64)))
    sizes = [np.sqrt(np.mean(y**2)) for layer, y in zip(model.layers, results) if layer.kind == "convolutional"]
    assert 0.1 < min(sizes) <= max(sizes) < 4
