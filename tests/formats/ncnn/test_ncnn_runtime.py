"""Layers against ncnn itself, on seeded weights."""

import numpy as np
import pytest
from ncnn_files import floats, run, write_net
from onnx_models import assert_close, noise

import layergen as lg

ncnn = pytest.importorskip("ncnn")


def raw(size):
    return (noise(size, seed=size) / 2).tobytes()


def flagged(*sizes):
    return b"".join(bytes(4) + raw(size) for size in sizes)


def codes(size):
    values = np.random.default_rng(size).integers(-127, 128, size, np.int8)
    return (0x000D4B38).to_bytes(4, "little") + values.tobytes() + bytes(-size % 4)


def projections(*shapes):
    return b"".join(flagged(rows * depth) + raw(rows) for rows, depth in shapes)


def in_ncnn(path, inputs, outputs):
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_packing_layout = False  # on x86, packed int8 kernels take rough reciprocals of the scales
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    assert net.load_param(str(path)) == net.load_model(str(path.with_suffix(".bin"))) == 0
    with net.create_extractor() as extractor:
        for name, array in inputs.items():
            extractor.input(name, ncnn.Mat(array).clone())
        results = [extractor.extract(name) for name in outputs]
        assert not any(status for status, _ in results)
        return [np.array(blob) for _, blob in results]


def one_layer(folder, layer, inputs, outputs, weights):
    kind, _, ids = layer.partition(" ")
    line = f"{kind} layer {len(inputs)} {len(outputs)} {' '.join([*inputs, *outputs])} {ids}"
    return write_net(folder, *(f"Input {name} 0 1 {name}" for name in inputs), line, weights=weights)


