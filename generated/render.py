"""Renders the gallery in this folder. With --check it changes nothing, and fails if the gallery is stale.

Targets and thread counts are fixed and nothing is timed, so every machine gets the same bytes.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import layergen as lg
from layergen import ops
from layergen.codegen.open_sizes import SizeTable
from layergen.codegen.steps import render_sections
from layergen.common.dtypes import DType
from layergen.common.limits import MAX_IMAGE_SIDE
from layergen.common.options import Options
from layergen.common.sizes import factors, open_size
from layergen.driver.program import Program
from layergen.driver.request import Request
from layergen.graph import Builder, Tensor, composites
from layergen.graph.gradient import gradient
from layergen.kernels import algorithms
from layergen.ops import cells
from layergen.ops.resizing import POSITION, Resize, Sampling
from layergen.ops.spread import Spread
from layergen.planning.gradient import plan_gradient
from layergen.planning.plan import Plan
from layergen.planning.stages import Stage
from layergen.targets.host import resolve_target

FOLDER = Path(__file__).parent
WRITTEN_BY_HAND = ("README.md", "render.py")
THREADS = 2
CPUS = {"avx512": "zen5", "avx2": "zen5", "neon": "neoverse-n1", "portable": "zen5"}
TARGETS = {isa: resolve_target(f"{isa}@{cpu}") for isa, cpu in CPUS.items()}
HEIGHT, WIDTH = (open_size(name, 56, MAX_IMAGE_SIDE) for name in ("height", "width"))
AXES = dict.fromkeys(factors(HEIGHT + WIDTH), "")


def layer(
    what: Any, shape: ops.Shape, target: str = "avx2", layout: str = "NCHW", backward: bool = False, **options: Any
) -> Program:
    """`shape` is N, C, H, W, whatever the layout."""
    graph = Request.of(what, shape).graph()
    return Program.of(graph, [TARGETS[target]], THREADS, Options(layout=layout, **options), backward=backward)


def operation(op: ops.Op, *shapes: ops.Shape, dtype: DType = DType.FLOAT32, **options: Any) -> Plan:
    """For what only models have."""
    builder = Builder()
    inputs = [builder.input(f"x{index}", shape, dtype) for index, shape in enumerate(shapes)]
    return plan_of(builder, builder.apply(op, *inputs, dtype=None if dtype == DType.FLOAT32 else dtype), **options)


def plan_of(builder: Builder, result: Tensor, **options: Any) -> Plan:
    return Program.of(builder.finish({"y": result}), [TARGETS["avx2"]], THREADS, Options(**options)).plan


def quantised(groups: int, epilogue: ops.Expr = ops.X) -> Plan:
    """A 3x3 convolution from bytes to bytes."""
    builder, axis = Builder(), ops.Axis(3, before=1, after=1)
    op = ops.IntegerConv(ops.Window(axis, axis), groups, True, ops.call("to_byte", epilogue), 128, small_sums=True)
    x = builder.input("x", (1, 64, 28, 28), DType.UINT8)
    constants = builder.constant(np.ones((64, 64 // groups, 3, 3)), DType.INT8), *[builder.constant(np.ones(64))] * 2
    return plan_of(builder, builder.apply(op, x, *constants, dtype=DType.UINT8), layout="NHWC")


def open_resize(layout: str) -> Plan:
    builder = Builder()
    tables = (
        Sampling("linear", axis, size, 40, (POSITION + 0.5) * size / 40 - 0.5)
        for axis, size in [(2, HEIGHT), (3, WIDTH)]
    )
    return plan_of(
        builder, builder.apply(Resize(tuple(tables)), builder.input("x", (1, 64, HEIGHT, WIDTH))), layout=layout
    )


def lstm() -> Plan:
    builder, weights = Builder(), cells.Weights(*map(np.ones, [(128, 16), (128, 32), 128, 128]))
    return plan_of(builder, composites.recurrent(builder, builder.input("x", (1, 40, 16)), cells.lstm(weights), [])[0])


def at_open_sizes() -> Program:
    """A convolution, plus each pixel's column."""
    builder, axis = Builder(), ops.Axis(3, before=1, after=1)
    x = builder.input("x", (1, 8, HEIGHT, WIDTH))
    y = builder.conv(x, np.ones((16, 8, 3, 3)), None, ops.Window(axis, axis))
    graph = builder.finish({"y": builder.map(ops.X + ops.Y, y, builder.apply(ops.Count(0, WIDTH)))})
    return Program.of(graph, [TARGETS["avx2"]], THREADS, Options(layout="NHWC", algorithm="direct"))


