"""The report's figures, as SVG. A step's mark links to `anchor` followed by its number."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from layergen.common import text
from layergen.inspection import flow
from layergen.inspection.machine import TYPICAL_WORKING_SETS
from layergen.inspection.roofline import Benchmark
from layergen.planning import display
from layergen.planning.plan import Plan
from layergen.planning.steps import Step
from layergen.targets import KIB, MIB

INK, MUTED, FAINT, CHAIN = "#1c2430", "#66707e", "#dfe3e9", "#e9f1fb"
COLOURS = {
    "convolution": "#0072b2",
    "Winograd convolution": "#56b4e9",
    "1x1 or matrix product": "#e69f00",
    "grouped or depthwise": "#009e73",
    "pooling or reduction": "#cc79a7",
    "elementwise": "#d55e00",
    "copying or resizing": "#7f7f7f",
}
WIDTH, ROW_HEIGHT = 11.5, 0.27  # inches
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser draws the text, so every script shows, and names can be searched for
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": FAINT,
    "legend.frameon": False,
}


@contextmanager
def style(salt: str) -> Iterator[None]:
    """Draw inside it. Figures on one page need different salts, for their SVG identifiers."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**STYLE, "svg.hashsalt": salt})
        yield


def colour(step: Step) -> str:
    return COLOURS[flow.kind(step)]


def graph(plan: Plan, absorbed: Sequence[Sequence[str]], anchor: str) -> str:
    """The steps from top to bottom. A tensor that skips steps is an arc, which is wider the further it goes."""
    count = len(plan.steps)
    figure = Figure((WIDTH, ROW_HEIGHT * count))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(count - 0.5, -0.5))
    axes.set_axis_off()
    edges = flow.edges(plan)
    longest = max((reader - writer for writer, reader in edges), default=1)
    spine = 1.5 + min(14, _bulge(longest, longest))
    for stage in plan.stages:
        if len(stage.steps) > 1:
            first = plan.numbers[stage.steps[0]]
            axes.axhspan(first - 0.38, first + len(stage.steps) - 0.62, color=CHAIN, linewidth=0, zorder=0)
    for writer, reader in edges:
        side = spine - _bulge(reader - writer, longest) * 4 / 3
        corners = [(spine, writer), (side, writer), (side, reader), (spine, reader)]
        arc = Path(corners, [Path.MOVETO, *[Path.CURVE4] * 3])
        axes.add_patch(PathPatch(arc, fill=False, edgecolor=MUTED, linewidth=0.8))
    axes.scatter([spine] * count, range(count), 45, list(map(colour, plan.steps)), zorder=3)
    for number, (step, others) in enumerate(zip(plan.steps, absorbed)):
        operation = text.shortened(" + ".join([step.schedule.title, *flow.epilogue(step)]), 34)
        layers = text.shortened(text.printable("  +  ".join([step.label, *others])), int(1.55 * (58 - spine)))
        columns = {1.5: (number, MUTED), 5: (operation, INK), 27: (display.result(step), MUTED), 40: (layers, INK)}
        for x, (words, ink) in columns.items():
            axes.text(spine + x, number, str(words), color=ink, va="center", url=f"#{anchor}{number}")
    return _svg(figure)


def times(result: Benchmark, anchor: str) -> str:
    plan = result.plan
    unit, name = (1e-3, "milliseconds") if result.total.seconds > 0.02 else (1e-6, "microseconds")
    figure, axes = _chart(2.9, "step", name)
    fills = list(map(colour, plan.steps))
    numbers = np.arange(len(fills))
    for number, bar in enumerate(axes.bar(numbers, [speed.seconds / unit for speed in result.steps], color=fills)):
        bar.set_url(f"#{anchor}{number}")
    least = [speed.least_seconds / unit for speed in result.steps]
    ticks = axes.hlines(least, numbers - 0.4, numbers + 0.4, INK, linewidth=1.2, label="least time possible")
    _count_steps(axes, plan)
    _legend(figure, plan, ticks)
    return _svg(figure)