CASES = [
    *(("MatMul", pair, b"") for pair in [[(5,), (5,)], [(5,), (3, 5, 2)], [(2, 4, 5), (5,)], [(4, 5), (2, 3, 5, 6)]]),
    ("MatMul 0=1", [(2, 1, 4, 5), (3, 6, 5)], b""),
    ("MatMul 0=1", [(4, 5), (5,)], b""),
    *(("Gemm 0=0.5 1=2.0", [(3, 5), (5, 4), c], b"") for c in [(1,), (3,), (4,), (3, 1), (1, 4), (3, 4)]),
    ("Gemm 2=1 3=1 11=1 14=1", [(5, 3), (4, 5)], b""),
    ("Gemm", [(3, 1, 5), (5, 1, 4)], b""),
    *(
        (f"Gemm 3=1 5=1 6=1 7=3 8=4 9=5 10={kind}", [(3, 5)], flagged(20, size))
        for kind, size in enumerate([1, 3, 3, 12, 4])
    ),
    ("Gemm 2=1 4=1 7=3 9=5", [(5, 4), (4,)], flagged(15)),
    ("Squeeze 0=1 1=1 2=1", [(1, 3, 1)], b""),
    ("Squeeze -23303=2,0,-2", [(1, 2, 1, 3)], b""),
    ("Squeeze 0=1 1=1", [(1, 1)], b""),
    ("ExpandDims -23303=2,-1,1", [(2, 3)], b""),
    *(("GroupNorm 0=2 1=6", [shape], raw(6) + raw(6)) for shape in [(6,), (6, 5), (6, 2, 3), (6, 2, 3, 4)]),
    ("InstanceNorm 0=3 1=0.1 2=0", [(3, 4, 5)], b""),
    *((f"LayerNorm 0={size}", [(2, 3, 4, 5)], raw(size) + raw(size)) for size in (5, 20, 60)),
    ("LayerNorm 0=12 2=0", [(2, 3, 4)], b""),
    ("LayerNorm 2=0", [(7,)], b""),
    ("RMSNorm 0=4", [(3, 4)], raw(4)),
    ("MultiHeadAttention 0=8 1=2 2=64", [(5, 8)], projections(*[(8, 8)] * 4)),
    ("MultiHeadAttention 0=8 1=2 2=64 5=1", [(5, 8), (3, 8), (2, 5, 3)], projections(*[(8, 8)] * 4)),
    (
        "MultiHeadAttention 0=8 1=4 2=48 3=3 4=2 5=1 6=0.3",
        [(5, 6), (7, 3), (7, 2), (5, 7)],
        projections((8, 6), (8, 3), (8, 2), (6, 8)),
    ),
    ('Reshape 6="-1,//(+(0h,1w),3),ceil(/(0c,3))"', [(4, 3, 5), (6,)], b""),
    ('Reshape 6="max(1,neg(2)),0w,round(*(0h,0.5)),-1"', [(6, 5, 3)], b""),
    ('Interp 0=2 5=1 9="*(0w,1.5),1h"', [(2, 4, 5), (7, 3)], b""),
    ('Interp 0=1 9="+(0w,2)"', [(4, 5)], b""),
    ('Crop 19="1,//(0w,2)" 20="-(1h,1),0w" 21="0,2"', [(5, 3, 6), (4, 2)], b""),
    ("Convolution 0=3 1=3 4=1 5=1 6=54 8=1 9=1", [(2, 5, 4)], codes(54) + raw(3) + floats(90, 0, 70, 50)),
    ("Convolution 0=3 1=3 4=1 6=54 8=2 18=3.0", [(2, 5, 4)], flagged(54) + floats(90, 80, 70, 50)),
    ("ConvolutionDepthWise 0=2 1=3 4=1 6=18 7=2 8=1", [(2, 5, 4)], codes(18) + floats(90, 80, 50)),
    ("ConvolutionDepthWise 0=4 1=1 5=1 6=8 7=2 8=2", [(4, 5, 4)], codes(8) + raw(4) + floats(90, 50)),
    *(("InnerProduct 0=2 1=1 2=12 8=2", [s], codes(12) + raw(2) + floats(90, 80, 50)) for s in [(2, 1, 3), (4, 6)]),
]
RECURRENT = [
    ("LSTM 0=3 1=48", [(5, 4)], 1, flagged(48, 12, 36)),
    ("LSTM 0=3 1=96 2=2", [(5, 4), (2, 3), (2, 3)], 3, flagged(96, 24, 72)),
    ("LSTM 0=2 1=96 2=2 3=3", [(5, 4), (2, 2), (2, 3)], 3, flagged(96, 24, 48, 12)),
    ("GRU 0=3 1=36 2=1", [(5, 4)], 2, flagged(36, 12, 27)),
    ("GRU 0=3 1=72 2=2", [(5, 4), (2, 3)], 2, flagged(72, 24, 54)),
    ("RNN 0=3 1=24 2=2", [(5, 4), (2, 3)], 2, flagged(24, 6, 18)),
]
EVERY = [(layer, shapes, 1, weights) for layer, shapes, weights in CASES] + RECURRENT


@pytest.mark.parametrize(("layer", "shapes", "count", "weights"), EVERY, ids=[case[0] for case in EVERY])
def test_layer(tmp_path, layer, shapes, count, weights):
    inputs = {f"x{index}": noise(*shape, seed=index) for index, shape in enumerate(shapes)}
    outputs = [f"y{index}" for index in range(count)]
    path = one_layer(tmp_path, layer, inputs, outputs, weights)
    assert_close(run(lg.load(path), *inputs.values()), in_ncnn(path, inputs, outputs))


