"""Why a step got its algorithm and schedule, and what lost."""

from layergen.common import text
from layergen.kernels import Schedule
from layergen.planning import display
from layergen.planning.choice import choice_of, cost, problem_key
from layergen.planning.plan import Plan
from layergen.planning.steps import Step

SHOWN_RIVALS = 3  # besides the best of each other algorithm
PREFACE = (
    "Each step takes the schedule with the fewest estimated cycles. They are the schedule's own work with its tensors\n"
    "in L2, overlapped with traffic beyond L2, for the thread that has the most to do."
)


def explain(plan: Plan, step: Step) -> str:
    winner = step.schedule
    rows = [("", "cycles", "", "work", "units", "schedule", ""), _row("won", winner, winner, "")]
    rows += [_row("lost", loser, winner, why_lost(plan, winner, loser)) for loser in losers(plan, step)]
    heading = f"Step {plan.numbers[step]}: {text.printable(step.label)}, {winner.title} to {display.result(step)}"
    return "\n".join([heading, f"  {why_won(plan, step)}", *(f"  {line}" for line in text.table(rows, "<>>>><<"))])


def losers(plan: Plan, step: Step) -> list[Schedule]:
    """The runners-up, and the best of each other algorithm."""
    others = [schedule for schedule in plan.rivals(step) if schedule != step.schedule]
    best_of_each = {schedule.algorithm: schedule for schedule in reversed(others)}
    return [k for place, k in enumerate(others) if place < SHOWN_RIVALS or k is best_of_each[k.algorithm]]


def why_won(plan: Plan, step: Step) -> str:
    rivals = plan.rivals(step)
    field = f"{len(rivals)} schedules ({', '.join(dict.fromkeys(schedule.algorithm for schedule in rivals))})"
    if len(rivals) == 1:
        return "The only schedule that fits."
    if _tuned(plan, step.schedule):
        return f"The fastest when timed, of {field}."
    if any(map(plan.chooser.off_family, rivals)) and not plan.chooser.off_family(step.schedule):
        return f"The cheapest that algorithm={plan.chooser.options.algorithm!r} allows, of {field}."
    return f"The cheapest of {field}."


def why_lost(plan: Plan, winner: Schedule, loser: Schedule) -> str:
    if plan.chooser.off_family(loser) > plan.chooser.off_family(winner):
        return "not the algorithm asked for"
    if _tuned(plan, winner):
        return "overruled by timing"
    if loser.cycles > winner.cycles and cost(loser) > cost(winner):
        return "more work"
    return "shared less evenly between threads" if cost(loser) > cost(winner) else "no cheaper"


def _tuned(plan: Plan, schedule: Schedule) -> bool:
    return plan.chooser.choices.get(problem_key(schedule.problem)) == choice_of(schedule)


def _row(outcome: str, schedule: Schedule, winner: Schedule, reason: str) -> tuple[str, str, str, str, str, str, str]:
    margin = "" if schedule is winner else f"{cost(schedule) / max(cost(winner), 1) - 1:+.1%}"
    return (
        outcome,
        f"{cost(schedule):,.0f}",
        margin,
        f"{schedule.cycles:,.0f}",
        str(schedule.typical.units),
        schedule.typical.describe(),
        reason,
    )
