"""Small files in the form of Ultralytics' exports. Each cell of the input gives a box near its own place."""

import ctypes
import pickle

import numpy as np
import pytest
from c_programs import STRICT, build_example, run
from ncnn_files import floats, write_net
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from onnx_models import make_model, node, run_onnxruntime
from PIL import Image

import layergen as lg
from layergen.detection import boxes
from layergen.detection.query import Fit

NAMES = ("it's", 'a: "b" */ ??/ \\犬1', "no")
SIZE, CELL = (32, 48), 2
RANDOM = np.random.default_rng(0)
PHOTO = RANDOM.integers(0, 256, (41, 37, 3), np.uint8)
WEIGHT = RANDOM.normal(size=(7, 3, CELL, CELL)).astype(np.float32)
ROWS, COLUMNS = np.mgrid[0 : SIZE[0] : CELL, 0 : SIZE[1] : CELL].reshape(2, -1)
PLACES = np.float32([COLUMNS, ROWS, 0 * ROWS + 12, 0 * ROWS + 10])
HEAD = [
    node("Conv", "x weight", "cells", strides=[CELL, CELL]),
    node("Reshape", "cells flat", "fields"),
    node("Split", "fields parts", "moves logits", axis=1),
    node("Add", "moves places", "boxes"),
    node("Sigmoid", "logits", "scores"),
    node("Concat", "boxes scores", "head", axis=1),
]


def exported(tail=(), shape=(1, 3, *SIZE), outputs="head", constants=(), **metadata):
    constants = {"weight": WEIGHT, "flat": [0, 7, -1], "parts": [4, 3], "places": PLACES, **dict(constants)}
    proto = make_model([*HEAD, *tail], shape, outputs=outputs, **constants)
    metadata = {"task": "detect", "imgsz": list(SIZE), "names": dict(enumerate(NAMES))} | metadata
    helper.set_model_props(proto, {key: str(value) for key, value in metadata.items()})
    return proto


def letterboxed(photo, size=SIZE):
    image = np.zeros((*size, 3), np.uint8)
    boxes.fit(photo, image, Fit.ULTRALYTICS)
    return image


def iou(a, b):
    shared = np.prod(np.maximum(0, np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2])))
    return shared / (np.prod(a[2:4] - a[:2]) + np.prod(b[2:4] - b[:2]) - shared)


def expected(threshold=0.25, nms=0.7, most=300, classes=3, places=None):
    """Rows of corners, score and class. PHOTO fills 29 x 32 pixels of the input, from column 9."""
    x = letterboxed(PHOTO).transpose(2, 0, 1)[None] / np.float32(255)
    head = run_onnxruntime(exported(constants={"places": PLACES if places is None else places}), x)[0][0].T
    corners = np.hstack([head[:, :2] - head[:, 2:4] / 2, head[:, :2] + head[:, 2:4] / 2])
    scores, kept = head[:, 4 : 4 + classes], []
    rows = np.column_stack([corners if places is None else head[:, :4], scores.max(1), scores.argmax(1)])
    for row in sorted(rows[rows[:, 4] > threshold], key=lambda row: -row[4]):
        if all(row[5] != better[5] or iou(row, better) <= nms for better in kept):
            kept.append(row)
    rows = np.array(kept[:most])
    rows[:, :4] = np.clip((rows[:, :4] - [9, 0, 9, 0]) * ([37 / 29, 41 / 32] * 2), 0, [37, 41] * 2)
    return rows


def assert_found(detections, rows, atol=1e-3, among=False):
    """Boxes on the grey border have equal scores, so their order is open."""
    found = np.array([[*each.box, each.score, each.class_id] for each in detections])
    assert_allclose(found[:, 4], rows[: len(found) if among else None, 4], atol=atol)
    assert np.abs(found[:, None] - rows).max(2).min(1).max() < atol


def test_letterbox_has_opencvs_pixels():
    """These were recorded from cv2.resize, and the places from Ultralytics' letterbox."""
    grey = np.uint8([[0, 255, 17], [200, 3, 90]])[:, :, None]
    recorded = [[0, 102, 255, 112, 17], [100, 111, 129, 84, 54], [200, 121, 3, 55, 90], [114, 114, 114, 114, 114]]
    assert letterboxed(grey, (4, 5))[:, :, 1].tolist() == recorded
    for photo, size, corners in [
        ((1080, 811), (640, 640), (0, 79, 639, 559)),
        ((75, 256), (128, 128), (45, 0, 82, 127)),
        ((73, 256), (128, 128), (46, 0, 81, 127)),
        ((1, 900), (128, 160), (63, 0, 63, 159)),
    ]:
        filled = np.argwhere(letterboxed(np.zeros((*photo, 3), np.uint8), size)[:, :, 0] != 114)
        assert (*filled[0], *filled[-1]) == corners
    wide = np.tile(PHOTO, (1, 16, 1))[:, :, ::-1]
    assert_array_equal(letterboxed(wide, wide.shape[:2]), wide)
    assert_array_equal(letterboxed(wide.repeat(2, 0).repeat(2, 1), wide.shape[:2]), wide)


