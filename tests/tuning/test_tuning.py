"""The clocks are replaced by made-up times, so that the outcome is the same on every machine."""

import numpy as np
import pytest

import layergen as lg
from layergen.driver.request import Request
from layergen.jit.timing import Profiler
from layergen.planning import reasons
from layergen.targets import host
from layergen.toolchain import cache
from layergen.tuning import search

CONV, SHAPE = lg.Conv2d(8, 8, 1), (1, 5, 7, 8)
SETTINGS = {"layout": "NHWC", "threads": 1, "target": "portable"}


@pytest.fixture
def runner_up(monkeypatch):
    """The one other schedule that is tried for CONV. It is the faster in the trials. Nothing is remembered yet."""
    plan = lg.generate(CONV, SHAPE, **SETTINGS).plan
    rival = plan.rivals(plan.steps[0])[1]
    made = Profiler.__init__

    def remember_plan(self, program, library):
        made(self, program, library)
        self.seconds = [1.0 if step.schedule == rival else 2.0 for step in program.plan.steps]

    monkeypatch.setattr(Profiler, "__init__", remember_plan)
    monkeypatch.setattr(Profiler, "step_times", lambda self, *_: np.array([self.seconds]))
    monkeypatch.setattr(search, "_worth_trying", lambda *_: [rival])
    memory = {}
    monkeypatch.setattr(cache, "recall", memory.get)
    monkeypatch.setattr(cache, "remember", memory.__setitem__)
    return rival


def duels(monkeypatch, challenger, holder):
    times = iter([challenger, holder] * search.DUELS)
    monkeypatch.setattr(search, "call_times", lambda *_: [next(times)])


def schedule(tune):
    return lg.compile(CONV, SHAPE, tune=tune, **SETTINGS).plan.steps[0].schedule


def test_a_winner_is_built_remembered_and_ignored_without_a_budget(runner_up, monkeypatch, tmp_path):
    default = lg.compile(CONV, SHAPE, **SETTINGS)
    duels(monkeypatch, 1, 2)
    tuned = lg.compile(CONV, SHAPE, tune=600, **SETTINGS)
    assert tuned.plan.steps[0].schedule == runner_up
    assert tuned.library is not default.library
    assert "when timed" in reasons.why_won(tuned.plan, tuned.plan.steps[0])

    monkeypatch.delattr(search, "_search")
    assert schedule(600) == schedule(1) == runner_up != schedule(0)
    lg.export(CONV, tmp_path, SHAPE, name="conv", layout="NHWC", threads=1, targets=["portable"], tune=1)
    assert runner_up.describe() in " ".join((tmp_path / "conv_portable.c").read_text().split())


@pytest.fixture
def intel(monkeypatch):
    cpuinfo = (
        "vendor_id : GenuineIntel\ncpu family : 6\nflags : avx2 fma avx512f avx512dq avx512bw avx512vl avx512_fp16"
    )
    monkeypatch.setattr(host, "_cpuinfo", lambda: cpuinfo)


@pytest.mark.parametrize("target", ["portable", "portable@zen2"])
def test_on_intel_the_duel_is_between_two_programs_for_the_same_cpu(intel, request, monkeypatch, target):
    monkeypatch.setitem(SETTINGS, "target", target)
    runner_up, libraries = request.getfixturevalue("runner_up"), []

    def call_times(call, seconds):
        libraries.append(call.func.library)
        return [1 if call.func.library is libraries[0] else 2]

    monkeypatch.setattr(search, "call_times", call_times)
    kernel = lg.compile(CONV, SHAPE, tune=600, **SETTINGS)
    assert kernel.target.cpu.name == (target.partition("@")[2] or "sapphirerapids")
    assert kernel.plan.steps[0].schedule == runner_up
    assert kernel.library is libraries[0] is not libraries[1]


def test_a_winner_must_also_win_in_the_ordinary_build(runner_up, monkeypatch):
    duels(monkeypatch, 1, 1.001)
    assert schedule(600) == schedule(0)


def test_a_winner_must_agree_with_numpy(runner_up, monkeypatch):
    def differ(*_, **__):
        raise lg.CheckError("differs")

    duels(monkeypatch, 1, 2)
    monkeypatch.setattr(search, "check", differ)
    assert schedule(600) == schedule(0)


def test_nothing_is_tried_after_the_budget_until_a_larger_one_is_given(runner_up, monkeypatch):
    duels(monkeypatch, 1, 2)
    assert schedule(1e-9) == schedule(0)
    assert schedule(600) == runner_up


def test_one_build_tries_a_schedule_for_every_hot_layer():
    shapes = [(32, 32, 3, 3), (48, 32, 3, 3), (48, 48, 1, 1)]
    model = lg.Sequential([(lg.Conv2d(i, o, k), np.ones((o, i, k, k))) for o, i, k, _ in shapes])
    program = Request.of(model, (1, 20, 20, 32), layout="NHWC").program([host.resolve_target("avx512@zen5")], 1)
    trials = search._trials(program, search._contests(program.plan), float("inf"))
    (default, _), (trial, _) = next(trials), next(trials)
    assert [step.schedule for step in default.plan.steps] == [step.schedule for step in program.plan.steps]
    assert [old.schedule != new.schedule for old, new in zip(default.plan.steps, trial.plan.steps)] == [True] * 3


def test_tuning_with_real_clocks_gives_a_right_kernel():
    kernel = lg.compile(lg.Conv2d(8, 16, 1), SHAPE, tune=1, **SETTINGS)
    assert kernel.check()["y"] < 5e-5