def backward(pooling: Program) -> Plan:
    return plan_gradient(gradient(pooling.graph, accumulate=False), pooling.plan.chooser)


def whole_programs() -> dict[str, Program]:
    classifier = lg.Sequential(
        [lg.Conv2d(16, 64, 1, activation="relu"), lg.MaxPool2d(2), lg.GlobalAvgPool2d(), lg.Linear(64, 10)]
    )
    conv = lg.Conv2d(64, 64, 3, padding=1, activation="relu")
    depthwise = lg.Conv2d(32, 32, 3, padding=1, groups=32, activation="hardswish")
    return {
        "conv3x3_avx512": layer(conv, (1, 64, 56, 56), "avx512", "NHWC"),
        "conv3x3_16bit_avx512": layer(conv, (1, 64, 56, 56), "avx512", "NHWC", precision="16bit"),
        "conv1x1_avx2": layer(lg.Conv2d(64, 128, 1), (1, 64, 28, 28), "avx2"),
        "depthwise3x3_neon": layer(depthwise, (1, 32, 56, 56), "neon", "NHWC"),
        "maxpool_backward_portable": layer(
            lg.darknet.maxpool(size=2, stride=2, return_indices=True), (1, 16, 52, 52), "portable", backward=True
        ),
        "network_avx2": layer(classifier, (1, 16, 112, 112), "avx2", "NHWC"),
        "open_sizes_avx2": at_open_sizes(),
    }