def test_a_raw_head():
    detector = lg.Detector(lg.load(exported(shape=(None, 3, None, None))))
    assert (detector.names, detector.size) == (NAMES, SIZE)
    assert_found(detector(PHOTO), expected())
    assert_found(detector(PHOTO[:, :, ::-1], 0.7, 0.2, bgr=True), expected(0.7, 0.2))
    assert_found(detector(PHOTO, 0, 1), expected(0, 1))
    assert pickle.loads(pickle.dumps(detector))(PHOTO) == detector(PHOTO)
    assert_array_equal(np.count_nonzero(detector.candidates(PHOTO)[:, 5:], axis=1), 1)


def test_a_fixed_batch_and_further_fields():
    model = lg.load(exported(shape=(2, 3, *SIZE), task="segment", names={1: "b", 0: "a"}))
    assert_found(lg.Detector(model)(PHOTO), expected(classes=2))


def test_preprocessed_and_quantised_models():
    model = lg.load(exported())
    assert_found(lg.Detector(lg.preprocess(model, bgr=True))(PHOTO), expected())
    small = lg.quantize(model, [letterboxed(PHOTO).transpose(2, 0, 1) / 255])
    assert_found(lg.Detector(small)(PHOTO, 0, 1)[:20], expected(0, 1), 0.1, among=True)


@pytest.mark.parametrize("metadata", [{"end2end": True}, {}])
def test_an_end_to_end_head_is_not_suppressed(metadata):
    rows = [[9, 0, 38, 16, 0.5, 2], [9, 0, 38, 17, 0.9, 2], [0, 0, 9, 9, 0.2, 0], [0, 0, 9, 9, 0.8, 3]]
    tail = [node("ReduceMin", "scores", "least"), node("Floor", "least", "zero"), node("Add", "zero rows")]
    found = lg.Detector(lg.load(exported(tail, outputs="y", constants={"rows": [rows]}, **metadata)))(PHOTO)
    assert_found(found, np.array([[0, 0, 37, 17 * 41 / 32, 0.9, 2], [0, 0, 37, 20.5, 0.5, 2]]))


def test_a_built_in_suppression_is_cut_off_and_its_settings_kept():
    tail = [
        node("Transpose", "head", "rows", perm=[0, 2, 1]),
        node("Split", "rows parts", "corners probabilities", axis=2),
        node("ArgMax", "probabilities", "classes", axis=2),
        node("Greater", "probabilities threshold", "likely"),
        node("NonZero", "likely", "picked"),
        node("Add", "corners classes", "apart"),
        node("GatherND", "apart picked", "rivals"),
        node("NonMaxSuppression", "rivals probabilities most overlap", "kept"),
        node("Slice", "kept start most"),
    ]
    places = np.vstack([PLACES[:2] - 5, PLACES[:2] + 5])
    constants = {"places": places, "threshold": 0.6, "overlap": [0.3], "start": [0], "most": [9]}
    model = lg.load(exported(tail, outputs="y", constants=constants))
    assert model.outputs == ("head",)
    assert_found(lg.Detector(model)(PHOTO), expected(0.6, 0.3, 9, places=places))


def test_an_ncnn_folder(tmp_path):
    layers = [
        "Input in0 0 1 in0",
        f"Convolution conv 1 1 in0 cells 0=7 1={CELL} 3={CELL} 6={WEIGHT.size}",
        f"Reshape flat 1 1 cells fields 0={len(ROWS)} 1=7",
        "Slice parts 1 2 fields moves logits -23300=2,4,3",
        f"MemoryData places 0 1 places 0={len(ROWS)} 1=4",
        "BinaryOp add 2 1 moves places boxes",
        "Sigmoid sigmoid 1 1 logits scores",
        "Concat cat 2 1 boxes scores out0",
    ]
    write_net(tmp_path, *layers, weights=floats(0, *WEIGHT.flat, *PLACES.flat))
    text = f"task: detect\nimgsz:\n- 32\n- 48\nnames:\n  0: it's\n  1: '{NAMES[1]}'\n  2: no\nend2end: false\n"
    (tmp_path / "metadata.yaml").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    detector = lg.Detector(lg.load(tmp_path))
    assert detector.names == NAMES
    assert_found(detector(PHOTO), expected())
    for damaged in "task: detect\nnames: [", "task: detect\nnames: !!python/object/apply:print [[1]]":
        (tmp_path / "metadata.yaml").write_text(damaged)
        with pytest.raises(lg.ModelError, match="metadata"):
            lg.load(tmp_path)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"task": "obb"}, "'obb'"),
        ({"task": "classify"}, "'classify'"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"names": ["a", "b", "c", "d"]}, "4 classes"),
        ({"names": "print(1)"}, "names in the metadata"),
        ({"names": {0: "a", 2: "b"}}, "names in the metadata"),
        ({"names": "[" * 10**5}, "names in the metadata"),
        ({"imgsz": [0, 1e999]}, "imgsz in the metadata"),
    ],
)
def test_what_gives_no_boxes_is_refused(metadata, cause):
    model = lg.load(exported(**metadata))
    with pytest.raises(lg.ModelError, match=cause):
        lg.Detector(model)


