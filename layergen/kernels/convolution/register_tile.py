"""The register tile that every convolution and matrix product is built on.

It keeps MR rows of sums in registers, each a few vectors wide. For each term it loads those vectors of one operand,
broadcasts MR values of the other, and multiplies every vector by every value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layergen.common.dtypes import DType
from layergen.targets import Target

MOST_ROWS = 14  # each takes an offset from a general register
VECTORS = (1, 2, 3, 4, 6)
HICCUP = 0.6  # cycles a step, for a tile with no sums to spare while others wait
LOAD_FRICTION, L2_FRICTION = 0.03, 1 / 700  # cycles a load and a byte from L2, even while they are not the limit
PAIRED_GAIN = {2: 1.2, 3: 1.27}  # by a tile's vectors, measured on Zen 5


@dataclass(frozen=True)
class Dot:
    """One multiply-add instruction: each lane of `sums` takes in `terms` products of `operand`s. The rest is its C."""

    operand: DType
    terms: int
    sums: str
    zero: str
    load: str
    broadcast: str
    multiply_add: str
    accumulate: str  # the same in the sum's own register, for a tile that needs them all
    add: str  # of operands, for pairing
    last_arguments: str = ""  # of both multiply-adds

    @property
    def words(self) -> tuple[str, ...]:
        return self.sums, self.zero, self.load, self.broadcast, self.multiply_add, self.add


FLOAT32 = Dot(DType.FLOAT32, 1, "vec", "vec_zero", "vec_load", "vec_splat", "vec_fma", "vec_accumulate", "vec_add")
INT16 = Dot(
    DType.INT16, 2, "ivec", "ivec_zero", "ivec_load", "ivec_splat", "halves_dot", "halves_dot", "halves_add", ", fused"
)
BYTES = replace(INT16, operand=DType.UINT8, terms=4, multiply_add="bytes_dot", accumulate="bytes_dot")


@dataclass(frozen=True)
class RegisterTile:
    target: Target
    mr: int
    vectors: int
    dot: Dot = FLOAT32

    @staticmethod
    def largest(target: Target, most_vectors: int, dot: Dot = FLOAT32) -> Iterator[RegisterTile]:
        """For each number of vectors, the tile with the most rows that fits the registers."""
        for vectors in VECTORS:
            mr = min(MOST_ROWS, (target.isa.registers - 1) // vectors - 1)
            if mr and vectors <= most_vectors:
                yield RegisterTile(target, mr, vectors, dot)

    @property
    def nr(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def sums(self) -> int:
        return self.mr * self.vectors

    @property
    def row_bytes(self) -> int:
        """Of the vectors that one step loads."""
        return self.vectors * self.target.isa.vector_bytes

    @property
    def starved(self) -> bool:
        """Whether it has so few sums that the multipliers are idle for more than half of the time."""
        return 2 * self.sums * self.target.fma_cycles < self.target.cpu.fma_latency

    def cycles(self, *, split_loads: bool = False, from_l2: int = 0) -> float:
        """For one step of its sums, which reads `from_l2` bytes that are not in L1."""
        target, loads = self.target, self.mr + self.vectors * (1 + split_loads)
        each = target.fma_cycles if self.dot is FLOAT32 else target.int16_cycles
        issuing = max(self.sums * each, loads * target.load_cycles)
        waiting = max(target.cpu.fma_latency + HICCUP, from_l2 / target.cpu.l3_rate)
        return max(issuing, waiting) + LOAD_FRICTION * loads + L2_FRICTION * from_l2
