"""An export's example: a program that checks the C against results recorded from NumPy, and times it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import gcd, prod

import numpy as np

from layergen.checking.check import expected_of
from layergen.checking.rounding import is_quantised
from layergen.checking.trials import trial_sizes
from layergen.codegen.environment import render
from layergen.common.dtypes import DType
from layergen.common.signature import Port, Signature
from layergen.common.sizes import settled
from layergen.driver.request import Request
from layergen.exporting.c_module import CModule
from layergen.exporting.manifest import Content
from layergen.graph import Graph
from layergen.graph.accuracy import largest
from layergen.ops import Shape
from layergen.specs import bind

# The example makes its own inputs, by a hash that `noise` in templates/export/support.c.j2 spells in C.
SCRAMBLERS = (0x9E3779B1, 0x85EBCA6B)
WEIGHT_SEEDS = {"weight": 101, "bias": 102}
HALVES = range(0x3000, 0x4000)  # the bits of float16 from 1/8 up to 2

MOST_RECORDED = 2**20  # values of one output; a larger one is sampled
MOST_ELEMENTS = 2**27  # in one tensor: a gigabyte in float64, of which NumPy needs several
MOST_FLOPS = 10**12


@dataclass(frozen=True)
class Recording:
    """Every `stride`th value of an output."""

    shape: Shape
    values: np.ndarray
    stride: int
    allowed_error: float  # the most for any value


@dataclass(frozen=True)
class Trial:
    """One size that the example runs: its inputs' shapes, its FLOPs, and its outputs unless that is too much work."""

    shapes: list[Shape]
    flops: int
    outputs: list[Recording]


def example_files(name: str, modules: Sequence[CModule], exported: Iterable[str]) -> dict[str, Content]:
    trials = {module.name: _trials(module) for module in modules}
    recordings = {key: outputs for key, own in trials.items() if (outputs := [y for each in own for y in each.outputs])}
    files = {
        f"{kernel}.expected": b"".join(output.values.tobytes() for output in outputs)
        for kernel, outputs in recordings.items()
    }
    values = {
        "name": name,
        "modules": modules,
        "trials": trials,
        "recordings": recordings,
        "scramblers": SCRAMBLERS,
        "made_up_bits": _made_up_bits,
        "seeds": WEIGHT_SEEDS,
        "sources": [path for path in exported if path.endswith(".c")],
        "headers": [path for path in exported if path.endswith(".h")],
    }
    texts = {path: render(f"export/{path}.j2", **values) for path in ("main.c", "Makefile", "CMakeLists.txt")}
    return {**files, **{path: text.encode() for path, text in texts.items()}}


def _trials(module: CModule) -> list[Trial]:
    graph, signature = module.program.graph, module.program.signature
    sizes = trial_sizes(module.request)
    recorded = [axes for axes in sizes if affordable(graph, axes)]
    trials = []
    for axes in recorded or sizes[:1]:
        request, flops = module.request.at(axes), settled(sum(node.flops for node in graph.nodes), axes)
        trials.append(Trial(list(request.shapes.values()), flops, record(request, signature) if recorded else []))
    return trials


def noise(shape: Shape, seed: int) -> np.ndarray:
    """Values from 0 to 1, the same as the example's."""
    bits = np.arange(prod(shape), dtype=np.uint32) + np.uint32(seed << 24 & 0xFFFFFFFF)
    for scrambler in SCRAMBLERS:
        bits *= np.uint32(scrambler)
        bits ^= bits >> 15
    return ((bits >> 8).astype(np.float32) / 2**24).reshape(shape)


def affordable(graph: Graph, axes: Mapping[str, int] | None = None) -> bool:
    """Whether NumPy can work out the results. If not, the example only times the C, and says so."""
    sizes = settled(tuple(tensor.size for node in graph.nodes for tensor in (*node.inputs, *node.outputs)), axes)
    flops = settled(sum(node.flops for node in graph.nodes), axes)
    return max(sizes, default=0) <= MOST_ELEMENTS and flops <= MOST_FLOPS


def _input(port: Port, seed: int) -> np.ndarray:
    values = noise(port.shape, seed)
    if port.dtype == DType.FLOAT32:
        return values
    bits = _made_up_bits(port.dtype)
    chosen = np.asarray(bits.start + (values * len(bits)).astype(np.int64))
    return chosen.astype(f"i{port.dtype.size}").view(port.dtype.value)


def _made_up_bits(dtype: DType) -> range:
    """What noise chooses from, in an input that is not of float32."""
    return HALVES if dtype == DType.FLOAT16 else dtype.trial_values


def record(request: Request, signature: Signature) -> list[Recording]:
    request = _with_weights(request)
    inputs = [_input(replace(p, shape=request.shapes[p.name]), seed) for seed, p in enumerate(signature.inputs)]
    recordings = []
    for port, expected in zip(signature.outputs, expected_of(request, inputs)):
        result, allowed = expected.value, largest(expected.allowed()).item()
        # A stride that shares no factor with the size visits every channel and column.
        stride = next(stride for stride in count(-(-result.size // MOST_RECORDED)) if gcd(stride, result.size) == 1)
        exact = port.dtype == DType.INT32 and not (allowed or (signature.is_open and is_quantised(request.graph())))
        with np.errstate(over="ignore"):
            values = result.reshape(-1)[::stride].astype("<i4" if exact else "<f4")
        recordings.append(Recording(result.shape, values, stride, allowed))
    return recordings


def _with_weights(request: Request) -> Request:
    """A layer that has none gets the ones that the example makes up."""
    if request.source.has_weights or request.layer is None:
        return request
    arrays = {name: noise(shape, WEIGHT_SEEDS[name]) - 0.5 for name, shape in request.layer.parameter_shapes().items()}
    return replace(request, source=bind(request.layer, **arrays))
