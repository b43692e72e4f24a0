"""Times seeded layers of odd proportions beside ONNX Runtime, on one thread, to find slow corners."""

import argparse
import math
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import engines
from run import median_time
from workloads import Workload, seeded

CHANNELS = 1, 2, 3, 5, 8, 17, 24, 32, 48, 64, 96, 100, 256, 384, 640, 1280, 2560
SIDES = 1, 2, 4, 7, 13, 33, 64, 150, 400, 1000
MOST_FLOPS, MOST_FLOATS = 6e9, 2e7


def window(rng):
    kernel, dilation = rng.choice([1, 1, 2, 3, 3, 3, 4, 5, 7, 9, 15]), rng.choice([1, 1, 1, 1, 2, 16])
    return kernel, rng.choice([1, 1, 1, 2, 2, 3]), rng.choice([0, 1, 1]) * dilation * (kernel // 2), dilation


def convolution(rng, channels, kind=nn.Conv2d, grouped=False):
    groups = rng.choice([n for n in (2, 4, 8, 32, channels) if channels % n == 0]) if grouped else 1
    outputs = (
        groups * rng.choice([1, 1, 2, channels // groups, rng.choice(CHANNELS)]) if grouped else rng.choice(CHANNELS)
    )
    kernel, stride, padding, dilation = window(rng)
    return kind(channels, outputs, kernel, stride, padding, dilation=dilation, groups=groups)


def pooling(rng):
    kernel, stride, _, _ = window(rng)
    windowed = rng.choice([nn.MaxPool2d, nn.AvgPool2d])(kernel, stride, rng.choice([0, kernel // 2]))
    return rng.choice([windowed, windowed, windowed, nn.AdaptiveAvgPool2d(1)])


def normalization(rng, shape):
    groups = rng.choice([n for n in (1, 4, 32) if shape[1] % n == 0])
    kinds = nn.InstanceNorm2d(shape[1]), nn.GroupNorm(groups, shape[1]), nn.BatchNorm2d(shape[1])
    return rng.choice([*kinds, nn.LayerNorm(shape[3]), nn.Softmax(rng.choice([1, 3]))])


def random_layer(rng):
    shape = rng.choice([1, 1, 1, 2, 8]), rng.choice(CHANNELS), rng.choice(SIDES), rng.choice(SIDES)
    batch, channels, _, width = shape
    return rng.choice(
        [
            lambda: (convolution(rng, channels), shape),
            lambda: (convolution(rng, channels), shape),
            lambda: (convolution(rng, channels, grouped=True), shape),
            lambda: (
                convolution(rng, channels, nn.Conv1d, rng.random() < 0.3),
                (batch, channels, width * rng.choice([1, 16])),
            ),
            lambda: (convolution(rng, channels, nn.ConvTranspose2d, rng.random() < 0.2), shape),
            lambda: (nn.Linear(channels, rng.choice(CHANNELS)), (batch, width, channels)),
            lambda: (pooling(rng), shape),
            lambda: (
                nn.Upsample(scale_factor=rng.choice([0.5, 1.5, 2, 4]), mode=rng.choice(["nearest", "bilinear"])),
                shape,
            ),
            lambda: (normalization(rng, shape), shape),
        ]
    )()


def fitting_layers(seed):
    """Those that PyTorch takes and that are not too large."""
    rng = random.Random(seed)
    while True:
        with torch.device("meta"):
            layer, shape = random_layer(rng)
            try:
                result = layer.eval()(torch.empty(shape)).shape
            except (RuntimeError, ValueError):
                continue
        weights = sum(parameter.numel() for parameter in layer.parameters())
        pixels = max(math.prod(size) // size[-1 if isinstance(layer, nn.Linear) else 1] for size in (shape, result))
        if (
            min(result) > 0
            and 2 * weights * pixels < MOST_FLOPS
            and max(map(math.prod, (shape, result, [weights]))) < MOST_FLOATS
        ):
            yield layer, shape


def times(layer, shape, seconds):
    """Both engines' times, once their results agree."""
    layer.to_empty(device="cpu")
    getattr(layer, "reset_parameters", lambda: None)()
    work, x = Workload("odd", "odd", seeded(layer), shape), torch.randn(shape).numpy()
    with tempfile.TemporaryDirectory() as folder:
        files = engines.Files(work, Path(folder))
        calls = [engine(work, x, files, 1) for engine in (engines.onnxruntime, engines.layergen)]
    theirs, ours = (call() for call in calls)
    np.testing.assert_allclose(ours, theirs, atol=1e-3 * max(1, np.abs(theirs).max()))
    return np.min([[median_time(call, seconds) for call in calls] for _ in range(2)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the layers to time")
    parser.add_argument("--seconds", type=float, default=0.01, help="for each of two rounds")
    args, ratios = parser.parse_args(), []
    print("  # microseconds: onnxruntime    layergen")
    for number, (layer, shape) in zip(range(args.count), fitting_layers(args.seed)):
        if args.only is None or number in args.only:
            theirs, ours = times(layer, shape, args.seconds)
            ratios.append(theirs / ours)
            print(
                f"{number:3} {theirs * 1e6:25.1f} {ours * 1e6:11.1f} {ratios[-1]:6.2f}x  {layer} on {shape}", flush=True
            )
    mean, slow = np.exp(np.log(ratios).mean()), sum(ratio < 0.8 for ratio in ratios)
    print(f"geomean {mean:.2f}x  worst {min(ratios):.2f}x  {slow} of {len(ratios)} under 0.8x")


if __name__ == "__main__":
    main()
