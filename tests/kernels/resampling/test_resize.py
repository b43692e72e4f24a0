"""Resampling at open sizes, against the tables that are made for each size in Python."""

import pytest
from harness import every_target
from open_harness import check_open

from layergen.common.reals import POSITION, real
from layergen.common.sizes import greater
from layergen.graph import Builder
from layergen.ops import Sampling, resizing

SIZES = [(1, 1, 1), (1, 2, 5), (2, 7, 16), (1, 33, 17), (1, 5, 70), (1, 3, 301)]


def centre(size, outputs):
    return (real(POSITION, True) + 0.5) * (real(size, True) / outputs) - 0.5


def stretched(axis, size, outputs, coefficient):
    stretch = (real(size) / outputs).at_least(1)
    return Sampling("filtered", axis, size, outputs, centre(size, outputs), coefficient, stretch, True)


RULES = {
    "doubled": lambda axis, size: Sampling("nearest", axis, size, 2 * size, (POSITION / 2).floor()),
    "nearest": lambda axis, size: Sampling("nearest", axis, size, 9, centre(size, 9).ceil()),
    "bilinear": lambda axis, size: Sampling("linear", axis, size, 3 * size, centre(size, 3 * size)),
    "cubic": lambda axis, size: Sampling("filtered", axis, size, size + 3, centre(size, size + 3), -0.75),
    "smooth": lambda axis, size: stretched(axis, size, greater(size // 3, 1), None),
    "smooth cubic": lambda axis, size: stretched(axis, size, 4, -0.5),
    "average": lambda axis, size: Sampling("average", axis, size, 3),
    "reflect": lambda axis, size: resizing.border(axis, size, 2, 3, "reflect"),
    "wrap": lambda axis, size: resizing.border(axis, size, 3, 0, "wrap"),
}


def resized(channels):
    def build(batch, height, width):
        builder = Builder()
        x = builder.input("x", (batch, channels, height, width))
        outputs = {name: builder.resample(x, [rule(2, height), rule(3, width)]) for name, rule in RULES.items()}
        return builder.finish(outputs | {"rows": builder.resample(x, [RULES["bilinear"](3, width)])})

    return build


@every_target
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 2), ("NHWC", 19)])
def test_every_rule_at_every_size(layout, channels, target):
    program = check_open(resized(channels), (1, 40, 60), SIZES, target=target, layout=layout)
    algorithms = {step.schedule.algorithm for step in program.plan.steps}
    assert ("resize_along" if layout == "NCHW" else "resize_across") in algorithms


def test_pixels_of_few_channels():
    check_open(resized(3), (1, 40, 60), SIZES, layout="NHWC")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_fixed_tables_in_an_open_batch(layout):
    check_open(lambda batch: resized(3)(batch, 6, 21), (1,), [(1,), (3,)], layout=layout)
