"""From a pooling layer's graph to the kernels that are launched, and the buffers between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import numpy as np

from layergen import ops
from layergen.common import text
from layergen.cuda.steps import (
    SECTOR,
    DepthGather,
    Gather,
    Images,
    IndexCheck,
    Lines,
    Rule,
    Slide,
    Step,
    Windows,
    ceil_div,
    pack_size,
)
from layergen.errors import SpecError
from layergen.graph import Graph
from layergen.ops import Shape

ALIGNMENT = 256  # of each buffer in the workspace, as cudaMalloc would give
MAX_BLOCKS = 2**31 - 1  # CUDA's limit on a grid's first dimension
NARROW_LIMIT = 2**30  # below it, any sum of two offsets fits an int


@dataclass(frozen=True)
class Launch:
    name: str
    step: Step
    buffers: tuple[str, ...]


@dataclass(frozen=True)
class Routine:
    launches: tuple[Launch, ...]
    temporaries: dict[str, int]  # the elements of each

    @property
    def offsets(self) -> dict[str, int]:
        """In the workspace, with that of its "end". The first bytes are for the verdict on indices."""
        sizes = [ceil_div(4 * count, ALIGNMENT) * ALIGNMENT for count in self.temporaries.values()]
        return {name: ALIGNMENT + sum(sizes[:at]) for at, name in enumerate([*self.temporaries, "end"])}


@dataclass(frozen=True, repr=False)
class CudaPlan:
    """The kernels of each pass. Print it."""

    forward: Routine
    backward: Routine | None
    check: Launch | None
    largest: int  # the most elements in a tensor, or threads in a grid

    @property
    def wide(self) -> bool:
        """Whether offsets need 64 bits."""
        return self.largest >= NARROW_LIMIT

    @property
    def launches(self) -> list[Launch]:
        return [*self.forward.launches, *filter(None, [self.check]), *(self.backward.launches if self.backward else ())]

    @property
    def workspace_bytes(self) -> int:
        return ALIGNMENT + max(routine.offsets["end"] for routine in (self.forward, self.backward) if routine)

    def __repr__(self) -> str:
        rows = [(each.name, str(each.step.blocks), each.step.describe()) for each in self.launches]
        heading = f"cuda, {64 if self.wide else 32}-bit offsets, workspace of {text.byte_size(self.workspace_bytes)}"
        return "\n".join([heading, *text.table([("kernel", "blocks", "work"), *rows], "<><")])


def make_plan(graph: Graph, layout: str, backward: bool) -> CudaPlan:
    """`graph` is a pooling layer as written: a global average, an average, or a maximum and perhaps its blur."""
    shape = graph.inputs["x"].shape
    op = graph.nodes[0].op if graph.nodes else None
    forward: list[Step]
    gathers: list[Step]
    check = None
    if isinstance(op, ops.ChannelMax):
        batch, channels, height, width = shape
        outer, inner = (batch, height * width) if layout == "NCHW" else (batch * height * width, 1)
        along = Slide(channels, op.channels, ceil_div(channels, op.channels), dilation=op.channels)
        forward = [Lines(outer, along, inner, "skip_nan", op.indices)]
        gathers = [DepthGather(prod(shape), along, inner)]
        check = IndexCheck(forward[0].results, (along, Slide(height, height), Slide(width, width)))
    elif isinstance(op, ops.MaxPool):
        images = _images(shape, layout, *map(Slide.of, op.window, shape[2:]))
        rule: Rule = "skip_nan" if op.skip_nan else "keep_nan"
        forward, gathers = _pooling(images, rule, op.indices), [Gather(images, rule)]
        check = IndexCheck(images.outputs, (Slide(shape[1], shape[1]), images.y, images.x))
        if averages := [node.op.window for node in graph.nodes if isinstance(node.op, ops.AvgPool)]:
            sizes = images.y.outputs, images.x.outputs
            blur = _images(shape, layout, *map(_blur, zip(*averages), sizes))
            forward, gathers = [*forward, Windows(blur, "sum")], [Gather(blur, "sum"), *gathers]
    elif isinstance(op, ops.AvgPool) and (op.window.padded or (op.window.y.kernel, op.window.x.kernel) != shape[2:]):
        images = _images(shape, layout, *map(Slide.of, op.window, shape[2:], op.counted))
        forward, gathers = _pooling(images, "sum"), _average_gradient(images)
    else:
        pixels = prod(shape[2:])
        images = _images(shape, layout, Slide(1, 1), Slide(pixels, 1, pixels, pixels, counted=(0, pixels)))
        forward, gathers = _global_average(images.outer, pixels, images.inner), [Gather(images, "sum")]

    steps = [*forward, *(gathers if backward else [])]
    if max(step.blocks for step in steps) > MAX_BLOCKS:
        raise SpecError(f"this layer needs a grid of more than {MAX_BLOCKS} blocks; expected a smaller input")
    return CudaPlan(
        _forward(forward),
        _backward(gathers) if backward else None,
        Launch("check", check, ("indices", "stray")) if backward and check else None,
        max(prod(shape), *(max(step.results, step.threads) for step in steps)),
    )


def _images(shape: Shape, layout: str, y: Slide, x: Slide) -> Images:
    batch, channels = shape[:2]
    return Images(batch * channels, y, x, 1) if layout == "NCHW" else Images(batch, y, x, channels)


def _blur(averages: Sequence[ops.Axis], size: int) -> Slide:
    """Averages in turn, of which only the first is padded and only the last has a stride, as one window."""
    weights = reduce(np.convolve, (np.full(axis.kernel, 1 / axis.kernel) for axis in averages))
    whole = replace(averages[0], kernel=len(weights), stride=averages[-1].stride)
    return replace(Slide.of(whole, size), weights=tuple(weights.tolist()))


def _pooling(images: Images, rule: Rule, indices: bool = False) -> list[Step]:
    """A large window is pooled along its rows and then down its column, which keeps the order of ties."""
    if Windows.fits(images):
        return [Windows(images, rule, indices)]
    outer, y, x, inner = images
    across = [] if x.copies else [Lines(outer * y.size, x, inner, rule, indices)]
    down = [] if y.copies else [Lines(outer, y, x.outputs * inner, rule, indices, carried=indices and bool(across))]
    return [*across, *down]


def _average_gradient(images: Images) -> list[Step]:
    whole, (_, y, x, _) = Gather(images, "sum"), images
    if whole.unrolled or 1 in whole.visits:
        return [whole]
    down, across = images._replace(x=Slide(x.outputs, x.outputs)), images._replace(y=Slide(y.size, y.size))
    return [Gather(down, "sum"), Gather(across, "sum")]


def _global_average(outer: int, pixels: int, inner: int) -> list[Step]:
    """A large plane is summed in chunks, and then those sums are, so that even a single plane fills the GPU."""
    steps: list[Lines] = []
    length = pixels
    while length > 1 or not steps:
        fold = pack_size(length) if inner == 1 else 1
        chunk = min(length // fold, 1024 if inner < SECTOR else 128)
        along = Slide(length // fold, ceil_div(length // fold, chunk), chunk, chunk)
        steps.append(Lines(outer, along, inner * fold, "sum", folded=fold > 1))
        length = along.outputs
    return [*steps[:-1], replace(steps[-1], divisor=pixels)]


def _forward(steps: Sequence[Step]) -> Routine:
    launches, temporaries, source = [], {}, "input0"
    indexed = [step for step in steps if getattr(step, "indices", False)]
    for number, step in enumerate(steps):
        buffers = [source, source := "output0" if step is steps[-1] else f"partial{number}"]
        if getattr(step, "carried", False):
            buffers.append("winners")
        if indexed and step is indexed[-1]:
            buffers.append("output1")
        elif indexed and step is indexed[0]:
            buffers.append("winners")
            temporaries["winners"] = step.results
        if step is not steps[-1]:
            temporaries[source] = step.results
        launches.append(Launch(f"forward{number}", step, tuple(buffers)))
    return Routine(tuple(launches), temporaries)


def _backward(steps: Sequence[Step]) -> Routine:
    launches, temporaries, source = [], {}, "dy"
    for number, step in enumerate(steps):
        buffers = [source, source := "dx" if step is steps[-1] else f"partial{number}"]
        if getattr(step, "rule", None) != "sum":
            buffers += ["indices", "stray"]
        if step is not steps[-1]:
            temporaries[source] = step.results
        buffers.append("add" if step is steps[-1] else "false")
        launches.append(Launch(f"backward{number}", step, tuple(buffers)))
    return Routine(tuple(launches), temporaries)
