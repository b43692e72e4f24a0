import numpy as np
import pytest

from layergen import ops
from layergen.errors import SpecError
from layergen.graph import Builder, composites
from layergen.ops import resizing


def build(function, shape, *args, **kwargs):
    builder = Builder()
    return builder.finish({"y": function(builder, builder.input("x", shape), *args, **kwargs)})


def conv_transpose(builder, x, weight, bias, stride, dilation, crop, groups):
    window = ops.Window(*map(ops.Axis, weight.shape[2:], stride, dilation))
    return composites.conv_transpose(builder, x, weight, bias, window, crop, groups)


def scattered(x, weight, bias, stride, dilation, crop, groups):
    """The definition: every input adds its weighted kernel to a canvas."""
    margin = 8
    size = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(x.shape[2:], stride, weight.shape[2:], dilation)]
    canvas = np.zeros((len(x), groups, weight.shape[1], size[0] + 2 * margin, size[1] + 2 * margin))
    for c, u, v in np.ndindex(len(weight), *weight.shape[2:]):
        cells = canvas[:, c * groups // len(weight), :, margin + u * dilation[0] :, margin + v * dilation[1] :]
        cells = cells[..., :: stride[0], :: stride[1]][..., : x.shape[2], : x.shape[3]]
        cells += x[:, c, None] * weight[c, :, u, v, None, None]
    rows, columns = (slice(margin + before, margin + n - after) for n, (before, after) in zip(size, crop))
    return canvas.reshape(len(x), -1, *canvas.shape[3:])[..., rows, columns] + bias[:, None, None]


def test_conv_transpose_follows_its_definition_and_spreads_no_nan():
    rng = np.random.default_rng(0)
    for _ in range(300):
        groups, inputs, outputs, batch = rng.integers(1, [4, 12, 10, 4]).tolist()
        size, kernel, stride = rng.integers(1, 7, (3, 2)).tolist()
        options = {"stride": stride, "dilation": rng.integers(1, 4, 2).tolist(), "groups": groups}
        options["crop"] = rng.integers(-3, 4, (2, 2)).tolist()
        x = rng.integers(-4, 5, (batch, groups * inputs, *size)).astype(float)
        x.flat[rng.integers(x.size)] = np.nan
        weight = rng.integers(-4, 5, (groups * inputs, outputs, *kernel)).astype(np.float32)
        bias = rng.integers(-4, 5, groups * outputs).astype(np.float32)
        expected = scattered(x, weight, bias, **options)
        if expected.size:
            (result,) = build(conv_transpose, x.shape, weight, bias, **options).evaluate([x])
            np.testing.assert_array_equal(result, expected, strict=True)
        else:
            with pytest.raises(SpecError, match="padding"):
                build(conv_transpose, x.shape, weight, bias, **options)


@pytest.mark.parametrize(("kernel", "crop", "convolutions"), [(2, (0, 0), 1), (4, (1, 1), 1), (3, (1, 0), 4)])
def test_conv_transpose_shares_a_convolution_between_like_phases(kernel, crop, convolutions):
    options = {"stride": (2, 2), "dilation": (1, 1), "crop": (crop, crop), "groups": 1}
    graph = build(conv_transpose, (1, 3, 8, 8), np.ones((3, 9, kernel, kernel)), None, **options)
    taps = [node.op.window.taps * node.outputs[0].shape[1] for node in graph.nodes if isinstance(node.op, ops.Conv)]
    assert (len(taps), sum(taps)) == (convolutions, 9 * kernel**2)


def test_local_response_norm():
    graph = build(composites.local_response_norm, (1, 4), (1, 9), scale=0.5, bias=2, power=1)
    x = np.array([[1.0, 2, 3, 4]])
    np.testing.assert_allclose(graph.evaluate([x])[0], x / [17, 17, 16.5, 14.5])


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_borders_are_numpys(mode, size):
    x = np.arange(size) + 1.0
    np.testing.assert_array_equal(resizing.border(0, size, 7, 11, mode).table().apply(x), np.pad(x, (7, 11), mode))


def cubic(coordinates):
    return resizing.filtered(0, 4, coordinates, -0.75, exclude_outside=False)


def test_interpolation():
    x = np.array([0.0, 8, 16, 48])
    assert resizing.nearest(0, 4, [-1, 2, 9]).apply(x).tolist() == [0, 16, 48]
    assert resizing.linear(0, 4, [-1, 0.25, 2.5, 3.5]).apply(x).tolist() == [0, 2, 32, 48]
    assert cubic([1, 1.5]).apply(x).tolist() == [8, 9.75]
    assert resizing.filtered(0, 4, [0.5], -0.5, exclude_outside=True).apply(x) == pytest.approx(56 / 17)
    assert resizing.adaptive_average(0, 4, 3).apply(x).tolist() == [4, 12, 32]


def test_a_whole_coordinate_reads_one_input():
    x = np.array([np.nan, 1, np.inf, np.nan])
    assert resizing.linear(0, 4, [1]).apply(x) == cubic([1]).apply(x) == 1


def test_a_huge_table_is_refused():
    with pytest.raises(SpecError, match="resampled to size"):
        resizing.border(0, 4, 2**31, 0, "edge").table()