def single_steps() -> dict[str, Plan]:
    """For each algorithm that the whole programs are not about, a plan with a step that it fits."""
    image = (1, 3, 64, 64)
    doubling = ops.Resample(tuple(ops.Taps.of(axis, np.arange(64) // 2) for axis in (2, 3)))
    to_channels_last = ops.Transpose((0, 2, 3, 1))
    layer_norm = ops.Normalize("layer", 1 / ops.call("sqrt", ops.X + 1e-5), ops.X * ops.Y * ops.Z)
    depth_pool = lg.darknet.maxpool(maxpool_depth=1, out_channels=2)
    wide = ops.Window(ops.Axis(11), ops.Axis(11))
    silu_of_a_byte = ops.call("silu", (ops.call("to_byte", ops.X) - 128) / 16) * 30 + 9
    return {
        "arg_max": operation(ops.TopK(1), (1, 21, 32, 32)),
        "attention": operation(ops.Attention(0.25, ops.X + ops.Y), *[(4, 200, 16)] * 3, (1, 200, 200)),
        "blocks": operation(to_channels_last, (1, 64, 28, 28)),
        "byte_max": operation(ops.MaxPool(ops.Window(*[ops.Axis(2, 2)] * 2)), (1, 64, 28, 28), dtype=DType.UINT8),
        "channel_max_across": layer(depth_pool, (1, 64, 26, 26)).plan,
        "channel_max_along": layer(depth_pool, (1, 64, 26, 26), layout="NHWC").plan,
        "columns": layer(lg.Conv2d(3, 32, 3, padding=1), (1, 3, 224, 224), layout="NHWC").plan,
        "fold": operation(ops.Fold(ops.Window(*[ops.Axis(3, 2)] * 2), ((1, 0), (1, 0))), (1, 27, 64, 64), (3,)),
        "gather": backward(layer(lg.MaxPool2d(2, return_indices=True), (1, 32, 56, 56), layout="NHWC")),
        "grid_sample": operation(ops.GridSample(), (1, 32, 20, 20), (1, 30, 4, 2)),
        "heap": operation(ops.TopK(1, 100), (1, 8400)),
        "indexed_pool": layer(lg.MaxPool2d(3, stride=2, return_indices=True), (1, 16, 28, 28), layout="NHWC").plan,
        "indexed_strips": layer(lg.MaxPool2d(3, stride=1, return_indices=True), (1, 16, 28, 28), layout="NHWC").plan,
        "inner": layer(lg.Conv2d(64, 3, 3, padding=1), (1, 64, 28, 28), layout="NHWC").plan,
        "integer_depthwise": quantised(64),
        "integer_direct": quantised(1, silu_of_a_byte),
        "integer_winograd": quantised(1),
        "integers": operation(ops.Elementwise(ops.X + ops.Y, (4, 100)), (4, 100), (1, 100), dtype=DType.INT64),
        "look_up": operation(ops.Gather(0), (1000, 64), (20, 1)),
        "matmul": operation(ops.MatMul(), (4, 48, 32), (4, 32, 48)),
        "merging": backward(layer(lg.MaxPool2d(13, 1, 6, return_indices=True), (1, 32, 19, 19), "avx512")),
        "normalize": operation(layer_norm, (196, 72), (1, 72)),
        "paired": layer(lg.Conv2d(256, 256, 1), (1, 256, 28, 28), "avx512", "NHWC").plan,
        "recurrent": lstm(),
        "reduce_across": layer(lg.GlobalAvgPool2d(), (1, 64, 14, 14), layout="NHWC").plan,
        "reduce_along": layer(lg.GlobalAvgPool2d(), (1, 64, 14, 14)).plan,
        "resample_across": operation(doubling, (1, 64, 32, 32), layout="NHWC"),
        "resample_along": operation(doubling, (1, 64, 32, 32)),
        "resize_across": open_resize("NHWC"),
        "resize_along": open_resize("NCHW"),
        "runs": layer(lg.SiLU(), (1, 32, 28, 28)).plan,
        "scaled": layer(lg.Conv2d(64, 128, 1), (1, 64, 28, 28), layout="NHWC", precision="16bit").plan,
        "scaled_attention": operation(ops.Attention(0.25), *[(4, 200, 16)] * 3, precision="16bit"),
        "scaled_matmul": operation(ops.MatMul(), (4, 48, 32), (4, 32, 48), precision="16bit"),
        "scatter": backward(layer(lg.MaxPool2d(7, stride=3, return_indices=True), (1, 8, 28, 28))),
        "separable": layer(lg.MaxPool2d(13, stride=1, padding=6), (1, 512, 19, 19), layout="NHWC").plan,
        "short_pixels": operation(ops.Elementwise(ops.X - ops.Y, image), image, (1, 3, 1, 1), layout="NHWC"),
        "spread": backward(layer(lg.AvgPool2d(3, stride=2, padding=1), (1, 32, 56, 56), layout="NHWC")),
        "spread_rows": operation(Spread((1, 8, 40, 40), wide, ((1.0,) * 11,) * 2), (1, 8, 30, 30)),
        "tapwise": layer(lg.Conv2d(64, 32, 3, padding=12, dilation=12), (1, 64, 16, 16), layout="NHWC").plan,
        "weave": operation(to_channels_last, image),
    }


def step_source(algorithm: str, plan: Plan) -> str | None:
    """The C of the algorithm's best schedule, whether or not that won its step."""
    for step in plan.steps:
        for schedule in plan.rivals(step):
            if schedule.algorithm == algorithm:
                alone = replace(plan, stages=(Stage((replace(step, schedule=schedule),)),))
                with SizeTable(AXES).in_use():
                    return render_sections([alone])[schedule].text
    return None


def gallery() -> dict[str, str]:
    """The text of each file, by its path in the folder."""
    programs = whole_programs()
    files = {f"{name}.c": program.source for name, program in programs.items()}
    shown = {step.schedule.algorithm for program in programs.values() for step in program.plan.steps}
    for algorithm, plan in single_steps().items():
        if source := step_source(algorithm, plan):
            files[f"steps/{algorithm}.c"] = source
            shown.add(algorithm)
    if missing := sorted({schedule.algorithm for schedule in algorithms()} - shown):
        sys.exit(f"Nothing in the gallery shows {', '.join(missing)}: add a case to `single_steps` in {__file__}")
    if not any(stage.bands for stage in programs["network_avx2"].plan.stages):
        sys.exit(f"The gallery's network no longer has a chain: change it in {__file__}")
    return files


def stale(folder: Path, files: dict[str, str]) -> dict[str, str]:
    """What is wrong with each file that is changed, missing or extra."""
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    faults = {name: "extra" for name in found if name not in (*files, *WRITTEN_BY_HAND)}
    for name, text in files.items():
        if found.get(name) != text.encode():
            faults[name] = "changed" if name in found else "missing"
    return dict(sorted(faults.items()))


def refresh(folder: Path, files: dict[str, str]) -> None:
    """Of the extra files, only C is removed: anything else was not written here."""
    for name in stale(folder, files):
        path = folder / name
        if name in files:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(files[name].encode())
        elif path.suffix == ".c":
            path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only compare")
    options = parser.parse_args()
    files = gallery()
    if not options.check:
        refresh(FOLDER, files)
    if faults := stale(FOLDER, files):
        lines = [f"  {name}: {fault}" for name, fault in faults.items()]
        sys.exit("\n".join(["The gallery is stale:", *lines, "`python generated/render.py` renders it again."]))
    print(f"The gallery's {len(files)} files are up to date.")


if __name__ == "__main__":
    main()
