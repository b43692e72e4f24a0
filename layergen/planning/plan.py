"""The plan: everything about a program that is settled before any C is written."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from layergen.common.options import Options
from layergen.common.shapes import from_nchw
from layergen.common.sizes import greater, is_open, named, typical
from layergen.graph import Graph, Tensor
from layergen.kernels import Schedule
from layergen.kernels.base import LINE_BYTES, round_up
from layergen.kernels.convolution.common import likely_packed_bytes
from layergen.kernels.view import View
from layergen.ops import Conv
from layergen.planning.chains import form_stages
from layergen.planning.choice import Choices, Chooser
from layergen.planning.lowering import lower
from layergen.planning.memory import Allocation, arena_bytes, open_layout, peak_bytes, plan_arena
from layergen.planning.stages import Stage
from layergen.planning.steps import Buffer, MemRef, Step
from layergen.targets import Target

FLOPS_PER_THREAD = 400_000  # less than this is done sooner than a thread is woken
FLOPS_PER_BARRIER = 200_000  # or than it has waited for the others after a step


@dataclass(frozen=True, eq=False)
class Plan:
    """Stages run in order, with a barrier between them. Figures are for the typical size, unless called open."""

    stages: tuple[Stage, ...]
    chooser: Chooser

    @property
    def target(self) -> Target:
        return self.chooser.target

    @property
    def threads(self) -> int:
        return self.chooser.threads

    @cached_property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.steps]

    @cached_property
    def numbers(self) -> dict[Step, int]:
        return {step: number for number, step in enumerate(self.steps)}

    @cached_property
    def flops(self) -> int:
        return sum(step.flops for step in self.steps)

    def rivals(self, step: Step) -> list[Schedule]:
        """Every schedule that could do the step, best first."""
        return self.chooser.ranked(step.schedule.problem)

    @cached_property
    def arena(self) -> list[Allocation]:
        touched = [[p.buffer for step in stage.steps for p in (*step.inputs, *step.outputs)] for stage in self.stages]
        return plan_arena(touched, self.threads)

    @cached_property
    def packed(self) -> dict[Step | Buffer, int]:
        """The bytes that each step's packed weights and each plain constant take, in the order that they are read."""
        sizes: dict[Step | Buffer, int] = {}
        for step in self.steps:
            if step.schedule.packed_bytes:
                sizes[step] = step.schedule.packed_bytes
            sizes.update((p.buffer, p.buffer.bytes) for p in step.operands if p.buffer.space == "packed")
        return {item: round_up(size, LINE_BYTES) for item, size in sizes.items()}

    @cached_property
    def offsets(self) -> dict[Step | Buffer, int]:
        """Where each buffer and each step's packed weights start in their space, in bytes."""
        offsets: dict[Step | Buffer, int] = dict(self._layout[0].items())
        start = 0
        for item, size in self.packed.items():
            offsets[item] = start
            start += size
        for stage in self.stages:
            offsets.update(stage.band_offsets.items())
        return offsets

    @cached_property
    def _layout(self) -> tuple[dict[Buffer, int], int]:
        if is_open(*(each.buffer.bytes for each in self.arena)):
            return open_layout(self.arena)
        return {each.buffer: each.offset for each in self.arena}, arena_bytes(self.arena)

    @property
    def open_arena_bytes(self) -> int:
        return self._layout[1]

    @property
    def arena_bytes(self) -> int:
        return typical(self.open_arena_bytes)

    @cached_property
    def peak_live_bytes(self) -> int:
        return peak_bytes(self.arena)

    @cached_property
    def open_scratch_bytes(self) -> int:
        """For each thread."""
        most = 0
        for size in dict.fromkeys(stage.scratch_bytes for stage in self.stages):
            most = named("most scratch so far", greater(most, size))
        return most

    @property
    def scratch_bytes(self) -> int:
        return typical(self.open_scratch_bytes)

    @cached_property
    def packed_bytes(self) -> int:
        return sum(self.packed.values())


def outer_view(tensor: Tensor, layout: str) -> View:
    """How the caller stores an input or output."""
    return View.dense(tensor.shape, from_nchw(len(tensor.shape), layout), tensor.dtype)


def make_plan(
    graph: Graph, target: Target, threads: int, options: Options, choices: Choices, algorithms: list[type[Schedule]]
) -> Plan:
    """Plans an optimised graph. Its inputs and outputs are the C arguments input0, ... and output0, ..."""
    useful = graph.work // (FLOPS_PER_THREAD + FLOPS_PER_BARRIER * len(graph.nodes))
    threads = max(1, min(threads, typical(useful)))
    weights = sum(
        likely_packed_bytes(node.op, node.inputs[1].size, options.precision)
        for node in graph.nodes
        if isinstance(node.op, Conv)
    )
    one_image = all(tensor.shape[:1] in ((), (1,)) for tensor in graph.inputs.values())
    chooser = Chooser(target, threads, weights, options, algorithms, choices, one_image, useful)
    inputs, outputs = (
        [
            MemRef.fresh(outer_view(tensor, options.layout), f"{role}{index}")
            for index, tensor in enumerate(ports.values())
        ]
        for role, ports in (("input", graph.inputs), ("output", graph.outputs))
    )
    return Plan(tuple(form_stages(lower(graph, inputs, outputs, chooser), chooser)), chooser)
