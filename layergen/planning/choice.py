"""Picks the schedule for a problem, by estimated cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from layergen.common.options import Options
from layergen.common.sizes import typical
from layergen.kernels import Problem, Schedule
from layergen.kernels.base import ceil_div
from layergen.kernels.costs import traffic_cycles
from layergen.kernels.view import View
from layergen.ops import Conv, Elementwise, Expr, Op
from layergen.targets import Target

Choices = Mapping[str, Mapping[str, Any]]  # from `problem_key` to `choice_of`; plain JSON


def problem_key(problem: Problem) -> str:
    return sha256(repr(problem).encode()).hexdigest()[:16]


def choice_of(schedule: Schedule) -> dict[str, Any]:
    return {"algorithm": schedule.algorithm, **schedule.settings}


def busiest_share(units: int, threads: int) -> float:
    """The part of the work that falls to the thread with the most. An open margin may have none."""
    return ceil_div(typical(units), threads) / max(1, typical(units))


def cost(schedule: Schedule) -> float:
    """Cycles until the last thread is done, trips beyond L2 included."""
    cycles, schedule = schedule.cycles, schedule.typical
    problem = schedule.problem
    further = [view for index, view in enumerate(problem.inputs) if index and index not in schedule.packed_inputs]
    moved = sum(problem.outer_bytes) + sum(view.bytes for view in (*further, *problem.outputs[1:]))
    traffic = traffic_cycles(moved, problem.target) * problem.threads**0.5  # threads share the way there
    overlapped = cycles + traffic - schedule.hides_traffic * min(cycles, traffic)
    if schedule.shares_channels:  # its neighbours share rows, so most of each tensor changes cores
        overlapped += moved * (1 - 1 / problem.threads) / problem.target.cpu.exchange_rate
    return overlapped * busiest_share(schedule.units, problem.threads)


@dataclass
class Chooser:
    """Ranks schedules under the conditions of one program. `choices`, found by timing, overrule the estimates."""

    target: Target
    threads: int
    all_weight_bytes: int
    options: Options
    algorithms: list[type[Schedule]]
    choices: Choices = field(default_factory=dict)
    one_image: bool = False
    useful_threads: int = 1  # however many there are; it may be an open size
    _ranked: dict[Problem, list[Schedule]] = field(default_factory=dict)

    def problem(self, op: Op, inputs: tuple[View, ...], outputs: tuple[View, ...]) -> Problem:
        conditions = self.target, self.threads, self.all_weight_bytes, self.one_image, self.options.precision
        return Problem(op, inputs, outputs, *conditions)

    def ranked(self, problem: Problem) -> list[Schedule]:
        """Every candidate, best first."""
        if problem not in self._ranked:
            fitting = (algorithm for algorithm in self.algorithms if algorithm.takes(problem))
            schedules = [schedule for algorithm in fitting for schedule in algorithm.candidates(problem)]
            if problem.band_rows:
                schedules = [schedule for schedule in schedules if schedule.rows]
            chosen = self.choices.get(problem_key(problem)) if self.choices else None
            schedules.sort(key=lambda k: (self.off_family(k), chosen is not None and choice_of(k) != chosen, cost(k)))
            self._ranked[problem] = schedules
        return self._ranked[problem]

    def best(self, problem: Problem) -> Schedule | None:
        return next(iter(self.ranked(problem)), None)

    def price(self, schedule: Schedule) -> float:
        """Its cost. One chosen by timing counts as the cheapest of its rivals, so that it is not planned away."""
        if self.choices and self.choices.get(problem_key(schedule.problem)) == choice_of(schedule):
            return min(map(cost, self.ranked(schedule.problem)))
        return cost(schedule)

    def mapper(self, expr: Expr, sources: tuple[View, ...], destination: View) -> Schedule:
        """The schedule for an element-wise formula, a copy or a fill. There is one for any layout."""
        return self.ranked(self.problem(Elementwise(expr, destination.shape), sources, (destination,)))[0]

    def off_family(self, schedule: Schedule) -> bool:
        """Whether `algorithm=` asked for another kind of convolution."""
        return isinstance(schedule.op, Conv) and self.options.algorithm not in (None, schedule.family)
