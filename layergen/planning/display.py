"""A plan as text."""

from layergen.planning.plan import Plan


def describe(plan: Plan) -> str:
    lines = [
        f"{step.label} {step.kernel.title} {step.kernel.describe()} ~{step.kernel.cycles / 3600:.0f}us"
        for step in plan.steps
    ]
    return "\n".join(lines)
