#!/usr/bin/env python
"""Time pooling on a GPU, beside PyTorch in the same memory format and a copy that moves as many bytes.

Results are fresh tensors on both sides, and ours are compared with PyTorch's before they are timed. PyTorch's backward
operators are called directly. The times are of whole calls from Python, queued back to back.
"""

import argparse
import re
import statistics
from functools import partial

import torch

import layergen as lg
from pooling import LAYOUTS, average, global_average, maximum

QUEUED, ROUNDS = 20, 7
LAYERS = {
    "max 2x2 s2": (maximum(2, 2), (32, 32, 416, 416)),
    "max 3x3 s2": (maximum(3, 2, 1), (128, 64, 112, 112)),
    "max 3x3 s1": (maximum(3, 1, 1), (256, 256, 28, 28)),
    "max 5x5 s1": (maximum(5, 1, 2), (256, 512, 20, 20)),
    "max 13x13 s1": (maximum(13, 1, 6), (128, 512, 19, 19)),
    "average 2x2 s2": (average(2, 2), (128, 128, 56, 56)),
    "average 3x3 s1": (average(3, 1, 1), (128, 288, 35, 35)),
    "global 7x7": (global_average(), (512, 2048, 7, 7)),
    "global 112x112": (global_average(), (128, 32, 112, 112)),
}


def seconds(call):
    times = []
    for _ in range(1 + ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(QUEUED):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / QUEUED)
    return statistics.median(times[1:])


def copy_seconds(tensors):
    source = torch.empty(sum(tensor.nbytes for tensor in tensors) // 2, dtype=torch.uint8, device="cuda")
    return seconds(partial(torch.empty_like(source).copy_, source))


def measure(pooling, shape, layout):
    """For each pass: our time, PyTorch's and the copy's."""
    (spec, forward, backward), (order, memory_format) = pooling, LAYOUTS[layout]
    x = torch.randn(shape, device="cuda").contiguous(memory_format=memory_format)
    y, indices = forward(x)
    dy = torch.randn_like(y)
    own_x, own_dy = x.permute(order), dy.permute(order)
    pool = lg.compile(spec, tuple(own_x.shape), layout=layout, target="cuda")
    own_y, *own_indices = pool.by_name(own_x).values()
    own_backward, their_backward = partial(pool.backward, own_dy, *own_indices), partial(backward, dy, x, indices)
    torch.testing.assert_close(own_y, y.permute(order), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(own_backward(), their_backward().permute(order), rtol=1e-4, atol=1e-4)
    copy = copy_seconds([x, y, *own_indices])
    yield "forward", seconds(partial(pool, own_x)), seconds(partial(forward, x)), copy
    yield "backward", seconds(own_backward), seconds(their_backward), copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the layers whose names match")
    pattern = parser.parse_args().pattern
    if not torch.cuda.is_available():
        parser.error("this needs a GPU, and a PyTorch that is built for CUDA")
    if not (names := [name for name in LAYERS if re.search(pattern, name)]):
        parser.error(f"no layer matches; they are {', '.join(LAYERS)}")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':32}{'ours, us':>10}{'PyTorch':>10}{'speed-up':>10}{'of copy':>10}")
    ratios = []
    for name in names:
        for layout in LAYOUTS:
            for direction, own, theirs, copy in measure(*LAYERS[name], layout):
                ratios.append((theirs / own, copy / own))
                label = f"{name} {layout} {direction}"
                print(f"{label:32}{own * 1e6:10.1f}{theirs * 1e6:10.1f}{theirs / own:10.2f}{copy / own:10.0%}")
    speedup, share = map(statistics.geometric_mean, zip(*ratios))
    print(f"{'geometric mean':52}{speedup:10.2f}{share:10.0%}")


if __name__ == "__main__":
    main()
