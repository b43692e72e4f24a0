"""A plan as text, and as a table for notebooks."""

from layergen.common import notebook, text
from layergen.planning.plan import Plan
from layergen.planning.steps import Step

LABEL_WIDTH = 32
ALIGNMENT = "><<<<><"


class PrintablePlan(Plan):
    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        notes = map(notebook.paragraph, [*chain_notes(self), *memory_notes(self)])
        return "".join([notebook.paragraph(heading(self)), notebook.table(_rows(self), ALIGNMENT), *notes])


def describe(plan: Plan) -> str:
    steps = text.table(_rows(plan), ALIGNMENT)
    return "\n".join([heading(plan), "", *steps, "", *chain_notes(plan), *memory_notes(plan)])


def _rows(plan: Plan) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("step", "", "layer", "operation", "output", "work", "schedule")]
    for number, (step, mark) in enumerate(zip(plan.steps, chain_marks(plan))):
        work = text.flop_count(step.flops)
        rows.append(
            (str(number), mark, label(step), step.schedule.title, result(step), work, step.schedule.typical.describe())
        )
    return rows


def heading(plan: Plan) -> str:
    steps, threads = text.counted(len(plan.steps), "step"), text.counted(plan.threads, "thread")
    return f"{steps} for {plan.target} on {threads}, {plan.flops:,} FLOPs{plan.chooser.options.precision_note}"


def label(step: Step) -> str:
    return text.shortened(text.printable(step.label), LABEL_WIDTH)


def result(step: Step) -> str:
    """The shape of what the step computes. An image's is N x C x H x W, however it is stored."""
    return text.shape_text(step.outputs[0].view.shape)


def chain_marks(plan: Plan) -> list[str]:
    """For each step, its piece of a bracket around each chain."""
    marks: list[str] = []
    for stage in plan.stages:
        marks += ["/", *"|" * (len(stage.steps) - 2), "\\"] if len(stage.steps) > 1 else [""]
    return marks


def chain_notes(plan: Plan) -> list[str]:
    return [
        f"Steps {plan.numbers[stage.steps[0]]} to {plan.numbers[stage.steps[-1]]} are a chain: "
        f"they take turns on bands of {text.counted(stage.turn_rows, 'row')}, which stay in L2."
        for stage in plan.stages
        if len(stage.steps) > 1
    ]


def memory_notes(plan: Plan) -> list[str]:
    alive = f"at most {text.byte_size(plan.peak_live_bytes)} of tensors are alive at once"
    rows = [
        ("arena", text.byte_size(plan.arena_bytes), alive if plan.arena else ""),
        ("packed weights", text.byte_size(plan.packed_bytes), ""),
        ("scratch", text.byte_size(plan.scratch_bytes), "for each thread"),
    ]
    return text.table(rows, "<><")
