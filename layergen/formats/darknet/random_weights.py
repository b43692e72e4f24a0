"""Seeded weights for a .cfg that has no .weights, scaled so that activations stay near unit size at any depth."""

from math import prod, sqrt

import numpy as np

from layergen import ops
from layergen.common.sizes import settled
from layergen.formats.darknet.weights import Weights
from layergen.graph import Builder, Node, Tensor
from layergen.ops import Shape

SAMPLE_SIZE = 512
GAIN = 0.93  # swish and mish magnify any excess from layer to layer, while the biases make up for a shortfall
RANGES = {"bias": (-0.5, 0.5), "mean": (-0.1, 0.1), "scale": (0.9, 1.1), "variance": (0.9, 1.1), "blend": (0.4, 0.9)}


class RandomWeights(Weights):
    """Follows a small sample of each tensor's values through the graph, and sizes each kernel for its input's."""

    def __init__(self, builder: Builder) -> None:
        super().__init__({})
        self._builder = builder
        self._random = np.random.default_rng(0)
        self._samples: dict[Tensor, np.ndarray] = {}
        self._aliases: dict[Tensor, Tensor] = {}
        self._followed = 0

    def invent(self, role: str, shape: Shape, x: Tensor) -> np.ndarray:
        if role == "kernel":
            high = GAIN * sqrt(3 / (prod(shape[1:]) * self._mean_square(x)))
            low = -high
        else:
            low, high = RANGES[role]
        values = self._random.random(shape, np.float32)
        values *= high - low
        values += low
        return values

    def _mean_square(self, x: Tensor) -> float:
        with np.errstate(all="ignore"):
            for node in self._builder.nodes[self._followed :]:
                if _is_idle(node):  # only graphs with open sizes have it, and they are to get the same weights
                    self._aliases[node.outputs[0]] = self._aliases.get(node.inputs[0], node.inputs[0])
                else:
                    self._samples[node.outputs[0]] = self._follow(node)
            self._followed = len(self._builder.nodes)
            return float(np.clip(np.nan_to_num(np.mean(self._sample(x) ** 2)), 1e-12, 1e12))

    def _follow(self, node: Node) -> np.ndarray:
        match node.op:
            case ops.Conv():
                return self._random.standard_normal(SAMPLE_SIZE)
            case ops.Elementwise(expr):
                return np.broadcast_to(expr.evaluate([self._sample(tensor) for tensor in node.inputs]), SAMPLE_SIZE)
            case ops.MaxPool() | ops.ChannelMax():
                # Neighbouring cells are alike, so a window of any size gains about as much as a pair does.
                return np.maximum(self._sample(node.inputs[0]), self._sample(node.inputs[0]))
            case ops.Reduce("mean"):
                # Averaging an image leaves only the differences between channels, about a third of the spread.
                sample = self._sample(node.inputs[0])
                return sample.mean() + (sample - sample.mean()) / 3
            case _:
                return self._random.choice(np.concatenate([self._sample(part) for part in node.inputs]), SAMPLE_SIZE)

    def _sample(self, tensor: Tensor) -> np.ndarray:
        tensor = self._aliases.get(tensor, tensor)
        if tensor.data is not None:
            return self._random.choice(tensor.data.ravel(), SAMPLE_SIZE).astype(np.float64)
        if tensor in self._samples:
            return self._random.permutation(self._samples[tensor])
        return self._random.standard_normal(SAMPLE_SIZE)


def _is_idle(node: Node) -> bool:
    moves = isinstance(node.op, ops.Slice | ops.Pad | ops.Reshape | ops.Resize)
    return moves and settled(node.inputs[0].shape) == settled(node.outputs[0].shape)
