"""A Darknet or ncnn detector's export gives the boxes that `lg.Detector` gives."""

import ctypes

import numpy as np
import pytest
from c_programs import STRICT, build_example, run, sources
from darknet_files import MODELS, needs_models, write_net
from ncnn_files import floats
from ncnn_files import write_net as write_ncnn
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import layergen as lg
from layergen.common.shapes import in_layout

DETECTION = np.dtype([("class_id", "i4"), ("score", "f4"), ("box", "f4", 4), ("box_id", "i4")])
ANCHORS = "classes=3 num=2 anchors=3,4,6,2"
CASES = {
    "two_heads": (16, f"[yolo] {ANCHORS} [route] layers=0 [yolo] {ANCHORS} mask=1,0 scale_x_y=1.2", "", "NCHW"),
    "new_coords": (16, f"[activation] activation=logistic [yolo] {ANCHORS} new_coords=1 nms_kind=diounms", "", "NHWC"),
    "gaussian": (24, f"[Gaussian_yolo] {ANCHORS} yolo_point=right_bottom", "letter_box=1", "NCHW"),
    "region": (16, f"[region] {ANCHORS} softmax=1", "letter_box=1", "NHWC"),
    "ncnn": (16, "Yolov3DetectionOutput d 1 1 c y 0=3 1=2 4=3.0,4.0,6.0,2.0 5=0.0,1.0 -23306=1,1.0", "", "NCHW"),
}


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_boxes_match_python(tmp_path, case, opened):
    filters, heads, net, layout = CASES[case]
    random = np.random.default_rng(0)
    weights = [random.normal(size=filters) / 2, random.normal(size=3 * filters)]
    if case == "ncnn":
        layers = "Input x 0 1 x 0=8 1=6 2=3", "Convolution c 1 1 x c 0=16 1=1 5=1 6=48", heads
        path = write_ncnn(tmp_path, *layers, weights=floats(0, *weights[1], *weights[0]))
    else:
        path = write_net(tmp_path, f"[conv] filters={filters} activation=linear {heads}", weights, (3, 6, 8), net=net)
    model = lg.load(path)
    photo = random.integers(0, 256, (31, 20, 3), np.uint8)
    detector = lg.Detector(model, target="portable")
    expected = detector(photo, threshold=0.1, nms=0.3)
    assert 10 < len(expected) < np.count_nonzero(detector.candidates(photo, 0.1)[:, 5:])

    shape = in_layout((None, 3, None, None), layout) if opened else None
    typical = in_layout((1, 3, 10, 10), layout) if opened else None
    folder = lg.export(model, tmp_path / "out", shape, typical=typical, name="yolo", layout=layout, targets="portable")
    files = sources(folder) if opened else ["yolo_detect.c"]
    run(folder, "cc", "-O0" if opened else "-O2", *STRICT, "-shared", "-fPIC", *files, "-lm", "-o", "detect.so")
    c = ctypes.CDLL(str(folder / "detect.so"))
    x = np.empty((1, 3, 6, 8) if layout == "NCHW" else (1, 6, 8, 3), np.float32)
    room = np.zeros(1000, np.intp)
    sizes = [pointer(room)] * opened
    assert not opened or (c.yolo_fit(*sizes, 20, 31, 1), *room[:4]) == (0, *x.shape)
    c.yolo_prepare(*sizes, pointer(photo), 20, 31, pointer(x))
    results = lg.reference(model, x, layout=layout)
    outputs = [result.astype(np.float32) for result in (results if isinstance(results, tuple) else [results])]

    for capacity in (1000, len(expected), 7, 1, 0):
        found = np.zeros(capacity, DETECTION)
        limits = ctypes.c_float(0.1), ctypes.c_float(0.3)
        count = c.yolo_boxes(*sizes, *map(pointer, outputs), 20, 31, *limits, pointer(found), capacity)
        best = expected[:capacity]
        assert_array_equal(found[:count]["class_id"], [each.class_id for each in best])
        assert_allclose(found[:count]["score"], [each.score for each in best], atol=1e-5)
        assert_allclose(found[:count]["box"], np.reshape([each.box for each in best], (-1, 4)), rtol=1e-4, atol=1e-3)


@needs_models
def test_yolo_fastest_finds_the_dog_from_c(tmp_path):
    folder = lg.export(lg.load(MODELS / "yolo-fastest-1.1.cfg"), tmp_path / "out", name="yolo", targets="native")
    Image.open(MODELS / "dog.jpg").save(tmp_path / "dog.ppm")
    program = build_example(folder)
    assert run(folder, program).count(": ok") == 2
    lines = [
        line.rsplit(" ", 5) for line in run(folder, program, tmp_path / "dog.ppm", MODELS / "coco.names").splitlines()
    ]
    recorded = np.load(MODELS / "yolo-fastest-1.1.dog.npz")["detections_from_jpeg"]
    assert "dog" in [line[0] for line in lines]
    assert_allclose([float(line[1]) for line in lines], sorted(recorded[:, 1], reverse=True), atol=0.02)
