"""Sums, means, variances, extremes and products along any axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf, lcm, prod
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.sizes import bounds, greater, is_open, typical
from layergen.kernels.base import Problem, headroom
from layergen.kernels.moves import CALL_CYCLES, can_weave, loading_cycles, storing_cycles, weaving_cycles
from layergen.kernels.nest import Loop, Nest, NestSchedule, even_tile, merged_loops, others
from layergen.ops import Reduce

INPUT, OUTPUT = 0, 1
CHUNK = 128  # terms that a sum takes in plainly; their rounding error stays near one part in a million
# To combine the lanes of a vector: by additions, by other means, and after picking out those of one channel.
ADDING_CYCLES, COMBINING_CYCLES, PICKING_CYCLES = 2, 8, 30
ONCE = Loop(1, (1, 1))
IDENTITIES = {"sum": 0.0, "mean": 0.0, "variance": 0.0, "max": -inf, "min": inf, "prod": 1.0}


@dataclass(frozen=True)
class Reduction(NestSchedule[Reduce]):
    """Keeps `running` vectors of results. The fastest reduced loop has `iterations`, and the others make lines."""

    running: int

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        """It reads any type. Its few results are floats."""
        return problem.outputs[0].dtype == DType.FLOAT32

    @property
    def operands(self) -> list[tuple[str, str]]:
        return [(f"const {self.types[INPUT].c_type} *", "x"), ("float *", "y")]

    @cached_property
    def loops(self) -> list[Loop]:
        """In the input's order."""
        views = self.problem.inputs + self.problem.outputs
        return merged_loops(views[INPUT].shape, views, views[INPUT].order)

    @property
    def kept(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.strides[OUTPUT]]

    @property
    def reduced(self) -> list[Loop]:
        return others(self.loops, *self.kept) or [ONCE]

    @property
    def lines(self) -> list[Loop]:
        return self.reduced[:-1]

    @property
    def line_count(self) -> int:
        return prod(loop.size for loop in self.lines)

    @property
    def iterations(self) -> int:
        return self.reduced[-1].size

    @property
    def terms(self) -> int:
        return prod(loop.size for loop in self.reduced)

    @property
    def averages(self) -> bool:
        return self.op.kind in ("mean", "variance")

    @property
    def passes(self) -> int:
        """A variance finds the mean first."""
        return 1 + (self.op.kind == "variance")

    @property
    def headroom(self) -> int:
        return headroom(self.terms) if self.averages else 1

    @property
    def additions(self) -> int:
        """To each running result."""
        return self.line_count * greater(1, self.iterations)

    @property
    def compensated(self) -> bool:
        """At some size."""
        return self.combine == "vec_add" and bounds(self.additions)[1] > 2 * CHUNK

    @property
    def identity(self) -> float:
        return IDENTITIES[self.op.kind]

    @property
    def combine(self) -> str:
        return {"max": "vec_max", "min": "vec_min", "prod": "vec_mul"}.get(self.op.kind, "vec_add")

    @property
    def words(self) -> tuple[str, ...]:
        return (self.combine,)

    @property
    def title(self) -> str:
        return self.op.kind

    def iteration_cycles(self, spacing: int) -> float:
        """The iterations of two results overlap."""
        return self.passes * max(self.target.cpu.fma_latency / 2, self.running * loading_cycles(self.target, spacing))

    def dimensions(self) -> dict[str, int]:
        loops = {"VECTORS": self.running, "LINES": self.line_count, "ITERATIONS": self.iterations, "CHUNK": CHUNK}
        return {"TERMS": self.terms, "HEADROOM": self.headroom} | loops


