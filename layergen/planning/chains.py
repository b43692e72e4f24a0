"""Groups steps into stages."""

from dataclasses import dataclass

from layergen.kernels.base import round_up
from layergen.planning.choice import Chooser
from layergen.planning.memory import LINE_FLOATS
from layergen.planning.steps import Buffer, Step


@dataclass(frozen=True, eq=False)
class Stage:
    """What threads do between two barriers: one step, or a chain of steps that take turns on a band of rows."""

    steps: tuple[Step, ...]

    @property
    def band_offsets(self) -> dict[Buffer, int]:
        return {}

    @property
    def scratch_floats(self) -> int:
        return round_up(max(step.kernel.scratch_floats for step in self.steps), LINE_FLOATS)


def form_stages(steps: list[Step], chooser: Chooser) -> list[Stage]:
    return [Stage((step,)) for step in steps]
