"""`layergen show`"""

import re
from argparse import Namespace

from layergen.cli import sources
from layergen.cli.terminal import print_code
from layergen.common import progress
from layergen.common.text import printable
from layergen.driver.program import Program
from layergen.errors import SpecError
from layergen.inspection import code
from layergen.planning import display, reasons
from layergen.planning.plan import Plan
from layergen.planning.steps import Step
from layergen.runtime.threads import resolve_threads
from layergen.targets import host
from layergen.tuning import choices_for


def run(options: Namespace) -> None:
    target, threads = host.resolve_target(options.target), resolve_threads(options.threads)
    requests = sources.requests(options)
    if options.step is not None:
        sources.only(requests)
    for position, (name, request) in enumerate(requests.items()):
        in_c = sources.c_name(name) if sources.is_layer_file(options.source) else "kernel"
        program = request.program([target], threads, name=in_c, choices=choices_for(request, [target], threads))
        with progress.working("Generating"):
            steps = None if options.step is None else _find_steps(program.plan, options.step)
            shown = _plan(name, program, steps) if options.plan else _code(program, steps, options.asm)
        print(end="\n" if position else "")
        if options.plan:
            print(shown)
        else:
            print_code(shown, "gas" if options.asm else "c")


def _plan(name: str, program: Program, steps: list[Step] | None) -> str:
    plan = program.plan
    overview = [] if steps else [f"{printable(name)}: {display.describe(plan)}", reasons.PREFACE]
    return "\n\n".join([*overview, *(reasons.explain(plan, step) for step in steps or plan.steps)])


def _code(program: Program, steps: list[Step] | None, assembly: bool) -> str:
    if assembly:
        return code.assembly(program, steps)
    if steps is None:
        return program.source
    sections = code.sections(program)
    return "\n".join(dict.fromkeys(sections[step].text for step in steps))


def _find_steps(plan: Plan, wanted: str) -> list[Step]:
    if re.fullmatch(r"[0-9]{1,9}", wanted) and int(wanted) < len(plan.steps):
        return [plan.steps[int(wanted)]]
    if steps := [step for step in plan.steps if step.label == wanted]:
        return steps
    raise SpecError(
        f"--step is {wanted!r}; expected a number from 0 to {len(plan.steps) - 1}, "
        f"or a layer's name, such as {plan.steps[0].label!r}. --plan lists them"
    )
