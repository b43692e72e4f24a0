"""A kernel's measured speed, step by step, against the most that the CPU could do."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from layergen.common import progress
from layergen.driver.program import Program
from layergen.inspection.machine import Limits, limits
from layergen.jit.build import compile_source
from layergen.jit.timing import Profiler, call_times
from layergen.kernel import Kernel
from layergen.planning.plan import Plan
from layergen.planning.steps import Step
from layergen.toolchain.compiler import find_compiler


@dataclass(frozen=True)
class Speed:
    """Some work, the time that it took, and the least that its arithmetic and its traffic would each take."""

    seconds: float
    flops: int
    bytes_moved: int
    arithmetic_seconds: float
    traffic_seconds: float

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes_moved / self.seconds / 1e9

    @property
    def bound(self) -> str:
        return "compute" if self.arithmetic_seconds >= self.traffic_seconds else "memory"

    @property
    def least_seconds(self) -> float:
        return max(self.arithmetic_seconds, self.traffic_seconds)

    @property
    def share_of_limit(self) -> float:
        """Above 1 where an algorithm needs fewer operations than the definition has."""
        return self.least_seconds / self.seconds


@dataclass(frozen=True)
class Benchmark:
    """`total` is timed on the ordinary build, called from Python; `steps` on a build with clocks in it."""

    program: Program
    limits: Limits
    total: Speed
    best_seconds: float
    steps: list[Speed]

    @property
    def plan(self) -> Plan:
        return self.program.plan

    def time_share(self, speed: Speed) -> float:
        return speed.seconds / self._step_seconds

    @cached_property
    def _step_seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


def benchmark(kernel: Kernel, seconds: float) -> Benchmark:
    """Spends about `seconds` timing the whole, and as long again on the steps."""
    precisions = {kernel.precision, *(step.schedule.precision for step in kernel.plan.steps)}
    cpu_limits = limits(kernel.target, kernel.plan.threads, frozenset(precisions))
    inputs = kernel.request.random_inputs()
    with progress.working("Timing"):
        clocked = replace(kernel.program, profile=True)
        profiler = Profiler(clocked, compile_source(clocked.source, find_compiler()))
        step_seconds = np.median(profiler.step_times(inputs, seconds), axis=0).tolist()
        run = kernel.unchecked()
        results = run(*inputs)
        times = call_times(lambda: run(*inputs, out=results), seconds)
    plan = clocked.plan
    steps = [_speed(step, each, plan, cpu_limits) for step, each in zip(plan.steps, step_seconds)]
    total = Speed(
        median(times),
        plan.flops,
        sum(step.bytes_moved for step in steps),
        arithmetic_seconds=sum(step.arithmetic_seconds for step in steps),
        traffic_seconds=sum(step.traffic_seconds for step in steps),
    )
    return Benchmark(clocked, cpu_limits, total, min(times), steps)


def _speed(step: Step, seconds: float, plan: Plan, cpu_limits: Limits) -> Speed:
    """Weights were last read a whole run ago, but tensors may still be where the step before left them."""
    weights = step.schedule.packed_bytes
    banded = sum(ref.view.typical.bytes for ref in (*step.operands, *step.outputs) if ref.buffer.space == "scratch")
    tensors = step.bytes_moved - weights - banded
    traffic = (
        weights / cpu_limits.read_rate(plan.packed_bytes + max(plan.arena_bytes, tensors))
        + tensors / cpu_limits.read_rate(tensors)
        + banded / cpu_limits.read_rate(plan.scratch_bytes * plan.threads)
    )
    arithmetic, clock_tick = step.flops / cpu_limits.peak(step.schedule.precision), 1e-9
    return Speed(max(seconds, clock_tick), step.flops, step.bytes_moved, arithmetic, traffic)
