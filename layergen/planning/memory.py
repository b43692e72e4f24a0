"""Lays buffers out so that those alive at the same time never overlap."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from layergen.kernels.base import LINE_FLOATS, round_up
from layergen.planning.steps import Buffer

SLACK = 1.05  # over the peak alive, at which no other order of placing is tried
CENTRED_SLACK = 1.19
# Orders of placing, from a buffer's floats and its first and last stage. Each is best for some networks.
PRIORITIES: tuple[Callable[[int, int, int], float], ...] = (
    lambda floats, first, last: floats,
    lambda floats, first, last: floats * (last - first + 1),
    lambda floats, first, last: last - first + floats / 2**40,
    lambda floats, first, last: -first,
    lambda floats, first, last: last,
)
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
    tight: list[Block] = []
    for centring, priority in product(dict.fromkeys([threads > 1, False]), PRIORITIES):
        ranks = {buffer: priority(buffer.floats, *life) for buffer, life in lives.items()}
        order = sorted(lives, key=ranks.__getitem__, reverse=True)
        blocks = _place({buffer: lives[buffer] for buffer in order}, len(touched), centring=centring)
        if arena_floats(blocks) <= (CENTRED_SLACK if centring else SLACK) * peak_floats(blocks):
            return blocks
        tight = min(tight or blocks, blocks, key=arena_floats)
    return tight


def _place(lives: dict[Buffer, tuple[int, int]], stages: int, *, centring: bool) -> list[Block]:
    """In turn, each around an earlier one's centre or else in the lowest gap that is free for its whole life."""
    blocks = []
    centres: list[int] = []
    alive: list[list[Block]] = [[] for _ in range(stages)]
    for buffer, (first, last) in lives.items():
        others = sorted({block for stage in alive[first : last + 1] for block in stage}, key=lambda b: b.offset)
        half = buffer.floats // 2 // LINE_FLOATS * LINE_FLOATS
        starts = [centre - half for centre in centres[:MOST_CENTRES] if centring and centre >= half] + [
            0,
            *(b.end for b in others),
        ]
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
