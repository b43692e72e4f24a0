"""Groups that lie within one vector slide, like depthwise layers."""

import random

import harness
from harness import every_target
from window_cases import add_conv, add_image, planned, random_window, run_and_compare, spoiled_inputs

from layergen.graph import Builder


@every_target
def test_narrow_groups_slide(target):
    builder, rng, cases = Builder(), random.Random(target), {}
    for groups, size in (3, 2), (9, 4), (3, 8):
        window = random_window(rng, kernels=(2, 3, 3, 5), dilations=(1,))
        x = add_image(builder, rng, groups * size, window)
        cases[f"{groups} of {size}"] = add_conv(builder, rng, x, groups * size, window, groups, plain=True)
    graph = builder.finish(cases)
    program = planned(graph, "sliding", target, "NHWC")
    assert [step.schedule.algorithm for step in program.plan.steps].count("sliding") >= 2
    run_and_compare(program, graph, harness.random_inputs(graph), spoiled_inputs(harness.random_inputs(graph)))