def roofline(result: Benchmark, anchor: str) -> str:
    """A step's area is its share of the time. Steps with no arithmetic have no place on it."""
    limits = result.limits
    figure, axes = _chart(4.6, "FLOPs for each byte moved", "GFLOP/s")
    counted = [(number, speed) for number, speed in enumerate(result.steps) if speed.flops]
    intensities = [speed.flops / speed.bytes_moved for _, speed in counted]
    *lower_peaks, peak = sorted(flops / 1e9 for flops in (limits.peak_flops, *limits.narrow_peaks.values()))
    span = np.geomspace(min([0.25, *intensities]) / 2, max([32, *intensities]) * 2, 400)
    for size, dashes in zip(TYPICAL_WORKING_SETS, (":", "-.", "--", "-")):
        rate = limits.read_rate(size) / 1e9
        label = f"limit for {text.byte_size(size)} of data: {rate:.0f} GB/s"
        axes.loglog(span, np.minimum(peak, span * rate), dashes, color=MUTED, linewidth=1, label=label)
    for lower in lower_peaks:
        reached = span[span * limits.read_rate(TYPICAL_WORKING_SETS[0]) / 1e9 >= lower]
        axes.loglog(reached, np.full_like(reached, lower), color=MUTED, linewidth=0.5)
    axes.annotate(f"peak {limits.describe_peaks()}", (span[-1], peak), (0, -12), textcoords="offset points", ha="right")
    slowest = sorted(counted, key=lambda item: -item[1].seconds)[:5]
    for (number, speed), intensity in zip(counted, intensities):
        fill, area = colour(result.plan.steps[number]), 16 + 500 * result.time_share(speed) ** 0.75
        axes.scatter(intensity, speed.gflops, area, fill, alpha=0.75, linewidths=0, zorder=3, url=f"#{anchor}{number}")
        if (number, speed) in slowest:
            offset = (0, 3 + area**0.5 / 2)
            axes.annotate(str(number), (intensity, speed.gflops), offset, textcoords="offset points", ha="center")
    axes.margins(x=0, y=0.1)
    axes.grid(True)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.legend(loc="lower right")
    _legend(figure, result.plan)
    return _svg(figure)


def memory(plan: Plan, anchor: str) -> str:
    """Each tensor of the arena as a box: its place, over the steps for which it is alive."""
    unit, name = (MIB, "MiB") if plan.arena_bytes > 2 * MIB else (KIB, "KiB")
    figure, axes = _chart(3.8, "step", f"place in memory, {name}")
    writers = {place.buffer: step for step in reversed(plan.steps) for place in step.outputs}
    for block in plan.arena:
        first, last = plan.numbers[plan.stages[block.first].steps[0]], plan.numbers[plan.stages[block.last].steps[-1]]
        writer = writers[block.buffer]
        (box,) = axes.bar(
            first - 0.5,
            block.buffer.typical_bytes / unit,
            last + 1 - first,
            block.offset / unit,
            align="edge",
            color=colour(writer),
            edgecolor="white",
            linewidth=0.5,
            alpha=0.85,
        )
        box.set_url(f"#{anchor}{plan.numbers[writer]}")
    line = axes.axhline(plan.peak_live_bytes / unit, color=INK, linewidth=1, linestyle="--", label="most in use")
    axes.set_ylim(0, 1.05 * plan.arena_bytes / unit)
    _count_steps(axes, plan)
    _legend(figure, plan, line)
    return _svg(figure)


def _bulge(steps: int, longest: int) -> float:
    return (steps - 1) ** 0.5 * min(1.8, 14 / longest**0.5)


def _chart(height: float, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=across, ylabel=up)


def _count_steps(axes: Axes, plan: Plan) -> None:
    spare = max(0, 8 - len(plan.steps)) / 2  # or a lone bar would fill the page
    axes.set_xlim(-0.6 - spare, len(plan.steps) - 0.4 + spare)
    ticks = MaxNLocator(20, integer=True, steps=[1, 2, 5, 10]).tick_values(0, len(plan.steps))
    axes.set_xticks([tick for tick in ticks if 0 <= tick < len(plan.steps)])
    axes.grid(True, axis="y")


def _legend(figure: Figure, plan: Plan, *others: matplotlib.artist.Artist) -> None:
    kinds = set(map(flow.kind, plan.steps))
    handles = [*(Patch(color=fill, label=kind) for kind, fill in COLOURS.items() if kind in kinds), *others]
    figure.legend(handles=handles, loc="outside upper right", ncols=6)


def _svg(figure: Figure) -> str:
    """Without the XML prolog, to go inside HTML."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return buffer.getvalue()[buffer.getvalue().index("<svg") :]
