"""One self-contained HTML page about benchmarked programs."""

import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CLexer

from layergen.codegen.environment import environment
from layergen.common import text
from layergen.driver.request import Request
from layergen.inspection import code, flow, plots
from layergen.inspection.roofline import Benchmark
from layergen.planning import display, reasons
from layergen.planning.choice import cost
from layergen.targets import host


def render_report(subjects: Mapping[str, tuple[Request, Benchmark]]) -> str:
    parts = [_part(f"p{index}-", name, *subject) for index, (name, subject) in enumerate(subjects.items())]
    template = environment().overlay(autoescape=True, cache_size=0).get_template("report/page.html.j2")
    return template.render(
        parts=parts,
        cpu=host.cpu_name(),
        code_style=Markup(HtmlFormatter(style="friendly").get_style_defs(".code")),
        text=text,
        display=display,
        reasons=reasons,
        cost=cost,
    )


def _part(prefix: str, name: str, request: Request, result: Benchmark) -> dict[str, Any]:
    plan, anchor = result.plan, f"{prefix}step"
    by_layer = flow.absorbed_layers(request.graph())
    # A layer may take several steps, of which the one that computes has taken the others in.
    main_steps = {step.label: step for step in sorted(plan.steps, key=lambda step: step.flops)}
    absorbed = [by_layer.get(step.label, []) if main_steps[step.label] is step else [] for step in plan.steps]
    with plots.style(prefix):
        figures = {
            "graph": plots.graph(plan, absorbed, anchor),
            "times": plots.times(result, anchor),
            "roofline": plots.roofline(result, anchor),
            "memory": plots.memory(plan, anchor) if plan.arena else "",
        }
    sections = code.sections(result.program)
    first_users = {sections[step].name: number for number, step in reversed(list(enumerate(plan.steps)))}
    steps = [
        {
            "step": step,
            "speed": speed,
            "colour": plots.colour(step),
            "absorbed": absorbed[number],
            "section": sections[step],
            "first_user": first_users[sections[step].name],
            "code": _highlighted(sections[step].text) if first_users[sections[step].name] == number else None,
        }
        for number, (step, speed) in enumerate(zip(plan.steps, result.steps))
    ]
    return {
        "prefix": prefix,
        "name": text.printable(name),
        "request": request,
        "result": result,
        "steps": steps,
        "figures": {key: Markup(svg) for key, svg in figures.items()},
    }


def _highlighted(source: str) -> Markup:
    """Spaces, names and punctuation have no colour, and their tags would be most of the page."""
    tagged = highlight(source, CLexer(), HtmlFormatter(cssclass="code"))
    return Markup(re.sub(r'<span class="[wnpo]">([^<]*)</span>', r"\1", tagged))
