#!/usr/bin/env python
"""Time pooling with indices, and pooling's backward passes, beside PyTorch in its faster memory format.

PyTorch's backward operators are called directly, without autograd. It has none that adds, so `into` meets one of them
followed by `add_`. Results are fresh arrays on both sides, and ours are compared with PyTorch's before they are timed.
"""

import argparse
import re
import statistics
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import layergen as lg
from run import median_time

aten = torch.ops.aten
LAYOUTS = {"NCHW": ((0, 1, 2, 3), torch.contiguous_format), "NHWC": ((0, 2, 3, 1), torch.channels_last)}


# A pooling is our layer, PyTorch's forward(x) -> (y, indices or None), and its backward(dy, x, indices).
def maximum(size, stride, padding=0):
    window = [size] * 2, [stride] * 2, [padding] * 2, [1, 1], False
    return (
        lg.MaxPool2d(size, stride, padding, return_indices=True),
        lambda x: aten.max_pool2d_with_indices.default(x, *window),
        lambda dy, x, indices: aten.max_pool2d_with_indices_backward.default(dy, x, *window, indices),
    )


def average(size, stride, padding=0):
    window = [size] * 2, [stride] * 2, [padding] * 2, False, True, None
    return (
        lg.AvgPool2d(size, stride, padding),
        lambda x: (functional.avg_pool2d(x, *window), None),
        lambda dy, x, _: aten.avg_pool2d_backward.default(dy, x, *window),
    )


def global_average():
    return (
        lg.GlobalAvgPool2d(),
        lambda x: (x.mean((2, 3), keepdim=True), None),
        lambda dy, x, _: torch.empty_like(x).copy_(dy / (x.shape[2] * x.shape[3])),
    )


def depth(channels):
    def backward(dy, x, indices):
        dx = torch.zeros_like(x)
        dx.unflatten(1, (-1, channels)).scatter_(1, indices[:, None], dy[:, None])
        return dx

    layer = lg.darknet.maxpool(maxpool_depth=1, out_channels=channels, return_indices=True)
    return layer, lambda x: x.unflatten(1, (-1, channels)).max(1), backward


def antialiased(channels):
    _, pool, unpool = maximum(3, 1, 1)
    taps = torch.tensor([0.25, 0.5, 0.25])
    blur = torch.outer(taps, taps).repeat(channels, 1, 1, 1)

    def forward(x):
        pooled, indices = pool(x)
        return functional.conv2d(pooled, blur, stride=2, padding=1, groups=channels), indices

    def backward(dy, x, indices):
        spread = functional.conv_transpose2d(dy, blur, stride=2, padding=1, output_padding=1, groups=channels)
        return unpool(spread, x, indices)

    return lg.darknet.maxpool(size=3, stride=2, antialiasing=1, return_indices=True), forward, backward


CASES = {
    "max-2x2-208": (maximum(2, 2), (1, 32, 208, 208)),
    "max-2x2-26": (maximum(2, 2), (1, 128, 26, 26)),
    "max-2x2-8": (maximum(2, 2), (8, 50, 8, 8)),
    "max-3x3s2-112": (maximum(3, 2, 1), (1, 64, 112, 112)),
    "max-3x3s2-27": (maximum(3, 2), (1, 192, 27, 27)),
    "max-3x3s1-28": (maximum(3, 1, 1), (1, 192, 28, 28)),
    "max-5x5s1-20": (maximum(5, 1, 2), (1, 256, 20, 20)),
    "max-13x13s1-19": (maximum(13, 1, 6), (1, 256, 19, 19)),
    "depth-1-52": (depth(1), (1, 128, 52, 52)),
    "depth-32-26": (depth(32), (1, 256, 26, 26)),
    "antialiased-104": (antialiased(32), (1, 32, 104, 104)),
    "antialiased-26": (antialiased(128), (1, 128, 26, 26)),
    "average-2x2-56": (average(2, 2), (1, 128, 56, 56)),
    "average-2x2-14": (average(2, 2), (1, 256, 14, 14)),
    "average-3x3s1-35": (average(3, 1, 1), (1, 192, 35, 35)),
    "average-3x3s2-28": (average(3, 2, 1), (1, 116, 28, 28)),
    "global-7": (global_average(), (1, 2048, 7, 7)),
    "global-56": (global_average(), (2, 96, 56, 56)),
}


def their_calls(pooling, x, dy):
    _, forward, backward = pooling
    _, indices = forward(x)
    dx = torch.zeros_like(x)
    return {
        "forward": partial(forward, x),
        "backward": partial(backward, dy, x, indices),
        "into": lambda: dx.add_(backward(dy, x, indices)),
    }


def our_calls(pool, x, dy):
    """Each call, with the bytes that it has to move."""
    indices = pool(x)[1:] if len(pool.outputs) == 2 else ()
    moved = sum(array.nbytes for array in (x, dy, *indices))
    return {
        "forward": (partial(pool, x), moved),
        "backward": (partial(pool.backward, dy, *indices), moved),
        "into": (partial(pool.backward, dy, *indices, into=np.zeros_like(x)), moved + x.nbytes),
    }


def values(result):
    return np.asarray(result[0] if isinstance(result, tuple) else result)


def prepare(pooling, shape, target, threads):
    """For each pass: the call of each engine and layout, and the bytes that it moves."""
    x = torch.randn(shape)
    dy = torch.randn(pooling[1](x)[0].shape)
    calls, moved = defaultdict(dict), {}
    for layout, (order, memory_format) in LAYOUTS.items():
        tensors = [tensor.contiguous(memory_format=memory_format) for tensor in (x, dy)]
        arrays = [np.ascontiguousarray(tensor.permute(order).numpy()) for tensor in tensors]
        pool = lg.compile(pooling[0], arrays[0].shape, layout=layout, target=target, threads=threads)
        theirs = their_calls(pooling, *tensors)
        for name, (call, moved[name]) in our_calls(pool, *arrays).items():
            expected = values(theirs[name]()).transpose(order)
            np.testing.assert_allclose(values(call()), expected, atol=1e-5 * np.abs(expected).max())
            calls[name] |= {("torch", layout): theirs[name], ("layergen", layout): call}
    return {name: (calls[name], moved[name]) for name in calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression over the names of cases")
    parser.add_argument("--target", default="native")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.01, help="per call and round")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    ratios = defaultdict(list)
    print(f"{'microseconds':27}{'PyTorch':>9}" + "".join(f"{layout:>10}{'GB/s':>6}{'gain':>7}" for layout in LAYOUTS))
    for case in filter(partial(re.search, args.only), CASES):
        for name, (calls, moved) in prepare(*CASES[case], args.target, args.threads).items():
            rounds = [{key: median_time(call, args.seconds) for key, call in calls.items()} for _ in range(args.rounds)]
            times = {key: min(times[key] for times in rounds) for key in calls}
            peer = min(times["torch", layout] for layout in LAYOUTS)
            line = f"{case:18}{name:9}{peer * 1e6:9.1f}"
            for layout in LAYOUTS:
                ours = times["layergen", layout]
                ratios[name, layout].append(peer / ours)
                line += f"{ours * 1e6:10.1f}{moved / ours / 1e9:6.0f}{peer / ours:6.1f}x"
            print(line, flush=True)
    for (name, layout), gains in ratios.items():
        print(f"{name:9}{layout} geomean {statistics.geometric_mean(gains):.2f}x  worst {min(gains):.2f}x")


if __name__ == "__main__":
    main()