def test_int8_layers_hand_on_their_codes(tmp_path):
    """Powers of two put many values halfway between codes, and make the results exact."""
    path = write_net(
        tmp_path,
        "Input x 0 1 x",
        "Convolution a 1 1 x a 0=8 1=3 4=1 6=216 8=101 9=2 -23310=1,0.5",
        "Split s 1 2 a b c",
        "ConvolutionDepthWise d 1 1 b d 0=8 1=3 4=1 6=72 7=8 8=101",
        "Convolution y 1 1 d y 0=4 1=1 6=32 8=1",
        "Convolution e 1 1 c e 0=2 1=1 6=16 8=1",
        "Quantize q 1 1 e q 0=2",
        "InnerProduct z 1 1 q z 0=2 2=168 8=2",
        weights=b"".join([
            codes(216) + floats(*[64] * 8, 2, 0.5),
            codes(72) + floats(*[128] * 8, 0.5, 0.25),
            codes(32) + floats(*[64] * 4, 0.25),
            codes(16) + floats(64, 64, 0.5) + floats(0.25, 0.5),
            codes(168) + floats(64, 64, 0.5),
        ]),
    )  # fmt: skip
    x = np.round(noise(3, 6, 7) * 100) / 4
    results = lg.compile(lg.load(path), (1, *x.shape), threads=1)(x[None])
    for result, expected in zip(results, in_ncnn(path, {"x": x}, "yz"), strict=True):
        np.testing.assert_array_equal(result[0], expected)


def test_dequantize_and_requantize(tmp_path):
    lines = "Requantize r 1 1 x r 0=2 2=1 3=1", "Dequantize d 1 1 r y 1=2"
    path = write_net(tmp_path, *lines, weights=floats(0.5, 2, 1, 1, 0.5, 10, 20))
    (y,) = run(lg.load(path), [[3, -9], [100, 1]])
    assert y.tolist() == [[11.5, 10], [83.5, 21.5]]


def test_a_detector_finds_ncnns_boxes(tmp_path):
    mask = ",".join(map(str, np.float32([1, 2]).view(np.int32)))
    path = write_net(
        tmp_path,
        "Input x 0 1 x 0=16 1=8 2=3",
        "Convolution c 1 1 x c 0=12 1=4 3=4 6=576",
        f"Yolov3DetectionOutput d 1 1 c y 0=1 1=2 2=0.0 3=1.0 4=1.0,1.0,3.0,5.0,6.0,2.0 5={mask} -23306=1,5.0",
        weights=flagged(576),
    )
    photo = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    x = np.ascontiguousarray(photo.transpose(2, 0, 1)) / np.float32(255)
    blob, rows = in_ncnn(path, {"x": x}, "cy")
    model = lg.load(path)
    found = lg.Detector(model, threads=1)(photo, threshold=0, nms=1)
    np.testing.assert_allclose(
        sorted(d.box for d in found), sorted((rows[:, 2:] * [16, 8, 16, 8]).tolist()), 1e-4, 1e-4
    )
    scores = np.prod(1 / (1 + np.exp(-blob.reshape(2, 6, -1)[:, 4:])), 1)  # Darknet's: ncnn combines the two otherwise
    np.testing.assert_allclose([d.score for d in found], np.sort(scores, None)[::-1], 1e-4)
    assert_close(run(model, x), [blob])


@pytest.mark.parametrize(
    ("layer", "weights", "message"),
    [
        ('Reshape 6="+(0w)"', b"", "'\\+' in its expression"),
        ('Reshape 6="1w"', b"", "'1w' in its expression"),
        ('Reshape 6="//(0w,-(0h,0h))"', b"", "has no value"),
        ('Interp 0=1 9="neg(0w)"', b"", "expected a width"),
        ("ExpandDims -23303=2,0,0", b"", "cannot add axes"),
        ("InnerProduct 0=1 2=4 8=1", codes(4) + floats(1, -1), "int8 scales is negative"),
        ("Yolov3DetectionOutput 1=1 -23304=2,1.0,1.0 -23305=1,3.0", b"", "the mask"),
    ],
)
def test_a_senseless_layer_is_refused(tmp_path, layer, weights, message):
    with pytest.raises((lg.ModelError, lg.SpecError), match=message):
        run(lg.load(one_layer(tmp_path, layer, "x", "y", weights)), np.ones((3, 4)))
