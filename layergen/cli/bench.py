"""`layergen bench`"""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from layergen.cli import sources
from layergen.cli.terminal import print_json
from layergen.common import text
from layergen.driver.request import Request
from layergen.inspection.machine import TYPICAL_WORKING_SETS
from layergen.inspection.roofline import Benchmark, Speed, benchmark
from layergen.kernel import Kernel
from layergen.planning import display
from layergen.planning.choice import choice_of, cost
from layergen.targets import host


def run(options: Namespace) -> None:
    records = []
    for position, (name, request) in enumerate(sources.requests(options).items()):
        result = benchmark(Kernel(request, options.target, options.threads), options.seconds)
        shapes = {"shapes": request.declared_shapes} | ({"typical": request.at().shapes} if request.is_open else {})
        records.append({"name": name, **shapes, "layout": request.options.layout} | _record(result))
        if not options.json:
            print(end="\n" if position else "")
            print(*_lines(name, request, result), sep="\n")
    if options.json:
        print_json(records if sources.is_layer_file(options.source) else records[0])


def _lines(name: str, request: Request, result: Benchmark) -> list[str]:
    plan, limits = result.plan, result.limits
    rows = [("step", "", "layer", "operation", "output", "time", "part", "GFLOP/s", "GB/s", "of limit", "", "schedule")]
    for number, (step, mark, speed) in enumerate(zip(plan.steps, display.chain_marks(plan), result.steps)):
        identity = str(number), mark, display.label(step), step.schedule.title, display.result(step)
        rows.append((*identity, *_figures(speed, f"{result.time_share(speed):.1%}"), step.schedule.typical.describe()))
    rows.append(
        ("", "", "whole call", "", "", *_figures(result.total, ""), f"best {text.duration(result.best_seconds)}")
    )
    reads = (f"{limits.read_rate(size) / 1e9:.0f} GB/s from {text.byte_size(size)}" for size in TYPICAL_WORKING_SETS)
    notes = display.chain_notes(plan)
    if request.is_open:
        notes.append(f"Timed at the typical size, {' and '.join(map(text.shape_text, request.at().shapes.values()))}.")
    if any(speed.share_of_limit > 1 and speed.bound == "compute" for speed in result.steps):
        notes.append("FLOPs are counted by each layer's definition, so an algorithm that needs fewer can pass 100%.")
    return [
        f"{text.printable(name)}: {display.heading(plan)}",
        "",
        *text.table(rows, "><<<<>>>>><<"),
        "",
        *notes,
        f"{host.cpu_name()}: peak {limits.describe_peaks()}; reads {', '.join(reads)}.",
    ]


def _figures(speed: Speed, part: str) -> tuple[str, str, str, str, str, str]:
    rates = f"{speed.gflops:.1f}", f"{speed.gigabytes_per_second:.1f}"
    return text.duration(speed.seconds), part, *rates, f"{speed.share_of_limit:.0%}", speed.bound


def _record(result: Benchmark) -> dict[str, Any]:
    plan = result.plan
    stages = [(number, stage) for number, stage in enumerate(plan.stages) for _ in stage.steps]
    steps = [
        {
            "layer": step.label,
            "operation": step.schedule.title,
            "output_shape": step.outputs[0].view.typical.shape,
            "stage": stage_number,
            "band_rows": stage.turn_rows or None,
            "precision": step.schedule.precision,
            "description": step.schedule.typical.describe(),
            "schedule": choice_of(step.schedule),
            "estimated_cycles": round(cost(step.schedule)),
            "estimated_kernel_cycles": round(step.schedule.cycles),
            **_speed_record(speed),
        }
        for step, speed, (stage_number, stage) in zip(plan.steps, result.steps, stages)
    ]
    return {
        "cpu": host.cpu_name(),
        "target": plan.target.name,
        "target_cpu": plan.target.cpu.name,
        "threads": plan.threads,
        "precision": plan.chooser.options.precision,
        **_speed_record(result.total),
        "best_seconds": result.best_seconds,
        "arena_bytes": plan.arena_bytes,
        "peak_live_bytes": plan.peak_live_bytes,
        "packed_bytes": plan.packed_bytes,
        "scratch_bytes": plan.scratch_bytes,
        "limits": asdict(result.limits),
        "steps": steps,
    }


def _speed_record(speed: Speed) -> dict[str, Any]:
    names = "seconds", "flops", "bytes_moved", "gflops", "gigabytes_per_second", "bound", "share_of_limit"
    return {name: getattr(speed, name) for name in names}
