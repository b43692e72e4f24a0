import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from darknet_files import MODELS, NETS, evaluate, needs_models, recorded, write_net
from numpy.testing import assert_allclose

import layergen as lg


def decode(head, output, size, threshold):
    """Darknet's definition, box by box, for plain [yolo] and [region] layers."""
    region = head.kind == "region"
    cells = output if region else output.transpose(1, 2, 0)
    grid = np.array(cells.shape[1::-1])
    for row, column, anchor in np.ndindex(*cells.shape[:2], len(head.anchors)):
        v = cells[row, column].reshape(len(head.anchors), -1)[anchor]
        if region or v[4] > threshold:
            centre = ([column, row] + (1 / (1 + np.exp(-v[:2])) if region else v[:2])) / grid
            sides = np.exp(v[2:4]) * head.anchors[anchor] / (grid if region else size[::-1])
            yield [*centre, *sides, 1 if region else v[4], *(v[4] * v[5:] * (v[4] * v[5:] > threshold))]


def photo(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def as_rows(detections, height, width):
    corners = np.array([found.box for found in detections]) / [width, height, width, height]
    scores = [[found.class_id, found.score] for found in detections]
    return np.hstack([scores, (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


@pytest.mark.parametrize("name", ["region", "yolo_two_heads"])
def test_candidates_match_the_reference_at_another_size(name):
    model, image = lg.load(NETS / f"{name}.cfg"), photo(64, 32)
    outputs = evaluate(model, image.transpose(2, 0, 1)[None] / 255)
    expected = np.array([row for head, y in zip(model.heads, outputs) for row in decode(head, y[0], (64, 32), 0.1)])
    assert expected[:, 5:].any()
    assert_allclose(lg.Detector(model, size=(64, 32)).candidates(image, 0.1), expected, rtol=1e-4, atol=1e-5)


def test_a_letterboxed_box_comes_back_in_the_photos_pixels(tmp_path):
    layers = "[avgpool] [conv] filters=6 activation=linear [yolo] classes=1 anchors=8,4"
    path = write_net(tmp_path, layers, [[0, 0, 0, 0, 30, 0], np.zeros(18)], (3, 16, 16), net="letter_box=1")
    detector = lg.Detector(lg.load(path), ["thing"])
    (found,) = detector(photo(100, 200))
    assert (found.class_id, found.label, found.score) == (0, "thing", pytest.approx(0.5))
    assert found.box == pytest.approx((50, 25, 150, 75))
    assert detector(photo(100, 200), threshold=0.6) == []
    assert detector.candidates(photo(3, 3), 1).shape == (0, 6)


def test_bgr_pickling_and_threads_change_nothing():
    detector, image = lg.Detector(lg.load(NETS / "yolo_two_heads.cfg"), size=(64, 32)), photo(90, 70)
    expected = detector(image, 0.1)
    assert expected[0].label == str(expected[0].class_id)
    assert detector(image[:, :, ::-1].copy(), 0.1, bgr=True) == expected
    assert pickle.loads(pickle.dumps(detector))(image, 0.1) == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(detector, [image] * 12, [0.1] * 12)) == [expected] * 12
    for arguments in [{"threshold": 25}, {"nms": float("nan")}, {"threshold": "0.5"}]:
        with pytest.raises(lg.SpecError, match=next(iter(arguments))):
            detector(image, **arguments)


def test_what_cannot_detect_is_refused(tmp_path):
    model = lg.load(NETS / "yolo_two_heads.cfg")
    for arguments, cause in [({"names": ["a"]}, "3 classes"), ({"size": 0}, "size"), ({"size": 40}, "cannot join")]:
        with pytest.raises(lg.SpecError, match=cause):
            lg.Detector(model, **arguments)
    with pytest.raises(lg.SpecError, match="shape was given; expected size="):
        lg.Detector(model, shape=(1, 3, None, None))
    with pytest.raises(lg.SpecError, match="Darknet model"):
        lg.Detector("yolo.cfg")
    with pytest.raises(lg.ModelError, match=r"no \[yolo\]"):
        lg.Detector(lg.load(NETS / "spp.cfg"))
    with pytest.raises(lg.ModelError, match="without weights"):
        lg.Detector(lg.load(write_net(tmp_path, "[conv] filters=25 [yolo]")))


@needs_models
def test_yolo_fastest_finds_darknets_boxes():
    params, data = recorded(MODELS / "yolo-fastest-1.1.dog.npz")
    detector = lg.Detector(lg.load(MODELS / "yolo-fastest-1.1.cfg"), MODELS / "coco.names")
    image = data["x_uint8"][0].transpose(1, 2, 0)
    assert_allclose(detector.candidates(image, params["thresh"]), data["candidates"], atol=1e-4)
    assert_allclose(as_rows(detector(image, params["thresh"]), 320, 320), data["detections"], atol=1e-4)

    detections = detector(MODELS / "dog.jpg", params["thresh"])
    assert {"dog", "bicycle", "car"} <= {found.label for found in detections}
    assert_allclose(as_rows(detections, 576, 768), data["detections_from_jpeg"], atol=0.02)
