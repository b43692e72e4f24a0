"""Lays buffers out so that those alive at the same time never overlap."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, product

from layergen.common.sizes import greater, named
from layergen.kernels.base import LINE_BYTES, round_up
from layergen.planning.steps import Buffer

SLACK = 1.05  # over the peak alive, at which no other order of placing is tried
CENTRED_SLACK = 1.19
# Orders of placing, from a buffer's size and its first and last stage. Each is best for some networks.
PRIORITIES: tuple[Callable[[int, int, int], float], ...] = (
    lambda size, first, last: size,
    lambda size, first, last: size * (last - first + 1),
    lambda size, first, last: last - first + size / 2**42,
    lambda size, first, last: -first,
    lambda size, first, last: last,
)
MOST_CENTRES = 16
PAIRS_PER_BUFFER = 48  # of buffers alive together, up to which those orders are tried; a DenseNet has under 30

Lives = dict[Buffer, tuple[int, int]]  # the first and last stage that touch each


@dataclass(frozen=True)
class Allocation:
    """A buffer's offset in the arena, in bytes, and the first and last stage that touch it."""

    buffer: Buffer
    offset: int
    first: int
    last: int

    @property
    def end(self) -> int:
        return self.offset + round_up(self.buffer.typical_bytes, LINE_BYTES)


def plan_arena(touched: Sequence[Iterable[Buffer]], threads: int) -> list[Allocation]:
    """`touched` has an entry for each stage.

    Threads share a tensor by rows, and a line that another core wrote last is slow to write. So with several threads
    buffers are centred on one another where that takes little room: each half then stays with the same threads.
    """
    lives: Lives = {}
    for stage, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer.space == "arena":
                lives[buffer] = (lives.get(buffer, (stage,))[0], stage)
    neighbours = _neighbours(lives)
    if neighbours is None:
        return min(_sweep(lives, backwards=False), _sweep(lives, backwards=True), key=arena_bytes)
    tight: list[Allocation] = []
    for centring, priority in product(dict.fromkeys([threads > 1, False]), PRIORITIES):
        ranks = {buffer: priority(buffer.typical_bytes, *life) for buffer, life in lives.items()}
        order = sorted(lives, key=ranks.__getitem__, reverse=True)
        arena = _first_fit({buffer: lives[buffer] for buffer in order}, neighbours, centring=centring)
        if arena_bytes(arena) <= (CENTRED_SLACK if centring else SLACK) * peak_bytes(arena):
            return arena
        tight = min(tight or arena, arena, key=arena_bytes)
    return tight


def _neighbours(lives: Lives) -> dict[Buffer, list[Buffer]] | None:
    """For each buffer, those that are alive at some stage with it; or None if there are too many to go through."""
    neighbours: dict[Buffer, list[Buffer]] = {}
    alive: list[Buffer] = []
    pairs = 0
    for buffer, (first, _) in lives.items():
        alive = [other for other in alive if lives[other][1] >= first]
        pairs += len(alive)
        if pairs > PAIRS_PER_BUFFER * len(lives):
            return None
        neighbours[buffer] = alive.copy()
        for other in alive:
            neighbours[other].append(buffer)
        alive.append(buffer)
    return neighbours


def _first_fit(lives: Lives, neighbours: dict[Buffer, list[Buffer]], *, centring: bool) -> list[Allocation]:
    """In turn, each around an earlier one's centre or else in the lowest gap that is free for its whole life."""
    arena = []
    centres: list[int] = []
    spans: dict[Buffer, tuple[int, int]] = {}
    for buffer, life in lives.items():
        taken = sorted(spans[other] for other in neighbours[buffer] if other in spans)
        half = buffer.typical_bytes // 2 // LINE_BYTES * LINE_BYTES
        centred = (centre - half for centre in centres if centring and centre >= half)
        offset = next((start for start in centred if _first_gap(taken, start, buffer.typical_bytes) == start), None)
        arena.append(
            Allocation(buffer, _first_gap(taken, 0, buffer.typical_bytes) if offset is None else offset, *life)
        )
        spans[buffer] = arena[-1].offset, arena[-1].end
        if len(centres) < MOST_CENTRES and arena[-1].offset + half not in centres:
            centres.append(arena[-1].offset + half)
    return arena


