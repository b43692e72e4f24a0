"""Resizing, gathers and adaptive averages, driven by tables."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any, ClassVar

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.sizes import is_open
from layergen.kernels.base import Problem, ceil_div, round_up
from layergen.kernels.moves import CALL_CYCLES, loading_cycles, storing_cycles
from layergen.kernels.nest import Loop, Nest, NestSchedule, counter_view, even_tile, merged_loops, others
from layergen.kernels.resampling.tables import Table, tap_arrays
from layergen.kernels.view import View
from layergen.ops import Op, Resample

INPUT, OUTPUT = 0, 1
MOST_SLOTS = 256  # their tags are on the stack
MOST_LANE_TAPS = 2**16  # in a row; more would swell the C
RAW_VECTORS = 64  # in a tile that needs no registers
TAP_CYCLES = 2  # to look up a tap
VECTOR_CYCLES, ROW_CYCLES = 2.5, 3  # to place a vector of a row and store it, and to look up an output row


class Resampling(NestSchedule[Any]):
    """Its views are the input, held still along resampled axes, the output, and a counter for each table."""

    title = "resample"
    operation: ClassVar[type[Op]] = Resample

    @cached_property
    def taps(self) -> list[Any]:
        """From the output's slower axis to its faster."""
        return sorted(self.op.tables, key=lambda taps: self.problem.outputs[0].order.index(taps.axis))

    @cached_property
    def loops(self) -> list[Loop]:
        return self.resampled_loops

    @property
    def resampled_loops(self) -> list[Loop]:
        (source,), (output,) = self.problem.inputs, self.problem.outputs
        axes = [taps.axis for taps in self.taps]
        still = View(output.shape, tuple(0 if axis in axes else stride for axis, stride in enumerate(source.strides)))
        views = [still, output, *(counter_view(output.shape, axis) for axis in axes)]
        return merged_loops(output.shape, views, output.order)

    @property
    def once(self) -> Loop:
        return Loop(1, (1, 1) + (0,) * len(self.taps))

    @property
    def input_strides(self) -> list[int]:
        return [self.problem.inputs[0].strides[taps.axis] for taps in self.taps]

    @property
    def operands(self) -> list[tuple[str, str]]:
        tensors = (f"const {self.types[INPUT].c_type} *", "x"), (f"{self.types[OUTPUT].c_type} *", "y")
        return [*tensors, *(("ptrdiff_t ", f"o{t}") for t in range(len(self.taps)))]

    @cached_property
    def tables(self) -> list[Table]:
        return [Table.of(*tap_arrays(taps)) for taps in self.taps]

    @property
    def exact(self) -> bool:
        return not self.op.accumulate and all(table.selects for table in self.tables)

    @property
    def tap_counts(self) -> list[int]:
        return [taps.taps for taps in self.taps]

    def describe_taps(self) -> str:
        return " by ".join(map(str, self.tap_counts)) + " taps"


