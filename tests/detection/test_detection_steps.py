"""The steps before and after a detector's network."""

import numpy as np
import pytest
from darknet_files import NETS, recorded, write_net
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import layergen as lg
from layergen.detection import Detection, boxes, draw, photos
from layergen.detection.labels import class_labels
from layergen.detection.query import Fit, Query, Tensor
from layergen.formats.darknet.heads import Head

COLOURS = np.random.default_rng(0).integers(0, 256, (23, 37, 3), np.uint8)
GREY = COLOURS[:, :, 0]


def decoded(heads, outputs, size, threshold, nms=0.45):
    """The candidates and the objects in outputs of channels x height x width, for a photo of one pixel."""
    outputs = [np.asarray(output, np.float32).transpose(1, 2, 0) for output in outputs]
    query = Query(Tensor(None, 3, 1, 1), Tensor(None, 3, *size), threshold=threshold, nms=nms)
    query.set_heads(heads, list(map(boxes.tensor, outputs)), heads[-1].nms_beta)
    return boxes.candidates(query), boxes.objects(query)


def suppress(rows, limit, beta):
    """The row and class of each survivor among rows of x, y, w, h, objectness and probabilities."""
    head = Head("", "yolo", rows.shape[1] - 5, ((1, 1),) * len(rows), new_coords=True, nms_beta=beta)
    output = np.hstack([rows[:, :2], np.sqrt(rows[:, 2:4]) / 2, np.ones((len(rows), 1)), rows[:, 5:]])
    return decoded([head], [output.reshape(-1, 1, 1)], (1, 1), 0, limit)[1][["box_id", "class_id"]].tolist()


def fitted(colours, size, channels=3, letterbox=False):
    image = np.full((*size, channels), np.nan, np.float32)
    boxes.fit(colours, image, Fit.DARKNET if letterbox else Fit.STRETCH)
    return image


