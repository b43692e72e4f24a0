"""Times one open kernel on a stream of sizes that never repeat, first calls included, beside ONNX Runtime.

    python benchmarks/open_sizes.py MODELS [--threads 2] [--only yolo]

MODELS is a folder that holds the files named below: PP-OCR's from the rapidocr wheel, and Ultralytics' YOLO11n,
exported with dynamic=True. The super-resolution network is built here, with random weights.
"""

import argparse
import os
import re
import statistics
import tempfile
from collections.abc import Callable
from itertools import pairwise, product
from pathlib import Path
from time import perf_counter, sleep
from typing import NamedTuple

import numpy as np

import layergen as lg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TOLERANCE = 1e-3  # of the largest value, between the engines
SPINNING_SECONDS = 0.3  # until one engine's idle threads have left the cores to the other's


class Case(NamedTuple):
    pattern: str | None  # of its file's name
    typical: tuple[int, int]
    heights: range
    widths: range


CASES = {
    "ocr-detection": Case("*OCR*det*.onnx", (640, 640), range(320, 961, 32), range(320, 961, 32)),
    "ocr-recognition": Case("*OCR*rec*.onnx", (48, 320), range(48, 49), range(64, 961)),
    "yolo11n": Case("yolo11n*dynamic*.onnx", (640, 640), range(320, 801, 32), range(320, 801, 32)),
    "super-resolution": Case(None, (224, 224), range(96, 353), range(96, 353)),
}


def super_resolution(folder: Path) -> Path:
    """ESPCN, which enlarges three times."""
    from onnx import TensorProto, helper, numpy_helper, save

    random, nodes, weights = np.random.default_rng(0), [], []
    for n, ((inputs, outputs), size) in enumerate(zip(pairwise((3, 64, 64, 32, 27)), (5, 3, 3, 3))):
        weight = random.standard_normal((outputs, inputs, size, size)) * (2 / inputs) ** 0.5 / size
        weights.append(numpy_helper.from_array(weight.astype(np.float32), f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"sums{n}"], pads=[size // 2] * 4))
        nodes.append(helper.make_node("Relu", [f"sums{n}"], [f"x{n + 1}"]))
    nodes[-1] = helper.make_node("DepthToSpace", ["sums3"], ["y"], blocksize=3, mode="CRD")
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1, 3, "height", "width"])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "espcn", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "espcn.onnx")
    return folder / "espcn.onnx"


def onnxruntime(path: Path, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def seconds(call, x) -> float:
    start = perf_counter()
    call(x)
    return perf_counter() - start


def measure(path: Path, case: Case, threads: int, count: int) -> tuple[float, float, float, float]:
    """The mean call of the stream in layergen and in ONNX Runtime; the open and the fixed kernel's typical call."""
    random, model, typical = np.random.default_rng(0), lg.load(path), (1, 3, *case.typical)
    shape = 1, 3, None if len(case.heights) > 1 else case.heights[0], None
    kernel = lg.compile(model, shape, typical=typical, threads=threads)
    fixed = lg.compile(model, typical, threads=threads)
    sizes = random.permutation(list(product(case.heights, case.widths)))[:count]
    stream = [random.random((1, 3, *size), np.float32) for size in sizes]
    peer, means = onnxruntime(path, threads), []
    for engine in kernel, peer:
        means.append(statistics.mean(seconds(engine, x) for x in stream))
        sleep(SPINNING_SECONDS * (threads > 1))
    x = random.random(typical, np.float32)
    turns = [(seconds(kernel, x), seconds(fixed, x)) for _ in range(count)]
    for x in stream[:2]:
        expected = peer(x)
        np.testing.assert_allclose(kernel(x), expected, rtol=0, atol=TOLERANCE * max(1, np.abs(expected).max()))
    return *means, *np.median(turns, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", default="", help="a regular expression over the names")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sizes", type=int, default=16, help="in each stream")
    args = parser.parse_args()

    print(f"{'milliseconds':18}{'layergen':>10}{'ORT':>10}{'speed-up':>10}{'open':>10}{'fixed':>10}{'open/fixed':>12}")
    gains = []
    for name, case in CASES.items():
        if not re.search(args.only, name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            paths = sorted(args.models.glob(case.pattern)) if case.pattern else [super_resolution(Path(folder))]
            if not paths:
                parser.error(f"{args.models} has no {case.pattern}")
            ours, theirs, opened, fixed = (1e3 * each for each in measure(paths[-1], case, args.threads, args.sizes))
        gains.append(theirs / ours)
        print(f"{name:18}{ours:10.2f}{theirs:10.2f}{gains[-1]:9.2f}x{opened:10.2f}{fixed:10.2f}{opened / fixed:12.2f}")
    print(f"geomean {statistics.geometric_mean(gains):.2f}x  worst {min(gains):.2f}x")


if __name__ == "__main__":
    main()
