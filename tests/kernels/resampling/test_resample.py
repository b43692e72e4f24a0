import numpy as np
from harness import check_schedules, every_schedule, every_target
from strided import last, planar, with_specials

from layergen import ops
from layergen.kernels.resampling.tables import Table, tap_arrays
from layergen.kernels.view import View
from layergen.ops import Taps, resizing


def nearest(axis, size, scale=2):
    return resizing.nearest(axis, size, np.arange(size * scale) // scale)


def linear(axis, size, outputs):
    return resizing.linear(axis, size, (np.arange(outputs) + 0.5) * size / outputs - 0.5)


def schedules_for(tables, view, target, accumulate=False):
    op = ops.Resample(tuple(tables), accumulate)
    return every_schedule(op, [view], [View.dense(op.infer(view.shape), view.order)], target)


@every_target
def test_gathers_and_exact_weights(target):
    spread = Taps.of(3, np.repeat([[-1, -1], [0, -1], [1, 2], [20, 3]], 5, axis=0), [0.5, 2])
    cases = [
        ([nearest(2, 3), nearest(3, 37)], planar(2, 2, 3, 37)),
        ([nearest(2, 3, 3), nearest(3, 4)], last(2, 21, 3, 4)),
        ([linear(2, 5, 10), linear(3, 35, 70)], planar(1, 2, 5, 35)),
        ([linear(2, 5, 10), linear(3, 21, 42)], last(1, 3, 5, 21)),
        ([linear(3, 74, 37), linear(2, 2, 1)], planar(1, 2, 2, 74)),
        ([Taps.of(0, [99, 0, 50, 7, 7])], planar(100)),
        ([resizing.border(1, 5, 3, 4, "reflect").table()], planar(2, 5, 19)),
        ([spread], planar(1, 2, 3, 21), True),
        ([linear(2, 3, 6), spread], planar(1, 2, 3, 21), True),
    ]
    schedules = [schedule for tables, view, *rest in cases for schedule in schedules_for(tables, view, target, *rest)]
    assert {schedule.algorithm for schedule in schedules} == {"resample_across", "resample_along"}
    check_schedules(schedules, with_specials)


@every_target
def test_uneven_scales(target):
    averages = [resizing.adaptive_average(2, 17, 3), resizing.adaptive_average(3, 40, 7)]
    cubics = [resizing.filtered(axis, 17, np.linspace(0, 16, 23), -0.75, exclude_outside=False) for axis in (2, 3)]
    schedules = schedules_for(averages, planar(1, 2, 17, 40), target)
    schedules += schedules_for(cubics, last(1, 2, 17, 17), target)
    check_schedules(schedules, rtol=0, atol=1e-5)


def test_what_repeats_is_listed_once():
    assert Table.of(*tap_arrays(nearest(0, 1000))).inputs == [[0], [0]]
    assert len(Table.of(*tap_arrays(linear(0, 1000, 2000))).inputs) == 4
