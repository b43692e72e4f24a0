"""Attention for a block of queries at a time, over chunks of keys whose scores stay in L1.

Vectors lie along the queries, so the softmax combines no lanes, and a head of any size fills them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import lcm
from typing import Any, ClassVar

from layergen.common.dtypes import DType
from layergen.common.sizes import is_open, typical
from layergen.kernels.base import LINE_BYTES, Problem, ceil_div, even_size, headroom, round_up
from layergen.kernels.convolution.common import cut_panels
from layergen.kernels.convolution.int16 import TERMS, Int16Sums
from layergen.kernels.convolution.register_tile import FLOAT32, INT16, Dot, RegisterTile
from layergen.kernels.costs import expression_cycles
from layergen.kernels.nest import Loop, Nest, NestSchedule, merged_loops
from layergen.kernels.view import View
from layergen.ops import Attention, Expr, X

MOST_VECTORS, MOST_ROWS = 4, 12
MOST_KEYS = 128  # in a chunk; in 16 bits, more would leave each value too few bits
SCORES_SHARE = 0.75  # of L1
TILE_CYCLES, STORE_CYCLES, TRANSPOSING_CYCLES = 10, 1, 4  # for a tile, for each of its sums, and for a vector
SCALING_CYCLES = 4  # for a vector of keys or values


@dataclass(frozen=True)
class BlockedAttention(NestSchedule[Attention]):
    """A tile has `nr` queries, by at most `mr` keys or channels of the values."""

    mr: int
    nr: int

    algorithm = "attention"
    dot: ClassVar[Dot] = FLOAT32
    power_operations: ClassVar[int] = 11  # for a vector of the softmax

    @classmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[BlockedAttention]:
        views = *problem.inputs, *problem.outputs
        if isinstance(problem.op, Attention) and not problem.band_rows and all(view.runs_along(-1) for view in views):
            queries, width = problem.outputs[0].shape[-2:]
            if not is_open(problem.inputs[0].shape[-1], width):
                yield from cls.tilings(problem, min(MOST_VECTORS, problem.target.vectors(typical(queries))))

    @classmethod
    def tilings(cls, problem: Problem[Attention], most_vectors: int) -> Iterator[BlockedAttention]:
        for tile in RegisterTile.largest(problem.target, most_vectors):
            yield cls(problem, min(MOST_ROWS, tile.mr), tile.nr)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Queries, keys, the channels of both, and those of the values."""
        (queries, depth), (keys, width) = self.problem.inputs[0].shape[-2:], self.problem.inputs[2].shape[-2:]
        return queries, keys, depth, width

    @property
    def masks(self) -> tuple[View, ...]:
        return self.problem.inputs[3:]

    @property
    def masked(self) -> bool:
        return self.op.masking != X

    def tile(self, dot: Dot = FLOAT32) -> RegisterTile:
        return RegisterTile(self.target, self.mr, self.target.vectors(self.nr), dot)

    @property
    def tiles(self) -> tuple[RegisterTile, ...]:
        """In float32, and then in any other arithmetic that it uses."""
        return tuple(map(self.tile, dict.fromkeys((FLOAT32, self.dot))))

    @property
    def words(self) -> tuple[str, ...]:
        return FLOAT32.words + self.dot.words

    @property
    def last_vectors(self) -> int:
        """In a last block that has functions of its own, or 0. Open queries are padded to that or to a whole one."""
        queries, full = self.sizes[0], self.target.vectors(self.nr)
        return self.target.vectors(typical(queries) % self.nr) % full or int(is_open(queries) and full > 1)

    @property
    def chunk(self) -> int:
        """Keys, in whole tiles and whole steps of 16 bits."""
        grain = lcm(self.mr, 4)
        most = min(MOST_KEYS, int(SCORES_SHARE * self.target.cpu.l1) // self.tile().row_bytes)
        keys = most if is_open(self.sizes[1]) else round_up(self.sizes[1], grain)
        return grain * even_size(max(1, keys // grain), max(1, most // grain))

    @property
    def mixed_rows(self) -> int:
        return even_size(self.sizes[3], self.mr)

    @cached_property
    def nest(self) -> Nest:
        (queries, _, _, *masks), (result,) = self.problem.inputs, self.problem.outputs
        heads = merged_loops(result.shape, (*self.problem.inputs, result), range(len(result.shape) - 2))
        rows = Loop(self.sizes[0], (queries.strides[-2], 0, 0, *(view.strides[-2] for view in (*masks, result))))
        return Nest(tuple(heads), (), (rows,), rows, self.nr)

    @property
    def scratch_bytes(self) -> int:
        _, _, depth, width = self.sizes
        return (depth + width + self.chunk * (1 + len(self.masks))) * self.tile().row_bytes

    @property
    def title(self) -> str:
        return "attention"

    def estimate(self) -> float:
        blocks = cut_panels(self.sizes[0], self.nr, self.target.lanes)
        cycles = sum(block.count * self._block_cycles(self.target.vectors(block.width)) for block in blocks)
        queries, result = self.problem.inputs[0], self.problem.outputs[0]
        # Heads are nearly always joined again the way that they were cut, which takes a copy from any other layout.
        joining = self.target.vectors(result.size) * (result != result.compact(queries.order))
        return cycles * self.nest.calls + joining

    def sums_cycles(self, tile: RegisterTile, terms: int) -> float:
        from_l2 = tile.row_bytes * (terms * tile.row_bytes > self.target.cpu.l1)
        return terms * tile.cycles(from_l2=from_l2) + tile.sums * STORE_CYCLES

    def _block_cycles(self, vectors: int) -> float:
        _, keys, depth, width = self.sizes

        def product(rows: int, most: int, terms: int) -> float:
            panels = cut_panels(rows, most, 1)
            tiles = [(panel.count, RegisterTile(self.target, panel.width, vectors, self.dot)) for panel in panels]
            return sum(count * (self.sums_cycles(tile, terms) + TILE_CYCLES) for count, tile in tiles)

        products = product(keys, self.mr, depth) + keys / self.chunk * product(width, self.mixed_rows, self.chunk)
        softmax = self.power_operations * self.target.fma_cycles + expression_cycles(self.op.masking)
        transposed = depth + width + keys * sum(mask.shape[-2] > 1 for mask in self.masks)
        return products + vectors * (keys * softmax + transposed * TRANSPOSING_CYCLES)

    def dimensions(self) -> dict[str, int]:
        queries, keys, values = self.problem.inputs[:3]
        return {
            **dict(zip(("QUERIES", "KEYS", "DEPTH", "WIDTH"), self.sizes)),
            "MR": self.mr,
            "MIXED_ROWS": self.mixed_rows,
            "NR": self.nr,
            "CHUNK": self.chunk,
            "HEADROOM": headroom(self.sizes[1]),
            "QUERY_ROW": queries.strides[-2],
            "KEY_ROW": keys.strides[-2],
            "VALUE_ROW": values.strides[-2],
            "OUT_ROW": self.problem.outputs[0].strides[-2],
        }

    def describe(self) -> str:
        return f"blocks of {self.nr} queries, by chunks of {self.chunk} keys"


@dataclass(frozen=True)
class ScaledAttention(BlockedAttention):
    """Both products in 16 bits. A block whose data cannot bear that is computed again in float32."""

    paired: bool

    algorithm = "scaled_attention"
    precisions = ("16bit",)
    dot = INT16
    power_operations = 6

    @classmethod
    def tilings(cls, problem: Problem[Attention], most_vectors: int) -> Iterator[BlockedAttention]:
        if _keeps_errors(problem.op.masking):
            for sums in Int16Sums.forms(problem.target, max(problem.inputs[0].shape[-1], TERMS.start)):
                for tile in sums.largest_tiles(most_vectors):
                    yield cls(problem, min(MOST_ROWS, tile.mr), tile.nr, sums.paired)

    @property
    def score_sums(self) -> Int16Sums:
        return Int16Sums(self.target, self.sizes[2], self.paired)

    @property
    def key_pitch(self) -> int:
        return self.score_sums.steps * (1 + self.paired)

    @property
    def pitch(self) -> int:
        """Of scaled values, and of their levels."""
        return round_up(self.sizes[3], self.target.lanes)

    @property
    def scratch_bytes(self) -> int:
        keys, lanes = self.sizes[1], self.target.lanes
        value_rows = 2 * ceil_div(keys, 4) + ceil_div(keys, self.chunk) * (1 + self.paired) + 1
        key_words = self.key_pitch * (self.nr + keys) + self.paired * round_up(keys, lanes) + lanes
        pointers = 2 * LINE_BYTES * is_open(keys)
        return super().scratch_bytes + pointers + (key_words + value_rows * self.pitch) * DType.INT32.size

    def sums_cycles(self, tile: RegisterTile, terms: int) -> float:
        return Int16Sums(self.target, terms, self.paired).cycles(tile)

    def estimate(self) -> float:
        _, keys, depth, width = self.sizes
        vectors = keys * (1 + self.target.vectors(depth) + self.target.vectors(width))
        return super().estimate() + SCALING_CYCLES * vectors * (self.nest.calls + self.problem.threads - 1)

    def dimensions(self) -> dict[str, int]:
        scaled = {"STEPS": self.score_sums.steps, "PAIRED": int(self.paired)}
        return super().dimensions() | scaled | {"KEY_PITCH": self.key_pitch, "PITCH": self.pitch}

    def describe(self) -> str:
        return f"{super().describe()}, {self.score_sums.describe()}"


def _keeps_errors(masking: Expr) -> bool:
    """Whether it only adds to a score, or selects it, so that it cannot magnify the score's error."""
    dependent = [part for part in masking.operands if X in part.walk()]
    selects = masking.function == "if_greater" and not any(X in part.walk() for part in masking.operands[:2])
    adds = masking.function in ("add", "sub") and len(dependent) == 1
    return not dependent or ((selects or adds) and all(map(_keeps_errors, dependent)))


ALGORITHMS = (BlockedAttention, ScaledAttention)
