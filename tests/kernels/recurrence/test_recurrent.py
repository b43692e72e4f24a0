"""Recurrent cells, on widths and batches that fill no tile."""

import numpy as np
from harness import check, every_target, random_inputs

from layergen.graph import Builder, batching, composites
from layergen.ops import cells


def layers(batch):
    rng, builder = np.random.default_rng(0), Builder()
    x, state, lengths = builder.input("x", (batch, 5, 3)), builder.input("h", (batch, 19)), builder.input("n", (batch,))

    def weights(gates, width, outputs):
        rows = gates * width
        return cells.Weights(*(rng.normal(0, 0.3, shape) for shape in [(rows, 3), (rows, outputs), rows, rows]))

    results = [
        composites.recurrent(builder, x, cells.lstm(weights(4, 19, 19)), [state, state], lengths=lengths),
        composites.recurrent(builder, x, cells.gru(weights(3, 19, 19), reset_first=True), [state], backwards=True),
        composites.recurrent(builder, x, cells.lstm(weights(4, 48, 2), projection=rng.normal(0, 0.3, (2, 48))), []),
        composites.recurrent(builder, x, cells.rnn(weights(1, 1, 1)), []),
    ]
    outputs = [*(y for result, last in results for y in (result, *last[:2])), composites.cumulative_sum(builder, x, 1)]
    return builder.finish({f"y{index}": y for index, y in enumerate(outputs)})


def inputs_of(graph):
    x, state, lengths = random_inputs(graph)
    return [x, state, np.arange(len(lengths), dtype=np.float32) % 6]


@every_target
def test_cells(target):
    graph = layers(23)
    check(graph, inputs_of(graph), target=target)


def test_batches():
    graph, larger = layers(2), layers(6)
    inputs = inputs_of(larger)
    for rewritten in batching.repeated(graph, graph.inputs, 3), batching.rebatched(graph, graph.inputs, 6):
        for result, expected in zip(rewritten.evaluate(inputs), larger.evaluate(inputs), strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-12, strict=True)