@pytest.mark.parametrize("name", ["gaussian_yolo", "region", "yolo_new_coords", "yolo_two_heads"])
def test_decoding_and_suppression_match_darknet(name):
    params, data = recorded(NETS / f"{name}.npz")
    heads, size = lg.load(NETS / f"{name}.cfg").heads, data["x"].shape[2:]
    rows, found = decoded(heads, [data[f"layer_{h.output}"][0] for h in heads], size, params["thresh"], params["nms"])
    assert_allclose(rows, data["candidates"], rtol=1e-5, atol=1e-6, strict=True)
    low, high = found["box"][:, :2], found["box"][:, 2:]
    kept = np.column_stack([found["class_id"], found["score"], (low + high) / 2, high - low])
    assert_allclose(kept, data["detections"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("point", "centre"), [("center", 0.5), ("left_top", 0.75), ("right_bottom", 0.25)])
def test_a_gaussian_heads_anchor_point(tmp_path, point, centre):
    layer = f"[Gaussian_yolo] classes=1 anchors=2,2 yolo_point={point}"
    (head,) = lg.load(write_net(tmp_path, layer, shape=(10, 1, 1))).heads
    output = np.float32([0.5, 0, 0.5, 0, 0, 0, 0, 0, 1, 1]).reshape(10, 1, 1)
    assert decoded([head], [output], (4, 4), 0.25)[0].tolist() == [[centre, centre, 0.5, 0.5, 1, 1]]


def overlap(a, b, beta):
    spans = [
        sorted([a[i] - a[i + 2] / 2, a[i] + a[i + 2] / 2, b[i] - b[i + 2] / 2, b[i] + b[i + 2] / 2]) for i in (0, 1)
    ]
    width, height = (max(0, a[i + 2] + b[i + 2] - (spans[i][3] - spans[i][0])) for i in (0, 1))
    iou = width * height / (a[2] * a[3] + b[2] * b[3] - width * height)
    diagonal = sum((span[3] - span[0]) ** 2 for span in spans)
    return iou if beta is None else iou - (((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / diagonal) ** beta


@pytest.mark.parametrize("beta", [None, 0.6])
def test_suppression_of_many_boxes_follows_its_definition(beta):
    rows = np.random.default_rng(1).random((200, 8), np.float32)
    rows[:, 5:] *= rows[:, 5:] > 0.5
    expected = []
    for _, i, k in sorted((-rows[i, 5 + k], i, k) for i, k in zip(*np.nonzero(rows[:, 5:]))):
        if all(overlap(rows[i].tolist(), rows[j].tolist(), beta) <= 0.3 for j, other in expected if other == k):
            expected.append((i, k))
    assert suppress(rows, 0.3, beta) == expected


@pytest.mark.filterwarnings("error")
def test_empty_and_infinite_boxes_suppress_nothing():
    rows = np.float32([[0.5, 0.5, side, side, 1, 0.9] for side in (0, 0, np.inf, np.nan, 0.2)])
    assert suppress(rows, 0.45, 0.6) == [(index, 0) for index in range(5)]
    assert suppress(np.zeros((2, 6)), 0.45, None) == []


def bilinear(image, size):
    for axis, outputs in enumerate(size):
        cells = np.arange(image.shape[axis])
        where = np.arange(outputs) * cells[-1] / max(1, outputs - 1)
        image = np.apply_along_axis(lambda line, at=where, of=cells: np.interp(at, of, line), axis, image)
    return image / 255


VIEWS = {
    "plain": COLOURS,
    "bgr": COLOURS[:, :, ::-1],
    "rgba": np.dstack([COLOURS, GREY])[:, :, :3],
    "flipped": COLOURS[::-1, ::-1],
    "upside down": COLOURS[::-1],
    "cropped": COLOURS[3:20:2, 5:30],
    "planar": np.ascontiguousarray(COLOURS.transpose(2, 0, 1)).transpose(1, 2, 0),
    "grey": COLOURS[:, :, 1:2],
    "wide": np.tile(COLOURS[:2], (1, 60, 1))[:, :, ::-1],
    "one pixel": COLOURS[:1, :1],
    "one column": GREY[:, 0, None, None],
    "broadcast": np.broadcast_to(COLOURS[0, 0], (5, 6, 3)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_resizing_is_bilinear_with_aligned_corners(view):
    for size in [(23, 37), (8, 11), (50, 41), (1, 1), (2, 600)]:
        result = fitted(VIEWS[view], size)
        assert_allclose(result, np.broadcast_to(bilinear(VIEWS[view], size), (*size, 3)), atol=3e-7)


def test_letterbox_centres_on_grey():
    expected = np.full((32, 32, 3), 0.5)
    expected[6:25] = bilinear(COLOURS, (19, 32))
    assert_allclose(fitted(COLOURS, (32, 32), letterbox=True), expected, atol=3e-7)
    assert np.count_nonzero(fitted(np.zeros((5000, 3, 1), np.uint8), (32, 48), 1, letterbox=True) == 0) == 32


def test_a_grey_network_gets_luminance():
    green = np.uint8([[[0, 255, 0]]])
    assert fitted(green, (1, 1), 1).item() == pytest.approx(0.587, abs=0.002)


def with_palette():
    image = Image.fromarray(GREY)
    image.putpalette(np.arange(256, dtype=np.uint8).repeat(3)[::-1].tobytes())
    image.info["transparency"] = bytes(range(256))
    return image


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("rgb.png", Image.fromarray(COLOURS), COLOURS),
        ("rgba é.PNG", Image.fromarray(np.dstack([COLOURS, GREY])), COLOURS),
        ("cmyk.tiff", Image.fromarray(COLOURS).convert("CMYK"), COLOURS),
        ("grey.png", Image.fromarray(GREY), GREY[:, :, None]),
        ("alpha.png", Image.fromarray(COLOURS[:, :, :2]), GREY[:, :, None]),
        ("bits.png", Image.fromarray(GREY > 127), (GREY[:, :, None] > 127) * 255),
        ("palette.png", with_palette(), 255 - GREY[:, :, None]),
        *[(f"deep.{kind}", Image.fromarray(GREY * np.uint16(257)), GREY[:, :, None]) for kind in ("png", "pgm", "tif")],
    ],
)
def test_photos_of_every_mode(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    for photo in [tmp_path / name, str(tmp_path / name), image]:
        assert_array_equal(*np.broadcast_arrays(photos.pixels(photo), expected))


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_exif_rotation_is_applied(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOURS)).save(tmp_path / f"turned.{kind}", exif=exif)
    assert_array_equal(photos.pixels(tmp_path / f"turned.{kind}", bgr=True), COLOURS)
    with Image.open(tmp_path / f"turned.{kind}") as image:
        assert_array_equal(photos.pixels(image), COLOURS)


def test_arrays_with_alpha_or_16_bits():
    assert_array_equal(photos.pixels(np.dstack([COLOURS[:, :, ::-1], GREY]), bgr=True), COLOURS)
    assert_array_equal(photos.pixels((COLOURS * np.uint16(257)).astype(">u2")), COLOURS)


@pytest.mark.parametrize(
    "bad", [COLOURS / 255, COLOURS.transpose(2, 0, 1), COLOURS[:0], COLOURS[None], None, [[1], []]]
)
def test_bad_arrays_are_refused(bad):
    with pytest.raises(lg.SpecError, match="image"):
        photos.pixels(bad)


def test_bad_photos_are_refused(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:-200])
    (tmp_path / "text.jpg").write_text("no picture")
    (tmp_path / "huge.ppm").write_text("P6 90000 90000 255 ")
    Image.fromarray(GREY / np.float32(255)).save(tmp_path / "float.tiff")
    for name in ["cut.jpg", "text.jpg", "huge.ppm", "float.tiff", "absent.jpg"]:
        with pytest.raises(lg.ModelError, match=name):
            photos.pixels(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_files(tmp_path, encoding):
    (tmp_path / "a.names").write_bytes("café \r\n\ttraffic light\r\n\r\n".encode(encoding))
    assert class_labels(tmp_path / "a.names", 2) == ("café", "traffic light")
    with pytest.raises(lg.ModelError, match="2 names, but the model has 3"):
        class_labels(tmp_path / "a.names", 3)


def test_names_in_an_unknown_encoding_are_not_guessed(tmp_path):
    (tmp_path / "a.names").write_bytes("café\n".encode("cp1252"))
    with pytest.raises(lg.ModelError, match="save it as UTF-8"):
        class_labels(tmp_path / "a.names", 1)


def test_drawing_outlines_boxes_on_a_copy():
    photo = Image.new("L", (200, 100))
    wild = Detection(1, "two\nlines 犬", 0.5, (150, -np.inf, np.inf, np.nan))
    picture = np.asarray(draw(photo, [Detection(0, "dog", 0.9, (20, 40, 90, 80)), wild]))
    assert picture[60, 20].tolist() == picture[80, 50].tolist() == [255, 102, 102]
    assert not picture[60, 50].any()
    assert picture[30, 20:40].any()
    assert photo.getbbox() is None
