"""Lays buffers out so that those alive at the same time never overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from layergen.kernels.base import LINE_FLOATS, round_up
from layergen.planning.steps import Buffer

ALLOWED_SLACK = 1.19
MOST_CENTRES = 16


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


def plan_arena(touched: Sequence[Iterable[Buffer]], threads: int) -> list[Block]:
    """`touched` has an entry for each stage.

    Threads share a tensor by rows, and a line that another core wrote last is slow to write. So with several threads
    buffers are centred on one another where that takes little room: each half then stays with the same threads.
    """
    lives: dict[Buffer, tuple[int, int]] = {}
    for stage, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer.space == "arena":
                lives[buffer] = (lives.get(buffer, (stage,))[0], stage)
    tight = _place(lives, len(touched), centring=False)
    if threads == 1:
        return tight
    centred = _place(lives, len(touched), centring=True)
    return centred if arena_floats(centred) <= max(arena_floats(tight), ALLOWED_SLACK * peak_floats(tight)) else tight


def _place(lives: dict[Buffer, tuple[int, int]], stages: int, *, centring: bool) -> list[Block]:
    """Largest first, each around an earlier one's centre or else in the lowest gap that is free for its whole life."""
    blocks = []
    centres: list[int] = []
    alive: list[list[Block]] = [[] for _ in range(stages)]
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: -item[0].floats):
        others = sorted({block for stage in alive[first : last + 1] for block in stage}, key=lambda b: b.offset)
        half = buffer.floats // 2 // LINE_FLOATS * LINE_FLOATS
        starts = [centre - half for centre in centres[:MOST_CENTRES] if centring] + [0, *(b.end for b in others)]
        offset = next(s for s in starts if all(s + buffer.floats <= b.offset or b.end <= s for b in others))
        if offset + half not in centres[:MOST_CENTRES]:
            centres.append(offset + half)
        blocks.append(Block(buffer, offset, first, last))
        for stage_blocks in alive[first : last + 1]:
            stage_blocks.append(blocks[-1])
    return blocks


def arena_floats(blocks: Sequence[Block]) -> int:
    return max((block.end for block in blocks), default=0)


def peak_floats(blocks: Sequence[Block]) -> int:
    """The largest total of buffers alive at once: what a perfect arena would take."""
    changes = sorted([(b.first, b.buffer.floats) for b in blocks] + [(b.last + 1, -b.buffer.floats) for b in blocks])
    peak = total = 0
    for _, change in changes:
        total += change
        peak = max(peak, total)
    return peak
