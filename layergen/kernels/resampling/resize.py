"""Resampling along open axes. Each thread first works out the tables, in its scratch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import is_open
from layergen.kernels.base import LINE_FLOATS, Problem, ceil_div, round_up
from layergen.kernels.nest import Loop
from layergen.kernels.resampling.resample import Across, Resampling, Rowwise
from layergen.kernels.resampling.tables import FEW_TAPS
from layergen.ops import Resize, Sampling

ENTRY_CYCLES = 8  # to work out a tap


@dataclass(frozen=True)
class Computed:
    """What templates ask of a `Table`, for one that is made at run time."""

    sampling: Sampling
    has_gaps = False

    @property
    def taps(self) -> int:
        return self.sampling.taps

    @property
    def few_taps(self) -> bool:
        return not is_open(self.taps) and self.taps <= FEW_TAPS

    @property
    def selects(self) -> bool:
        return self.sampling.kind == "nearest"


class Resizing(Resampling):
    operation = Resize

    @cached_property
    def tables(self) -> list[Any]:
        return list(map(Computed, self.taps))

    @property
    def arrays(self) -> dict[str, int]:
        """Those in the scratch, with their lengths. Elements have four bytes."""
        arrays: dict[str, int] = {}
        for t, table in enumerate(self.tables):
            entries = table.sampling.outputs * table.taps
            arrays |= {f"INPUTS{t}": entries} | ({} if table.selects else {f"WEIGHTS{t}": entries})
        return arrays

    @cached_property
    def offsets(self) -> list[int]:
        return list(accumulate((round_up(length, LINE_FLOATS) for length in self.arrays.values()), initial=0))

    @property
    def scratch_bytes(self) -> int:
        return self.offsets[-1] * DType.FLOAT32.size

    @property
    def tabulating_cycles(self) -> float:
        return self.problem.threads * ENTRY_CYCLES * sum(table.sampling.outputs * table.taps for table in self.tables)

    def table_dimensions(self) -> dict[str, int]:
        result = {f"{name}_AT": offset for name, offset in zip(self.arrays, self.offsets)}
        for t, each in enumerate(self.taps):
            result |= {f"AXIS{t}_SIZE": each.size, f"AXIS{t}_OUTPUTS": each.outputs, f"AXIS{t}_TAPS": each.taps}
        return result


class ResizeAcross(Resizing, Across):
    algorithm = "resize_across"
    template = "steps/resampling/resample_across.c.j2"

    @cached_property
    def loops(self) -> list[Loop]:
        """A last view is that of the tables, which stand still."""
        return [replace(loop, strides=(*loop.strides, 0)) for loop in self.resampled_loops]

    @property
    def once(self) -> Loop:
        return replace(super().once, strides=(*super().once.strides, 0))

    @property
    def operands(self) -> list[tuple[str, str]]:
        return [*super().operands, ("const float *", "tables")]

    def estimate(self) -> float:
        return super().estimate() + self.tabulating_cycles

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | self.table_dimensions()


class ResizeAlong(Resizing, Rowwise):
    """As `Along`. How far a vector's inputs reach, and so whether it permutes or gathers, shows only at run time."""

    algorithm = "resize_along"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["ResizeAlong"]:
        if isinstance(problem.op, Resize) and not problem.band_rows:
            schedule = cls(problem)
            if schedule.has_rows and not is_open(*schedule.tap_counts):
                yield schedule

    @property
    def row_floats(self) -> int:
        return round_up(self.length, self.target.lanes)

    @property
    def slots(self) -> int:
        """An output row blends neighbouring rows, which then never share a slot."""
        return 1 << (self.tap_counts[0] - 1).bit_length() if self.row_table else 0

    @property
    def arrays(self) -> dict[str, int]:
        entries = self.row_floats * self.lane_taps
        lanes = {"WINDOW": 1, "STARTS": ceil_div(self.length, self.target.lanes), "LANE_INPUTS": entries}
        lanes |= {} if self.tables[-1].selects else {"LANE_WEIGHTS": entries}
        return super().arrays | lanes | {"CACHE": self.slots * self.row_floats}

    @property
    def window_vectors(self) -> int:
        pixels = ceil_div(self.target.lanes * self.taps[-1].size, self.channels * self.taps[-1].outputs)
        return self.target.vectors((pixels + self.lane_taps - 1) * self.channels)

    @property
    def rows_read(self) -> int:
        return min(self.taps[0].size, self.taps[0].outputs * self.tap_counts[0])

    def estimate(self) -> float:
        spreading = self.problem.threads * self.length * self.lane_taps * ENTRY_CYCLES / 2
        return super().estimate() + self.tabulating_cycles + spreading

    def dimensions(self) -> dict[str, int]:
        result = {"LENGTH": self.length, "IN_LENGTH": self.input_length, "CHANNELS": self.channels}
        result |= {"TAPS": self.lane_taps, "SLOT_FLOATS": self.row_floats}
        return result | self.row_dimensions() | self.table_dimensions()


ALGORITHMS = (ResizeAcross, ResizeAlong)
