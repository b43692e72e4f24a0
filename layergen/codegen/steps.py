"""The C for a plan's steps: a section for each distinct schedule."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from layergen.codegen.environment import environment, render
from layergen.codegen.glossary import meaning
from layergen.codegen.open_sizes import with_own_copy, with_table
from layergen.common.sizes import is_open
from layergen.common.text import shape_text
from layergen.kernels import Schedule
from layergen.planning.plan import Plan


@dataclass(frozen=True)
class Section:
    """One schedule's C. Sections are to follow one another in the order that they are rendered in."""

    name: str
    text: str
    needs: set[str]  # what its template has declared
    macros: dict[str, int]  # the dimensions among that
    reads_sizes: bool  # whether its step takes the table of open sizes


def render_sections(plans: list[Plan]) -> dict[Schedule, Section]:
    schedules = list(dict.fromkeys(step.schedule for plan in plans for step in plan.steps))
    sections: dict[Schedule, Section] = {}
    seen: Counter[str] = Counter()
    first_of = {schedule.algorithm: schedule for schedule in reversed(schedules)}
    for index, schedule in enumerate(schedules):
        name = f"{schedule.title}_{shape_text(schedule.problem.outputs[0].shape).replace('?', 'N')}"
        name += "" if schedule.title.startswith(schedule.algorithm) else f"_{schedule.algorithm}"
        seen[name] += 1
        name += f"_{seen[name]}" if seen[name] > 1 else ""
        introduce = schedule is first_of[schedule.algorithm]
        sections[schedule] = _section(schedule, name, f"k{index}_" if len(schedules) > 1 else "", introduce)
    defined: dict[str, int] = {}
    for (schedule, section), (later, following) in pairwise(list(sections.items())):
        defined |= section.macros  # C lets a macro be defined again, with the same value
        claimed = following.needs | later.dimensions().keys()
        stale = [key for key, value in defined.items() if key in claimed and following.macros.get(key) != value]
        sections[schedule] = replace(section, text=section.text + "".join(f"#undef {key}\n" for key in stale))
        defined = {key: value for key, value in defined.items() if key not in stale}
    return sections


def _section(schedule: Schedule, name: str, local: str, introduce: bool) -> Section:
    """A step's template may set `summary`, which introduces its algorithm, and `meanings`, for its dimensions."""
    needs, dimensions = set(schedule.words), dict(schedule.dimensions())
    values = {"k": schedule, "name": name, "local": local, "needs": needs, "dimensions": dimensions}
    body = environment().get_template(schedule.template).make_module(values)
    macros = {key: value for key, value in dimensions.items() if needs & _spellings(key)}
    meanings = {key: meaning(key, value) for key, value in macros.items()} | getattr(body, "meanings", {})
    summary = getattr(body, "summary", "") if introduce else ""
    code, readers = str(body), set[str]()
    if schedule.problem.is_open:
        code, readers = with_table(code, {key for key, value in macros.items() if is_open(value)})
        assert f"{name}_pack" not in readers, "packed weights serve every size"
    text = render("program/section.c.j2", **values, summary=summary, body=code, macros=macros, meanings=meanings)
    return Section(name, with_own_copy(text, name) if readers else text, needs, macros, name in readers)


def _spellings(dimension: str) -> set[str]:
    """A template may piece IN_ROW together from IN_ or _ROW, and something that it computes."""
    head, joint, tail = dimension.rpartition("_")
    return {dimension, head + joint, joint + tail}
