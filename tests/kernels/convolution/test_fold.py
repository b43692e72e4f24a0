"""A transposed convolution as a 1x1 convolution and a fold."""

import numpy as np
import pytest
from harness import check, every_target
from onnx_models import assert_close, make_model, node, noise, run_onnxruntime
from open_cases import Case, fold

import layergen as lg


@every_target
def test_random_windows(target):
    case = Case(0)
    sizes = [(1, 1, 1), (2, 3, 5), (1, 2, 16), (1, 4, 33), (1, 1, 100), (2, 9, 2), (1, 2, 64), (1, 3, 47)]
    check(case.finish({str(size): fold(case, *size) for size in sizes}), target=target)


@pytest.fixture(scope="module")
def decoder():
    window = {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1], "group": 2}
    nodes = [node("Conv", "x v", "wide"), node("ConvTranspose", "wide w b", "sums", **window), node("Tanh", "sums")]
    return make_model(nodes, (1, 32, 40, 37), v=noise(64, 32, 1, 1) / 6, w=noise(64, 3, 3, 3) / 9, b=noise(6))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_decoder_matches_onnx_runtime_in_any_batch(decoder, layout):
    x, order = noise(3, 32, 40, 37), (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
    expected = np.concatenate([run_onnxruntime(decoder, image[None])[0] for image in x])
    kernel = lg.compile(lg.load(decoder), layout=layout)
    assert "fold" in {step.schedule.algorithm for step in kernel.plan.steps}
    assert_close(kernel(x.transpose(order)), [expected.transpose(order)])


def test_it_can_be_quantised(decoder):
    x = noise(1, 32, 40, 37)
    kernel, (expected,) = lg.compile(lg.quantize(lg.load(decoder), [x])), run_onnxruntime(decoder, x)
    kernel.check(x)
    assert np.linalg.norm(kernel(x) - expected) < 0.03 * np.linalg.norm(expected)
