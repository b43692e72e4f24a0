"""A variance is one step, which stays accurate far from zero."""

import harness
import numpy as np
from harness import every_layout, every_target

from layergen import ops
from layergen.graph import Builder
from layergen.graph.composites import standardized
from layergen.passes import optimize


@every_target
@every_layout
def test_variances(target, layout):
    builder, cases = Builder(), {}
    for shape, axes in (
        ((2, 17, 90, 7), (2, 3)),
        ((1, 3, 5, 1), (2,)),
        ((2, 40, 3, 5), (1,)),
        ((1, 2, 70, 400), (1, 2, 3)),
    ):
        cases[f"{shape}"] = builder.apply(ops.Reduce("variance", axes), builder.input(f"x{len(cases)}", shape))
    graph = builder.finish(cases)
    inputs = [x + np.float32(300) for x in harness.random_inputs(graph)]
    for found, expected in zip(
        harness.run(graph, inputs, target=target, layout=layout)[3].values(), graph.evaluate(inputs)
    ):
        np.testing.assert_allclose(found, expected, rtol=2e-5)


def test_an_instance_norm_stores_nothing_of_its_size():
    builder = Builder()
    graph = builder.finish({"y": standardized(builder, builder.input("x", (2, 17, 9, 7)), (2, 3), 1e-5)[0]})
    assert [node.outputs[0].shape for node in optimize(graph).nodes] == [*[(2, 17, 1, 1)] * 3, (2, 17, 9, 7)]
    harness.check(graph)
