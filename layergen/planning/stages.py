"""What threads do between two barriers."""

from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

from layergen.common.sizes import greater
from layergen.kernels.base import LINE_BYTES, Rows, round_up
from layergen.planning.steps import Buffer, MemRef, Step


@dataclass(frozen=True, eq=False)
class Stage:
    """One step, or a chain of steps that take turns on `turn_rows` rows of the last one's output.

    The tensors between the steps of a chain never exist whole: each thread holds a few rows of them in its scratch.
    """

    steps: tuple[Step, ...]
    turn_rows: int = 0

    @property
    def bands(self) -> list[MemRef]:
        """The tensors between the steps."""
        return [step.outputs[0] for step in self.steps[:-1]]

    @property
    def rows(self) -> list[Rows]:
        return [step.schedule.rows for step in self.steps if step.schedule.rows]

    @property
    def band_offsets(self) -> dict[Buffer, int]:
        """Where the bands lie in scratch, after what the schedules use."""
        return dict(zip((band.buffer for band in self.bands), self._scratch_cuts))

    @property
    def scratch_bytes(self) -> int:
        return self._scratch_cuts[-1]

    @property
    def _scratch_cuts(self) -> list[int]:
        sizes = [
            reduce(greater, (step.schedule.scratch_bytes for step in self.steps)),
            *(band.buffer.bytes for band in self.bands),
        ]
        return list(accumulate(round_up(size, LINE_BYTES) for size in sizes))
