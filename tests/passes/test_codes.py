"""Random graphs with quantised tensors and weights give the same before and after the passes."""

from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_graph

from layergen import ops
from layergen.graph import Builder, quantized
from layergen.passes import optimize


def with_codes(graph, rng):
    """Most tensors are quantised and dequantised, and every convolution has integer weights.

    Only an operation that selects may keep its input's scale: a mean that did so would be full of ties.
    """
    builder, codings = Builder(), {}

    def rounded(tensor, source=None):
        if tensor.dtype != "float32" or rng.random() < 0.2:
            return tensor
        fresh = quantized.Coding(rng.uniform(0.01, 0.1), rng.choice([0, 117, 128]))
        coding = codings.get(source, fresh) if rng.random() < 0.7 else fresh
        result = quantized.dequantize(builder, quantized.quantize(builder, tensor, coding), coding)
        codings[result] = coding
        return result

    new = {tensor: rounded(builder.input(name, tensor.shape)) for name, tensor in graph.inputs.items()}
    for node in graph.nodes:
        inputs = [new.get(tensor, tensor) for tensor in node.inputs]
        if isinstance(node.op, ops.Conv) and node.op == replace(node.op, epilogue=ops.X):
            image, weight, *bias = inputs
            scale = rng.uniform(0.01, 0.02, weight.shape[0])
            codes = np.rint(weight.data / scale[:, None, None, None]).clip(-127, 127).astype(np.int8)
            bias = bias[0].data if bias else None
            results = [quantized.conv(builder, image, codes, scale, bias, node.op.window, node.op.groups)]
        else:
            results = builder.add(node.op, *inputs)
        new.update(zip(node.outputs, (rounded(y, inputs[0] if node.op.exact else None) for y in results)))
    return builder.finish({name: new.get(tensor, tensor) for name, tensor in graph.outputs.items()})


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_passes_change_only_ties(first):
    for seed in range(first, first + 50):
        rng = np.random.default_rng(seed)
        graph = with_codes(random_graph(seed), rng)
        inputs = [rng.standard_normal(tensor.shape) for tensor in graph.inputs.values()]
        for result, expected in zip(optimize(graph).evaluate(inputs), graph.evaluate(inputs), strict=True):
            assert result.dtype == expected.dtype
            assert np.isclose(result, expected, 1e-4, 1e-4, equal_nan=True).mean() > 0.98, seed