def _first_gap(taken: list[tuple[int, int]], offset: int, size: int) -> int:
    """The first offset from `offset` on that is clear of the sorted spans."""
    for start, end in taken:
        if offset + size <= start:
            break
        offset = max(offset, end)
    return offset


def _sweep(lives: Lives, *, backwards: bool) -> list[Allocation]:
    """As an allocator would, stage by stage. That takes no longer however many buffers are alive at once."""
    events = []
    for buffer, (first, last) in lives.items():
        born, dies = (-last, -first) if backwards else (first, last)
        events += [((born, False, -dies), buffer), ((dies, True, 0), buffer)]  # the longest lived go lowest
    heap = _Heap()
    arena: dict[Buffer, Allocation] = {}
    for (_, dying, _), buffer in sorted(events, key=lambda event: event[0]):
        if dying:
            heap.release(arena[buffer].offset, arena[buffer].end)
        else:
            arena[buffer] = Allocation(buffer, heap.take(round_up(buffer.typical_bytes, LINE_BYTES)), *lives[buffer])
    return list(arena.values())


class _Heap:
    """A best-fit allocator. All is free from `top` on, and below it only the gaps are."""

    def __init__(self) -> None:
        self.top = 0
        self.gaps: list[tuple[int, int]] = []  # sizes and starts, in order
        self.ends: dict[int, int] = {}  # by start
        self.starts: dict[int, int] = {}  # by end

    def take(self, size: int) -> int:
        index = bisect_left(self.gaps, (size, 0))
        if index == len(self.gaps):
            self.top += size
            return self.top - size
        start, end = self._remove(self.gaps[index][1])
        if start + size < end:
            self.release(start + size, end)
        return start

    def release(self, start: int, end: int) -> None:
        if start in self.starts:
            start, _ = self._remove(self.starts[start])
        if end in self.ends:
            _, end = self._remove(end)
        if end == self.top:
            self.top = start
        else:
            insort(self.gaps, (end - start, start))
            self.ends[start], self.starts[end] = end, start

    def _remove(self, start: int) -> tuple[int, int]:
        end = self.ends.pop(start)
        del self.starts[end], self.gaps[bisect_left(self.gaps, (end - start, start))]
        return start, end


def open_layout(arena: Sequence[Allocation]) -> tuple[dict[Buffer, int], int]:
    """Offsets for any size, and the total. Each buffer starts above those that it lay above at the typical size."""
    arena = sorted(arena, key=lambda allocation: allocation.offset)
    offsets: dict[Buffer, int] = {}
    under: list[set[int]] = []

    def top(lower: Iterable[int], name: str) -> tuple[int, set[int]]:
        """Where some buffers end, and all that lie under that."""
        end, covered = [0], set[int]()
        for index in sorted(lower, reverse=True):
            if index not in covered:
                end.append(offsets[arena[index].buffer] + round_up(arena[index].buffer.bytes, LINE_BYTES))
                covered |= {index, *under[index]}
        return named(name, reduce(greater, end[1:] or end)), covered

    for number, own in enumerate(arena):
        alive = (
            index for index, other in enumerate(arena[:number]) if other.first <= own.last and own.first <= other.last
        )
        offsets[own.buffer], covered = top(alive, f"where tensor {number} starts")
        under.append(covered)
    return offsets, top(range(len(arena)), "where the tensors end")[0]


def arena_bytes(arena: Sequence[Allocation]) -> int:
    return max((allocation.end for allocation in arena), default=0)


def peak_bytes(arena: Sequence[Allocation]) -> int:
    """The largest total of buffers alive at once: what a perfect arena would take."""
    changes = sorted(
        [(a.first, a.buffer.typical_bytes) for a in arena] + [(a.last + 1, -a.buffer.typical_bytes) for a in arena]
    )
    return max(accumulate(change for _, change in changes), default=0)