class Across(Resampling):
    """Vectors lie along an axis that has no table. It solves every problem."""

    algorithm = "resample_across"

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        """It reads any type. It writes floats, or what it only selects in the type that it has."""
        floats = problem.outputs[0].dtype == DType.FLOAT32
        return isinstance(problem.op, cls.operation) and (floats or cls(problem).raw)

    @property
    def raw(self) -> bool:
        """Whether it moves elements that are not floats, as they are."""
        return self.types[INPUT] == self.types[OUTPUT] != DType.FLOAT32 and self.exact

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Across"]:
        if isinstance(problem.op, cls.operation) and not problem.band_rows:
            yield cls(problem)

    @cached_property
    def run(self) -> Loop:
        return next((loop for loop in reversed(self.loops) if not any(loop.strides[2:])), self.once)

    @property
    def tile(self) -> int:
        return even_tile(self.run.size, RAW_VECTORS if self.raw else self.target.isa.registers // 4, self.target.lanes)

    @property
    def terms(self) -> int:
        return prod(self.tap_counts)

    @property
    def sums_by_line(self) -> bool:
        """Many terms are summed more accurately in two stages."""
        return is_open(self.terms) or self.terms > 16

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, others(self.loops, self.run), [self.run], grain=self.tile)

    def estimate(self) -> float:
        target, (step, output_step, *_) = self.target, self.run.strides
        if self.raw:
            pieces = ceil_div(self.run.size * self.types[INPUT].size, target.isa.vector_bytes)
            cycles = pieces * storing_cycles(target) if step == output_step == 1 else self.run.size
            return self.nest.calls * (2 * CALL_CYCLES + cycles)
        load = loading_cycles(target, step) / (2 if step == 1 else 1)  # neighbouring outputs bring some into L1
        store = storing_cycles(target, output_step) * (1 + self.op.accumulate / 2)
        each = self.terms * (load + TAP_CYCLES * target.lanes / self.tile) + store
        return self.nest.calls * (2 * CALL_CYCLES + self.vectors(self.run) * each)

    def dimensions(self) -> dict[str, int]:
        steps = {"IN_STEP": self.run.strides[INPUT], "OUT_STEP": self.run.strides[OUTPUT]}
        steps |= {f"AXIS{t}_STEP": stride for t, stride in enumerate(self.input_strides)}
        return {"TILE": self.tile, "VECTORS": self.tile // self.target.lanes} | steps

    def describe(self) -> str:
        return f"{self.describe_taps()}, on runs of {self.run.size}"


class Rowwise(Resampling):
    """Permutes rows, of pixels with a few channels at most. With two tables it then blends those rows."""

    @property
    def has_rows(self) -> bool:
        if not self.row_loops or is_open(self.channels) or self.channels >= self.target.lanes:
            return False
        pixels, *within = self.row_loops
        dense = pixels.strides[OUTPUT] == self.input_strides[-1] == self.channels
        return dense and all(loop.strides[:2] == (1, 1) for loop in within)

    @property
    @abstractmethod
    def window_vectors(self) -> int:
        """How many vectors hold all that a vector of outputs reads. Past two, it gathers."""

    @property
    @abstractmethod
    def rows_read(self) -> int: ...

    @property
    @abstractmethod
    def slots(self) -> int:
        """Enough that the rows which one output row blends never share a slot."""

    @property
    def row_loops(self) -> list[Loop]:
        """The loop of the last table, and those inside it."""
        return next((self.loops[i:] for i, loop in enumerate(self.loops) if loop.strides[-1]), [])

    @property
    def channels(self) -> int:
        return prod(loop.size for loop in self.row_loops[1:])

    @property
    def length(self) -> int:
        """Of an output row, in floats."""
        return self.row_loops[0].size * self.channels

    @property
    def lane_taps(self) -> int:
        return self.tap_counts[-1]

    @property
    def input_length(self) -> int:
        return self.problem.inputs[0].shape[self.taps[-1].axis] * self.channels

    @property
    def row_table(self) -> Table | None:
        return self.tables[0] if len(self.taps) == 2 else None

    @cached_property
    def nest(self) -> Nest:
        around = others(self.loops, *self.row_loops)
        if not self.row_table:
            return Nest.of(self.problem, around or [self.once], [], self.length)
        rows = next((loop for loop in around if loop.strides[2]), self.once)
        return Nest.of(self.problem, others(around, rows), [rows], self.length, 1)

    def estimate(self) -> float:
        target, vectors = self.target, self.target.vectors(self.length)
        tap = (self.window_vectors + 1) * target.fma_cycles if self.window_vectors <= 2 else target.lanes
        row = 2 * CALL_CYCLES + vectors * (VECTOR_CYCLES + self.lane_taps * tap)
        if not self.row_table:
            return self.nest.calls * row
        blend = ROW_CYCLES + vectors * storing_cycles(target)
        blend += self.row_table.taps * (TAP_CYCLES + vectors * target.fma_cycles)
        return self.nest.calls * (self.rows_read * row + self.nest.inner[0].size * blend)

    def row_dimensions(self) -> dict[str, int]:
        if not self.row_table:
            return {}
        steps = {"IN_ROW": self.input_strides[0], "OUT_ROW": self.nest.inner[0].strides[OUTPUT]}
        return {"SLOTS": self.slots, "ROW_TAPS": self.row_table.taps} | steps

    def describe(self) -> str:
        return f"{self.describe_taps()}, {'permuting' if self.window_vectors <= 2 else 'gathering'} along rows"


class Along(Rowwise):
    """Its tables list what repeats along a row once."""

    algorithm = "resample_along"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Along"]:
        if isinstance(problem.op, Resample) and not problem.band_rows and (schedule := cls(problem)).fits:
            yield schedule

    @property
    def fits(self) -> bool:
        return self.has_rows and self.length * self.lane_taps <= MOST_LANE_TAPS and self.slots <= MOST_SLOTS

    @property
    def rows_read(self) -> int:
        return len({index for indices in self.taps[0].indices for index in indices})

    @property
    def rest(self) -> int:
        return self.length % self.target.lanes

    @property
    def short_rows(self) -> bool:
        return self.target.vectors(self.length) <= 8 and self.lane_taps <= 2

    @cached_property
    def by_vector(self) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and weights with axes vector, tap and lane. Lanes past the row's end repeat the last."""
        inputs, weights = tap_arrays(self.taps[-1])
        cells = np.minimum(np.arange(round_up(self.length, self.target.lanes)), self.length - 1)
        pixel, channel = np.divmod(cells.reshape(-1, self.target.lanes), self.channels)
        return (inputs[pixel] * self.channels + channel[..., None]).swapaxes(1, 2), weights[pixel].swapaxes(1, 2)

    @cached_property
    def window_vectors(self) -> int:
        return self.target.vectors(int(np.ptp(self.by_vector[0], axis=(1, 2)).max()) + 1)

    @property
    def window(self) -> int:
        return min(self.input_length, self.window_vectors * self.target.lanes)

    @cached_property
    def vector_table(self) -> Table:
        """An entry is a vector. Its inputs are the start of its window and then those of each tap's lanes.

        A last weight marks a vector that is not full, so that it is never taken for a repeat.
        """
        inputs, weights = (array.reshape(len(array), -1) for array in self.by_vector)
        starts = np.minimum(inputs.min(axis=1), self.input_length - self.window)
        partial = np.arange(len(inputs)) >= self.length // self.target.lanes
        return Table.of(np.column_stack([starts, inputs]), np.column_stack([weights, partial]))

    @property
    def stretches(self) -> list[tuple[range, range]]:
        """The row's whole vectors, in order: the laps of `vector_table` that each stretch is in, and its entries."""
        table = self.vector_table
        entries = range(len(table.inputs) - bool(self.rest))
        if table.laps == 1:
            return [(range(1), entries)] if entries else []
        laps, tail = range(table.laps), table.prefix + table.period
        parts = [(laps[:1], entries[: table.prefix]), (laps, entries[table.prefix : tail]), (laps[-1:], entries[tail:])]
        return [(laps, entries) for laps, entries in parts if entries]

    @property
    def starts(self) -> list[list[int]]:
        return [entry[:1] for entry in self.vector_table.inputs]

    @property
    def lanes(self) -> list[list[int]]:
        entries = np.array(self.vector_table.inputs)
        return (entries[:, 1:] - entries[:, :1]).reshape(-1, self.target.lanes).tolist()

    @property
    def lane_weights(self) -> list[list[float]]:
        return np.array(self.vector_table.weights)[:, :-1].reshape(-1, self.target.lanes).tolist()

    @cached_property
    def slots(self) -> int:
        if not self.row_table:
            return 0
        return 1 << int(np.ptp(self.row_table.inputs, axis=1).max()).bit_length()

    @property
    def scratch_bytes(self) -> int:
        return self.slots * self.target.vectors(self.length) * self.target.isa.vector_bytes

    def dimensions(self) -> dict[str, int]:
        table = self.vector_table
        result = {"WHOLE": self.length - self.rest, "REST": self.rest, "WINDOW": self.window, "TAPS": self.lane_taps}
        result |= {"PERIOD": table.period, "LAPS": table.laps, "ADVANCE": table.advance}
        if self.row_table:
            result |= {"SLOTS": self.slots, "SLOT_FLOATS": self.scratch_bytes // DType.FLOAT32.size // self.slots}
        return result | self.row_dimensions()


ALGORITHMS = (Across, Along)
