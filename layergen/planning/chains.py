"""Joins steps into chains where that saves sending a large tensor through the outer caches."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import gcd

from layergen.common.sizes import is_open, typical
from layergen.kernels import Schedule
from layergen.kernels.base import ceil_div, odd_lines, round_up
from layergen.kernels.costs import L2_ONSET, missing
from layergen.kernels.view import View
from layergen.ops import Axis
from layergen.planning.choice import Chooser, busiest_share
from layergen.planning.stages import Stage
from layergen.planning.steps import Buffer, MemRef, Step

TURN_CYCLES = 60  # to slide a band and call a step
UNHIDDEN_SPILL = 0.5  # of the trips that bands make beyond L2
LONGEST_CHAIN = 5
TURN_SHARES = (1 / 10, 1 / 3)  # of L2, for the rows that one turn of a chain reads and writes
SMALLEST_BANDED = 1 / 4  # of L2; a smaller tensor stays in cache anyway


def form_stages(steps: list[Step], chooser: Chooser) -> list[Stage]:
    """The cheapest way to cut the steps into stages, by dynamic programming."""
    uses = Counter(ref.buffer for step in steps for ref in (*step.inputs, *step.outputs))
    best: list[tuple[float, Stage | None]] = [(0, None)]  # for the first so many steps: their cost and last stage
    start = 0
    for end, step in enumerate(steps):
        if end == 0 or not _chainable(steps[end - 1], step, uses, chooser):
            start = end
        options = [(best[end][0] + chooser.price(step.schedule), Stage((step,)))]
        for first in range(max(start, end + 1 - LONGEST_CHAIN), end):
            options += [(best[first][0] + cycles, stage) for cycles, stage in _chains(steps[first : end + 1], chooser)]
        best.append(min(options, key=lambda option: option[0]))
    stages, end = [], len(steps)
    while stage := best[end][1]:
        stages.append(stage)
        end -= len(stage.steps)
    return stages[::-1]


def _chainable(writer: Step, reader: Step, uses: Counter[Buffer], chooser: Chooser) -> bool:
    band = writer.outputs[0]
    return (
        len(writer.outputs) == len(reader.outputs) == 1
        and reader.inputs[:1] == (band,)
        and band.buffer.space == "arena"
        and uses[band.buffer] == 2
        and all(len(ref.view.shape) == 4 for ref in (*writer.inputs[:1], band, reader.outputs[0]))
        and not is_open(band.view.shape[1])
        and (band.view.channels_last or band.view.planar)
        and typical(band.view.bytes) > SMALLEST_BANDED * chooser.target.cpu.l2
    )


def _reach(step: Step) -> Axis:
    window = getattr(step.schedule.op, "window", None)
    return window.y if window else Axis()


def _row_bytes(view: View) -> int:
    return typical(view.shape[1] * view.shape[3]) * view.dtype.size


def _unit_rows(steps: Sequence[Step]) -> Iterator[tuple[int, int]]:
    """For each step: the rows that it likes to compute at once, and how many it computes for one of the last step's."""
    rate = 1
    for step in reversed(steps):
        yield step.schedule.typical.preferred_rows, rate
        rate *= _reach(step).stride