def halved():
    proto = exported([node("Cast", "head", to=TensorProto.FLOAT16)], outputs="y")
    proto.graph.node.insert(0, node("Cast", "half", "x", to=TensorProto.FLOAT))
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("half", TensorProto.FLOAT16, (1, 3, *SIZE)))
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT16, None))
    return lg.load(proto)


def test_halves_in_python_and_in_c(tmp_path):
    assert_found(lg.Detector(halved())(PHOTO, 0, 1)[:20], expected(0, 1), 0.05, among=True)
    folder = lg.export(halved(), tmp_path, name="yolo", targets="portable")
    run(folder, "cc", "-O2", *STRICT, "-shared", "-fPIC", "yolo_detect.c", "-lm", "-o", "detect.so")
    x = np.zeros((3, *SIZE), np.float16)
    ctypes.CDLL(str(folder / "detect.so")).yolo_prepare(PHOTO.ctypes, 37, 41, x.ctypes)
    assert_array_equal(x, np.float16(letterboxed(PHOTO).transpose(2, 0, 1) / 255))


@pytest.mark.parametrize("frames", [False, True])
def test_the_exported_example_prints_the_same_objects(tmp_path, frames):
    model = lg.load(exported())
    folder = lg.export(
        lg.preprocess(model, bgr=True) if frames else model, tmp_path / "out", name="yolo", targets="portable"
    )
    Image.fromarray(PHOTO).save(tmp_path / "photo.ppm")
    lines = [line.rsplit(" ", 5) for line in run(folder, build_example(folder), tmp_path / "photo.ppm").splitlines()]
    rows = expected()
    assert [line[0] for line in lines] == [NAMES[int(number)] for number in rows[:, 5]]
    assert_allclose(np.float32([line[1:] for line in lines[:20]]), rows[:20, [4, 0, 1, 2, 3]], atol=0.06)


def dynamic(shape=("batch", 3, "height", "width")):
    return lg.load(exported(shape=shape, constants={"places": np.float32([[9], [7], [8], [6]])}, stride=8))


@pytest.mark.parametrize("sides, padded", [((41, 37), (32, 32)), ((10, 96), (8, 48)), ((300, 1), (32, 8))])
def test_a_dynamic_model_is_given_the_least_padding(sides, padded):
    photo = RANDOM.integers(0, 256, (*sides, 3), np.uint8)
    detector, fixed = pickle.loads(pickle.dumps(lg.Detector(dynamic()))), lg.Detector(dynamic((1, 3, *padded)))
    assert detector.kernel.signature.inputs[0].shape == (1, None, None, 3)
    assert_allclose(detector.candidates(photo, 0), fixed.candidates(photo, 0), rtol=1e-5, atol=1e-5)


def test_a_side_that_rounds_down_to_the_stride_leaves_the_other_whole():
    photo, image = np.zeros((84, 480, 3), np.uint8), np.empty((8, 48, 3), np.uint8)
    assert boxes.least_input(photo, SIZE, 8) == (8, 48)
    boxes.fit(photo, image, Fit.ULTRALYTICS, frame=SIZE, stride=8)
    assert not image.any()


def test_an_open_export_finds_the_same_objects(tmp_path):
    folder = lg.export(dynamic(), tmp_path / "out", name="yolo", targets="portable", typical=(1, 3, 16, 16))
    Image.fromarray(photo := PHOTO[:, :19]).save(tmp_path / "photo.ppm")
    lines = [line.rsplit(" ", 5) for line in run(folder, build_example(folder), tmp_path / "photo.ppm").splitlines()]
    rows = [[found.score, *found.box] for found in lg.Detector(dynamic())(photo)]
    assert_allclose(np.float32([line[1:] for line in lines]), rows, atol=0.06)
