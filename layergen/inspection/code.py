"""The C of single steps, and the compiler's assembly."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from shutil import which

from layergen.codegen.steps import Section, render_sections
from layergen.driver.program import Program
from layergen.errors import BuildError
from layergen.planning.steps import Step
from layergen.targets import host
from layergen.toolchain.compiler import build_folder, find_compiler

# A function's label, which may have gained an underscore or a suffix such as .constprop.0, and its lines.
FUNCTION = re.compile(r"^_?([A-Za-z]\w*)[.\w]*:.*?(?=^\s*\.size\b|End function|\Z)", re.MULTILINE | re.DOTALL)


def sections(program: Program) -> dict[Step, Section]:
    """Steps with the same schedule share their C."""
    _ = program.files  # open sizes then have the places in their table that they have there
    with program.interface.table.in_use():
        by_schedule = render_sections([plan := program.plan])
    return {step: by_schedule[step.schedule] for step in plan.steps}


def assembly(program: Program, steps: Sequence[Step] | None = None) -> str:
    """Of the whole program, or of these steps' functions and those that they call."""
    compiler, target = find_compiler(), program.plan.target
    cross_compiler = f"{target.isa.architecture}-linux-gnu-gcc"
    if (
        target.isa.architecture not in ("any", host.architecture())
        and not os.environ.get("CC")
        and which(cross_compiler)
    ):
        compiler = replace(compiler, command=(cross_compiler,))
    with build_folder({"kernel.c": program.source}) as folder:
        compiler.run([*compiler.command, *compiler.flags, "-S", "kernel.c", "-o", "kernel.s"], folder)
        listing = (folder / "kernel.s").read_text("utf-8", "replace")
    listing = re.sub(r"^\s*\.cfi_.*\n", "", listing, flags=re.MULTILINE)
    functions = list(FUNCTION.finditer(listing))
    own = sections(program)
    if {function[1] for function in functions}.isdisjoint(section.name for section in own.values()):
        raise BuildError(
            f"{compiler.command[0]} does not compile for {target.isa.architecture}, which the target {target.name!r} "
            f"needs; install {cross_compiler}, or set CC to a cross compiler"
        )
    if steps is None:
        return listing
    names = {own[step].name + suffix for step in steps for suffix in ("", "_pack")}
    for function in functions[::-1] + functions:  # what they call, whichever way round the compiler has put them
        if function[1] in names:
            names.update(re.findall(r"[A-Za-z]\w*", function[0]))
    return "\n".join(function[0] for function in functions if function[1] in names)
