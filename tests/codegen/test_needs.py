"""What templates declare, against what their C turns out to use."""

import runpy
from types import SimpleNamespace

from folders import ROOT

from layergen.codegen.needs import identifiers
from layergen.codegen.open_sizes import SizeTable
from layergen.codegen.steps import render_sections
from layergen.codegen.vocabulary import vocabulary


def test_steps_declare_what_they_use_and_little_more():
    render = SimpleNamespace(**runpy.run_path(ROOT / "generated" / "render.py"))
    plans = [*(program.plan for program in render.whole_programs().values()), *render.single_steps().values()]
    used_count = declared_count = 0
    for plan in plans:
        for schedule in (schedule for step in plan.steps for schedule in plan.rivals(step)[::3]):
            with SizeTable(render.AXES).in_use():
                section = render_sections([SimpleNamespace(steps=[SimpleNamespace(schedule=schedule)])])[schedule]
            lines = section.text.splitlines()
            defined = {line.split()[1] for line in lines if line.startswith("#define")}
            declared = defined | section.needs & vocabulary(plan.target.name).keys()
            code = identifiers("\n".join(line for line in lines if not line.startswith("#")))
            used = code & {*vocabulary(plan.target.name), *schedule.dimensions()}
            assert used <= declared, schedule.describe()
            used_count, declared_count = used_count + len(used), declared_count + len(declared)
    assert declared_count < 1.1 * used_count