def _chains(steps: Sequence[Step], chooser: Chooser) -> Iterator[tuple[float, Stage]]:
    bytes_per_row, rate = _row_bytes(steps[-1].outputs[0].view), 1
    for step in reversed(steps):
        rate *= _reach(step).stride
        bytes_per_row += rate * sum(_row_bytes(ref.view) for ref in step.inputs[:1])
    height = typical(steps[-1].outputs[0].view.shape[2])
    turns = {min(height, max(1, int(share * chooser.target.cpu.l2 / bytes_per_row))) for share in TURN_SHARES}
    rows, rate = max(_unit_rows(steps))
    turns = {min(height, round_up(turn_rows, rows // gcd(rows, rate))) for turn_rows in turns}
    for turn_rows in sorted(turns):
        stage = _chain(steps, turn_rows, chooser)
        if stage and not any(
            chooser.off_family(new.schedule) > chooser.off_family(old.schedule) for new, old in zip(stage.steps, steps)
        ):
            yield _chain_cost(stage, chooser), stage


def _chain(steps: Sequence[Step], turn_rows: int, chooser: Chooser) -> Stage | None:
    """The steps again, last to first, with schedules that work by rows and bands that hold only the rows in use."""
    chained: list[Step] = []
    output, rows_per_turn, most_rows = steps[-1].outputs[0], turn_rows, 0
    for step in reversed(steps):
        inputs = list(step.inputs)
        if step is not steps[0]:
            inputs[0] = _band(inputs[0].view, inputs[0].view.shape[2])
        schedule = _banded(step, inputs, output, rows_per_turn, chooser)
        if not (schedule and schedule.rows):
            return None
        if step is steps[-1]:
            turn_rows = most_rows = rows_per_turn = round_up(turn_rows, schedule.rows.height)
        else:
            most_rows += 2 * (schedule.rows.height - 1)  # whole units may stick out at both ends
            output = _band(output.view, most_rows)
            reader = chained[-1]
            chained[-1] = _moved(reader, (output, *reader.inputs[1:]), reader.outputs[0])
        chained.append(_moved(replace(step, schedule=schedule), tuple(inputs), output))
        reach = schedule.rows.reach
        output, rows_per_turn = inputs[0] if inputs else output, rows_per_turn * reach.stride
        most_rows = (most_rows - 1) * reach.stride + reach.extent
    return Stage(tuple(reversed(chained)), turn_rows)


def _banded(step: Step, inputs: list[MemRef], output: MemRef, rows: int, chooser: Chooser) -> Schedule | None:
    problem = chooser.problem(step.schedule.op, tuple(ref.view for ref in inputs), (output.view,))
    banded = any(ref.buffer.space == "scratch" for ref in inputs), output.buffer.space == "scratch"
    return chooser.best(replace(problem, threads=1, band_rows=min(rows, typical(output.view.shape[2])), banded=banded))


def _moved(step: Step, inputs: tuple[MemRef, ...], output: MemRef) -> Step:
    """The same schedule on other memory."""
    problem = replace(step.schedule.problem, inputs=tuple(ref.view for ref in inputs), outputs=(output.view,))
    return Step(replace(step.schedule, problem=problem), inputs, (output,), step.label)


def _band(view: View, rows: int) -> MemRef:
    """Room for that many rows of one image, with the whole tensor's shape."""
    _, channels, height, width = view.shape
    rows = rows if is_open(height) else min(rows, height)
    if view.channels_last:
        strides, elements = (0, 1, width * channels, channels), rows * width * channels
    else:
        plane = odd_lines(rows * width, view.dtype)
        strides, elements = (0, plane, width, 1), channels * plane
    return MemRef(Buffer("scratch", elements * view.dtype.size), View.of(view.shape, strides, view.dtype))


def _chain_cost(stage: Stage, chooser: Chooser) -> float:
    last, cpu = stage.steps[-1], chooser.target.cpu
    batch, _, height, _ = last.outputs[0].view.typical.shape
    share = busiest_share(last.schedule.units, chooser.threads)
    turns = batch * ceil_div(height, stage.turn_rows)
    cycles, halo = 0.0, 0
    for step, rows in zip(reversed(stage.steps), reversed(stage.rows)):
        view = step.outputs[0].view.typical
        repeated = (halo + (rows.height - 1) * (step is not last)) * (chooser.threads > 1) / (batch * view.shape[2])
        cycles += chooser.price(step.schedule) * (share + repeated) + TURN_CYCLES * turns * share
        kept = max(0, rows.reach.extent - rows.reach.stride)
        if step is not stage.steps[0]:
            cycles += share * turns * 2 * kept * _row_bytes(step.inputs[0].view) / cpu.l2_rate
        halo = halo * rows.reach.stride + kept
    spilled = missing(typical(stage.scratch_bytes), cpu.l2, L2_ONSET)
    return (
        cycles + share * spilled * UNHIDDEN_SPILL * sum(typical(band.view.bytes) for band in stage.bands) / cpu.l3_rate
    )
