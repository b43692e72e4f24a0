"""Lays buffers out so that those alive at the same time never overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from layergen.kernels.base import round_up
from layergen.planning.steps import Buffer
from layergen.signature import ALIGNMENT

LINE_FLOATS = ALIGNMENT // 4


@dataclass(frozen=True)
class Block:
    """A buffer's place in the arena, in floats, and the first and last stage that touch it."""

    buffer: Buffer
    offset: int
    first: int
    last: int

    @property
    def end(self) -> int:
        return self.offset + round_up(self.buffer.floats, LINE_FLOATS)


def plan_arena(touched: Sequence[Iterable[Buffer]]) -> list[Block]:
    """Largest first, each in the lowest gap that is free for its whole life. `touched` has an entry for each stage."""
    lives: dict[Buffer, tuple[int, int]] = {}
    for stage, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer.space == "arena":
                lives[buffer] = (lives.get(buffer, (stage,))[0], stage)
    blocks = []
    alive: list[list[Block]] = [[] for _ in touched]
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: -item[0].floats):
        offset = 0
        for other in sorted({block for stage in alive[first : last + 1] for block in stage}, key=lambda b: b.offset):
            if offset + buffer.floats <= other.offset:
                break
            offset = max(offset, other.end)
        blocks.append(Block(buffer, offset, first, last))
        for stage_blocks in alive[first : last + 1]:
            stage_blocks.append(blocks[-1])
    return blocks


def peak_floats(blocks: Sequence[Block]) -> int:
    """The largest total of buffers alive at once: what a perfect arena would take."""
    changes = sorted([(b.first, b.buffer.floats) for b in blocks] + [(b.last + 1, -b.buffer.floats) for b in blocks])
    peak = total = 0
    for _, change in changes:
        total += change
        peak = max(peak, total)
    return peak
