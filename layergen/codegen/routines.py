"""The functions that each target defines for the entry points to call, and the calls that they make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layergen.codegen.environment import offset
from layergen.codegen.interface import Interface
from layergen.codegen.open_sizes import TABLE
from layergen.codegen.steps import Section, render_sections
from layergen.common.text import shape_text
from layergen.kernels import Schedule
from layergen.planning.plan import Plan
from layergen.planning.steps import Buffer, MemRef, Step

BYTE_SPACES = ("arena", "scratch", "packed")  # the others are the caller's arrays, whose pointers have types


@dataclass(frozen=True)
class Calls:
    """Spells the calls of one plan."""

    plan: Plan
    sections: Mapping[Schedule, Section]

    def name(self, step: Step) -> str:
        return self.sections[step.schedule].name

    def caption(self, step: Step) -> str:
        shapes = " -> ".join(shape_text(ref.view.shape) for ref in (*step.operands[:1], step.outputs[0]))
        return f"{step.label}: {shapes}" if step.label else shapes

    def arguments(self, step: Step, bands: Sequence[MemRef] = ()) -> list[tuple[str, str]]:
        """The type and the value of each, but for the range of units."""
        arguments = [("const ptrdiff_t *", TABLE)] * self.sections[step.schedule].reads_sizes
        for qualifier, refs in (("const ", step.operands), ("", step.outputs)):
            for ref in refs:
                pointer = f"{qualifier}{ref.view.dtype.c_type} *"
                if ref in bands:
                    arguments.append((pointer, f"row_zero(&band{bands.index(ref)})"))
                elif ref.buffer.space in BYTE_SPACES:
                    arguments.append(_cast(pointer, self.address(ref.buffer, ref.offset * ref.view.dtype.size)))
                else:
                    arguments.append((pointer, ref.buffer.space + offset(ref.offset)))
        if step.schedule.packed_bytes:
            arguments.append(_cast("const float *", self.address(step)))
        return arguments + [_cast("float *", "scratch")] * bool(step.schedule.scratch_bytes)

    def address(self, item: Buffer | Step, start: int = 0) -> str:
        """Of a buffer's byte, or of a step's packed weights."""
        return (item.space if isinstance(item, Buffer) else "packed") + offset(self.plan.offsets[item] + start)

    def packing(self, interface: Interface) -> list[str]:
        """The statements that fill `packed`."""
        lines, weights = [], interface.weight_addresses()
        for item in self.plan.packed:
            if isinstance(item, Buffer):
                lines.append(f"memcpy({self.address(item)}, {weights[item.constant]}, {item.bytes});")
            else:
                sources = [weights[item.inputs[index].buffer.constant] for index in item.schedule.packed_inputs]
                _, destination = _cast("float *", self.address(item))
                lines.append(f"{self.name(item)}_pack({', '.join([*sources, destination])});")
        return lines


@dataclass(frozen=True)
class Implementation:
    """One target's steps, and the calls of them in "run" and in any backward routines."""

    sections: list[Section]
    calls: dict[str, Calls]
    checked: Schedule | None  # the one whose indices the routine "check" tests
    parameters: dict[str, set[str]]  # that each routine uses


def implement(interface: Interface, plans: Mapping[str, Plan], *, profile: bool) -> Implementation:
    with interface.table.in_use():
        sections = render_sections(list(plans.values()))
    checked = next((schedule for schedule in sections if schedule.check_template), None)
    parameters = {}
    if plans["run"].packed:
        parameters["pack"] = {*interface.weight_parameters[: len(interface.graph.constants())], "packed"}
    for name, plan in plans.items():
        parameters[name] = {"member", "size", *spaces(plan.steps), *[TABLE] * interface.is_open}
        if plan.scratch_bytes:
            parameters[name].add("arena")
        if len(plan.stages) > 1 or (profile and name == "run"):
            parameters[name].add("self")
    if checked:
        parameters["check"] = {"indices", "member", "size", *[TABLE] * interface.is_open}
    calls = {name: Calls(plan, sections) for name, plan in plans.items()}
    return Implementation(list(sections.values()), calls, checked, parameters)


def spaces(steps: Sequence[Step]) -> set[str]:
    """Those that the steps' arguments lie in."""
    return {ref.buffer.space for step in steps for ref in (*step.operands, *step.outputs)} | {
        space for step in steps for space in ("packed", "scratch") if getattr(step.schedule, f"{space}_bytes")
    }


def routines(interface: Interface, implementations: Iterable[Implementation]) -> dict[str, dict[str, str]]:
    """The declarations of each routine's parameters. They are the same on every target: those that any uses."""
    used: dict[str, set[str]] = {}
    for implementation in implementations:
        for name, parameters in implementation.parameters.items():
            used.setdefault(name, set()).update(parameters)
    types = (
        dict.fromkeys(interface.weight_parameters, f"const {interface.weight_type} *")
        | {
            "packed": "const char *",
            TABLE: "const ptrdiff_t *",
            "dy": "const float *",
            "indices": "const int32_t *",
            "dx": "float *",
        }
        | {argument.name: argument.pointer for argument in interface.arguments}
        | {"arena": "char *", "member": "int ", "size": "int ", "self": f"struct {interface.name}_member *"}
    )
    shared = {name: {key: text + key for key, text in types.items() if key in used[name]} for name in used}
    shared.get("pack", {})["packed"] = "char *packed"
    return shared


def _cast(pointer: str, address: str) -> tuple[str, str]:
    return pointer, f"({pointer}){address}" if address.isidentifier() else f"({pointer})({address})"
