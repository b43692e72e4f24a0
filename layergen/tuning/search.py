"""Finds faster schedules than the estimates do, by timing them inside the program.

A trial is one build in which many steps each try another schedule. Its time is counted by layer, since another
schedule may bring the planner to move a layer's copies or chains too. Winners are kept only if together they beat the
default in the ordinary build, and agree with NumPy.
"""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from time import monotonic

import numpy as np

from layergen.checking.check import check
from layergen.common import progress
from layergen.driver.program import Program
from layergen.driver.request import Request
from layergen.errors import CheckError
from layergen.jit.build import Jit, compile_source
from layergen.jit.timing import Profiler, call_times
from layergen.kernels import Schedule
from layergen.planning.choice import Choices, choice_of, cost, problem_key
from layergen.planning.plan import Plan
from layergen.planning.steps import Step
from layergen.runtime.threads import available_threads
from layergen.targets import host
from layergen.toolchain import cache

WORST_ESTIMATE = 2.0  # times the default's; schedules past it are not worth a build
COLD_SHARE = 0.002  # of the program's time; layers under it are left alone
LAYER_GAIN, PROGRAM_GAIN = 0.02, 0.01  # less than this is noise
TRIAL_SECONDS = 0.05
DUELS, DUELS_TO_WIN, DUEL_SECONDS = 7, 6, 0.01
MOST_BUILDS_AT_ONCE = 8


def best_choices(request: Request, jit: Jit, seconds: float) -> Choices:
    deadline = monotonic() + seconds
    program = jit.program(request)
    steps = [(problem_key(step.schedule.problem), choice_of(step.schedule)) for step in program.plan.steps]
    machine = host.cpu_name(), host.features(), jit.compiler.identity
    key = cache.key_of("tuning", *machine, request.options, request.at().shapes, steps)
    earlier = cache.recall(key) or {"seconds": 0, "choices": {}}
    if earlier["seconds"] >= seconds:
        return earlier["choices"]
    with progress.working(f"Tuning for up to {seconds:g} s"):
        choices = _search(program, request.random_inputs(), deadline)
    if choices == earlier["choices"] or not _wins(request, jit, choices, earlier["choices"]):
        choices = earlier["choices"]
    cache.remember(key, {"seconds": seconds, "choices": choices})
    return choices


@dataclass
class _Contest:
    """Layers that share their schedules, what they have yet to try, and the best that they have done."""

    labels: set[str]
    untried: Iterator[Choices]
    seconds: float  # with `best`; until the first timing, estimated cycles
    best: Choices = field(default_factory=dict)
    default_seconds: float = 0
    seen: set[tuple[Schedule, ...]] = field(default_factory=set)

    def is_new(self, plan: Plan) -> bool:
        """Whether the plan does these layers in a way that has not been tried. The planner may undo a choice."""
        schedules = tuple(step.schedule for step in plan.steps if step.label in self.labels)
        fresh = schedules not in self.seen
        self.seen.add(schedules)
        return fresh

    def record(self, choices: Choices, seconds: float) -> None:
        self.default_seconds = self.default_seconds or seconds
        if not choices or seconds < min(self.seconds, (1 - LAYER_GAIN) * self.default_seconds):
            self.best, self.seconds = choices, seconds


_Attempts = list[tuple[_Contest, Choices]]


def _search(program: Program, inputs: list[np.ndarray], deadline: float) -> Choices:
    """Builds run side by side, and timings alone. A wave starts only if there is time to build the winner too."""
    contests = _contests(program.plan)
    trials = _trials(program, contests, deadline)
    build = partial(compile_source, compiler=program.backend.compiler(), backend=program.backend)
    width = min(available_threads(), MOST_BUILDS_AT_ONCE)
    start, reserve = monotonic(), 0.0
    with ThreadPoolExecutor(width) as pool:
        while monotonic() + reserve < deadline and (wave := list(islice(trials, width))):
            libraries = list(pool.map(build, [trial.source for trial, _ in wave]))
            for (trial, attempts), library in zip(wave, libraries):
                times = np.quantile(Profiler(trial, library).step_times(inputs, TRIAL_SECONDS), 0.25, axis=0)
                by_label: dict[str, float] = defaultdict(float)
                for step, seconds in zip(trial.plan.steps, times):
                    by_label[step.label] += seconds
                for contest, choices in attempts:
                    contest.record(choices, sum(by_label[label] for label in contest.labels))
            start, reserve = monotonic(), 2 * (monotonic() - start)
    return _merged([(contest, contest.best) for contest in contests])