class Across(Reduction):
    """Each lane has a result of its own."""

    algorithm = "reduce_across"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Across"]:
        if isinstance(problem.op, Reduce) and not problem.band_rows and (single := cls(problem, 1)).kept:
            lanes, most = problem.target.lanes, problem.target.isa.registers // 2
            tiles = [lanes] if single.woven else [even_tile(single.run.size, most >> i, lanes) for i in range(4)]
            yield from (cls(problem, tile // lanes) for tile in dict.fromkeys(tiles))

    @property
    def run(self) -> Loop:
        return self.kept[-1]

    @property
    def woven(self) -> bool:
        """Whether a few terms of each result lie side by side, and those of the next follow at once."""
        dense = self.reduced[-1].strides[INPUT] == 1 and self.run.strides[INPUT] == self.terms
        few = not is_open(self.terms) and can_weave(self.target, self.terms)
        return dense and few and self.passes == 1 and not self.lines

    @property
    def tile(self) -> int:
        return self.running * self.target.lanes

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, self.kept[:-1], [self.run], self.terms, self.tile)

    def estimate(self) -> float:
        each = self.iteration_cycles(self.run.strides[INPUT]) + self.target.fma_cycles
        if self.woven:
            each = loading_cycles(self.target) + weaving_cycles(self.target, self.terms)
        finishing = storing_cycles(self.target, self.run.strides[OUTPUT]) + CALL_CYCLES
        return self.nest.calls * self.vectors(self.run) * (self.terms * each / self.running + finishing)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {
            "TILE": self.tile,
            "SPACING": self.run.strides[INPUT],
            "ITERATION_STEP": self.reduced[-1].strides[INPUT],
            "OUT_STEP": self.run.strides[OUTPUT],
        }

    def describe(self) -> str:
        return f"{self.op.kind} of {self.terms} terms, {min(self.tile, self.run.size)} results at a time"


class Along(Reduction):
    """Vectors lie along the fastest reduced loop, and a few channels within it. Lanes are combined at the end."""

    algorithm = "reduce_along"

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator["Along"]:
        if isinstance(problem.op, Reduce) and not problem.band_rows:
            single, lanes = cls(problem, 1), problem.target.lanes
            channels = single.channels.size
            if channels == 1:
                yield cls(problem, min(4, problem.target.vectors(typical(single.length))))
            else:
                # Whole pixels must fill the vectors, and one vector must hold a channel's share of them.
                period = lcm(channels, lanes) // lanes
                running = period * max(1, min(4, channels) // period)
                if running <= problem.target.isa.registers // 2:
                    yield cls(problem, running)

    @property
    def channels(self) -> Loop:
        """A kept loop that fills the gaps of the fastest reduced one."""
        inner = self.kept[-1] if self.kept else ONCE
        dense = inner.strides[INPUT] == 1 and self.reduced[-1].strides[INPUT] == inner.size
        few = not is_open(inner.size) and inner.size <= 2 * self.target.lanes
        return inner if dense and few and self.passes == 1 else ONCE

    @property
    def spacing(self) -> int:
        return self.reduced[-1].strides[INPUT] // self.channels.size

    @property
    def length(self) -> int:
        return self.reduced[-1].size * self.channels.size

    @property
    def iterations(self) -> int:
        return self.length // (self.running * self.target.lanes)

    @property
    def rest(self) -> int:
        return self.length % (self.running * self.target.lanes)

    @property
    def combine_lanes(self) -> str:
        return f"vec_{'sum' if self.averages else self.op.kind}_lanes"

    @property
    def words(self) -> tuple[str, ...]:
        return self.combine, self.combine_lanes

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.problem, others(self.kept, self.channels) or [ONCE], [], self.terms)

    def estimate(self) -> float:
        line = self.target.vectors(self.length) / self.running * self.iteration_cycles(self.spacing)
        whole = ADDING_CYCLES if self.combine == "vec_add" else COMBINING_CYCLES
        finishing = PICKING_CYCLES * self.channels.size if self.channels.size > 1 else whole
        return self.nest.calls * (self.line_count * line + finishing)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {
            "CHANNELS": self.channels.size,
            "SPACING": self.spacing,
            "REST": self.rest,
            "ITERATION_STEP": self.running * self.target.lanes * self.spacing,
            "OUT_STEP": self.channels.strides[OUTPUT],
        }

    def describe(self) -> str:
        return f"{self.op.kind} of {self.terms} terms, in vectors along {self.length} floats"


ALGORITHMS = (Across, Along)
