"""A program's C files, and the same text as one translation unit."""

from collections.abc import Mapping, Sequence

from layergen.codegen.environment import render
from layergen.codegen.interface import Interface
from layergen.codegen.measuring import Measure
from layergen.codegen.routines import Implementation, routines, spaces
from layergen.codegen.vocabulary import render_vocabulary
from layergen.common.signature import ACCOUNT_BYTES, ALIGNMENT

INTRINSICS = {"x86_64": "immintrin.h", "aarch64": "arm_neon.h"}


def render_files(interface: Interface, implementations: Sequence[Implementation], *, profile: bool) -> dict[str, str]:
    """NAME.h, NAME.c, and for each target its steps and its SIMD header."""
    name, shared = interface.name, routines(interface, implementations)
    targets = [implementation.calls["run"].plan.target for implementation in implementations]
    waits = "check" in shared or any("self" in parameters for parameters in shared.values())
    values = {"api": interface, "routines": shared, "targets": targets, "waits": waits, "profile": profile}
    plans = [calls.plan for implementation in implementations for calls in implementation.calls.values()]
    files = {}
    with interface.table.in_use():
        for target, implementation in zip(targets, implementations):
            needs = {word for section in implementation.sections for word in section.needs}
            own = values | {
                "target": target,
                "own": implementation,
                "intrinsics": INTRINSICS.get(target.isa.architecture),
            }
            stem = f"{name}_{target.name}"
            files[f"{stem}.c"] = render("program/target.c.j2", **own, needs=needs, spaces=spaces)
            vocabulary = render_vocabulary(target, " ".join(needs))
            files[f"{stem}.h"] = render("program/target.h.j2", **own, declared=needs, vocabulary=vocabulary)
        values |= {"measure": Measure(interface, plans), "alignment": ALIGNMENT, "account_bytes": ACCOUNT_BYTES}
        entry = render("program/entry.c.j2", **values)  # completes the table of open sizes, whose length the header has
    return {f"{name}.h": render("program/header.h.j2", **values), f"{name}.c": entry, **files}


def join_files(files: Mapping[str, str], sources: Sequence[str]) -> str:
    """The `sources` one after another, each with its own header in the place of its #include."""
    headers = [source.removesuffix(".c") + ".h" for source in sources]
    return "\n".join(files[c].replace(f'#include "{h}"\n', files[h], 1) for c, h in zip(sources, headers))