def _trials(program: Program, contests: list[_Contest], deadline: float) -> Iterator[tuple[Program, _Attempts]]:
    """First the default. Then every contest that takes enough time to matter enters its next candidate."""
    attempts: _Attempts = [(contest, {}) for contest in contests]
    while attempts and monotonic() < deadline:
        trial = replace(program, choices=_merged(attempts), profile=True)
        if fresh := [(contest, choices) for contest, choices in attempts if contest.is_new(trial.plan)]:
            yield trial, fresh
        total = sum(contest.seconds for contest in contests)
        hot = [contest for contest in contests if contest.seconds >= COLD_SHARE * total]
        attempts = [(contest, {**contest.best, **more}) for contest in hot for more in islice(contest.untried, 1)]


def _merged(attempts: _Attempts) -> Choices:
    return {key: choice for _, choices in attempts for key, choice in choices.items()}


def _contests(plan: Plan) -> list[_Contest]:
    groups: list[list[Step]] = []
    for step in plan.steps:
        related = [g for g in groups if any(s.label == step.label or s.schedule == step.schedule for s in g)]
        groups = [group for group in groups if group not in related]
        groups.append([*(other for group in related for other in group), step])
    return [
        _Contest({step.label for step in group}, _candidates(plan, group), sum(cost(step.schedule) for step in group))
        for group in groups
    ]


def _candidates(plan: Plan, steps: list[Step]) -> Iterator[Choices]:
    """Each step gets turns in proportion to its cost, the hottest first."""
    queue = [
        (cost(step.schedule) / turn, schedule)
        for step in {step.schedule: step for step in steps}.values()
        for turn, schedule in enumerate(_worth_trying(plan, step), 1)
    ]
    for _, schedule in sorted(queue, key=lambda pair: -pair[0]):
        yield {problem_key(schedule.problem): choice_of(schedule)}


def _worth_trying(plan: Plan, step: Step) -> list[Schedule]:
    """By estimate, but first those that bring something new, as the next cheapest is often much like the default."""
    known = {repr(item) for item in choice_of(step.schedule).items()}
    novel: list[Schedule] = []
    others: list[Schedule] = []
    for schedule in plan.rivals(step):
        allowed = plan.chooser.off_family(schedule) <= plan.chooser.off_family(step.schedule)
        if allowed and schedule != step.schedule and cost(schedule) <= WORST_ESTIMATE * cost(step.schedule):
            features = {repr(item) for item in choice_of(schedule).items()}
            (others if features <= known else novel).append(schedule)
            known |= features
    return novel + others


def _wins(request: Request, jit: Jit, challenger: Choices, holder: Choices) -> bool:
    """They take turns, so that a change in the machine's load falls on both."""
    inputs = request.random_inputs()
    runners = [replace(jit, choices=choices).runner(request) for choices in (challenger, holder)]
    results = runners[0](*inputs)
    calls = [partial(runner, *inputs, out=results) for runner in runners]
    duels = [[np.median(call_times(call, DUEL_SECONDS)) for call in calls] for _ in range(DUELS)]
    if sum(new < (1 - PROGRAM_GAIN) * old for new, old in duels) < DUELS_TO_WIN:
        return False
    try:
        check(request.at(), runners[0], jit, inputs, made_up=True)
    except CheckError:
        return False
    return True
