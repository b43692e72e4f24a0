"""One backward pass serves every size, and still refuses indices that its pooling cannot have given."""

import numpy as np
import pytest

import layergen as lg
from layergen.driver.request import Request
from layergen.graph.gradient import gradient

MAXIMUM = lg.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True)
ACROSS_CHANNELS = lg.darknet.maxpool(maxpool_depth=1, out_channels=3, return_indices=True)
BLURRED = lg.darknet.maxpool(size=2, stride=2, antialiasing=1, return_indices=True)
AVERAGE = lg.AvgPool2d((5, 2), (1, 3), (2, 1), count_include_pad=False)


@pytest.mark.parametrize(
    "layer", [MAXIMUM, ACROSS_CHANNELS, AVERAGE, lg.AvgPool2d(3, 2, 1, ceil_mode=True), lg.darknet.avgpool(), BLURRED]
)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_gradients(layer, layout):
    order, rng = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3), np.random.default_rng(0)
    kernel = lg.compile(layer, tuple((None, 19, None, None)[axis] for axis in order), layout=layout)
    for shape in [(1, 19, 1, 1), (2, 19, 5, 7), (1, 19, 8, 8), (3, 19, 9, 67)]:
        x = rng.standard_normal(shape, np.float32)
        results = lg.reference(layer, x)
        y, *indices = results if isinstance(results, tuple) else [results]
        given = [rng.integers(-4, 5, y.shape).astype(np.float32), *indices]
        (expected,) = gradient(Request.of(layer, shape).graph(), accumulate=False).evaluate(given)
        given, into = [array.transpose(order) for array in given], np.ones_like(x.transpose(order), order="C")
        kernel.backward(*given, into=into)
        np.testing.assert_allclose(into, expected.transpose(order) + 1, atol=1e-5)
        if indices:
            given[1][-1, -1, -1, -1] = x.size
            with pytest.raises(lg.SpecError, match="indices"):
                kernel.backward(*given, into=into)
