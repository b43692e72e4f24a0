"""The kinds of kernel, and how each shares its work among threads. Each has a template in templates/cuda/."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import ClassVar, Literal, NamedTuple

from layergen.ops import Axis

BLOCK = 256  # threads
WARP = 32
BUSY_THREADS = 2**17  # about what a large GPU holds at once
MOST_UNROLLED = 36  # windows that a thread of a backward pass visits
MOST_FLOAT_TERMS = 512  # a longer serial sum is kept in double, to stay within the accuracy rules
SECTOR = 8  # floats in the least that is fetched from memory

Rule = Literal["sum", "skip_nan", "keep_nan"]  # a sum, Darknet's maximum or PyTorch's


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def pack_size(count: int) -> int:
    """The floats in the widest access that tiles this many."""
    return next(size for size in (4, 2, 1) if count % size == 0)


@dataclass(frozen=True)
class Slide:
    """Windows along one axis of `size` cells. An average counts the taps that fall in `counted`."""

    size: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    counted: tuple[int, int] | None = None
    weights: tuple[float, ...] = ()  # of a blur's taps

    @staticmethod
    def of(axis: Axis, size: int, margins: tuple[int, int] | None = None) -> Slide:
        counted = None if margins is None else (-margins[0], size + margins[1])
        return Slide(size, axis.output_size(size), axis.kernel, axis.stride, axis.dilation, axis.before, counted)

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def copies(self) -> bool:
        return (self.outputs, self.kernel, self.stride, self.before) == (self.size, 1, 1, 0)

    def span(self, outputs: int) -> int:
        """The cells under that many windows in a row."""
        return (outputs - 1) * self.stride + self.extent

    def windows(self, cells: int) -> int:
        """The most that meet a run of that many cells, which starts at a multiple of its length."""
        starts = range(self.before, self.before + min(self.size, cells * self.stride), cells)
        if len(starts) > WARP:  # a bound will do
            return min(self.outputs, (self.extent + cells - 2) // self.stride + 1)
        most = max((start + cells - 1) // self.stride - (start - self.extent) // self.stride for start in starts)
        return max(1, min(self.outputs, most))


class Images(NamedTuple):
    """A tensor as [outer][y][x][inner], and its windows. `inner` is the channels in NHWC, and 1 in NCHW."""

    outer: int
    y: Slide
    x: Slide
    inner: int

    @property
    def cells(self) -> int:
        return self.outer * self.y.size * self.x.size * self.inner

    @property
    def outputs(self) -> int:
        return self.outer * self.y.outputs * self.x.outputs * self.inner


@dataclass(frozen=True)
class Step:
    template: ClassVar[str]

    @property
    def threads(self) -> int:
        raise NotImplementedError

    @property
    def results(self) -> int:
        """The floats that it writes."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def blocks(self) -> int:
        return ceil_div(self.threads, BLOCK)


@dataclass(frozen=True)
class Tiled(Step):
    """A thread has a tile of `rows` x `columns` x `channels` results, and moves cells in packs."""

    images: Images
    rule: Rule

    @property
    def channels(self) -> int:
        return pack_size(self.images.inner)

    @property
    def pack_columns(self) -> int:
        return pack_size(self.images.x.size) if self.images.inner == 1 else 1

    @property
    def columns(self) -> int:
        return self.pack_columns

    @property
    def rows(self) -> int:
        return min(2, self.size[0])

    @property
    def size(self) -> tuple[int, int]:
        """The result's height and width."""
        raise NotImplementedError

    @property
    def tiles(self) -> tuple[int, int]:
        return ceil_div(self.size[0], self.rows), ceil_div(self.size[1], self.columns)

    @property
    def threads(self) -> int:
        return self.images.outer * prod(self.tiles) * self.images.inner // self.channels

    @property
    def results(self) -> int:
        return self.images.outer * prod(self.size) * self.images.inner

    def describe(self) -> str:
        y, x = self.images.y, self.images.x
        kind = "blur" if y.weights else "average" if self.rule == "sum" else "maximum"
        tile = f"{self.rows}x{self.columns}x{self.channels}"
        return f"{y.kernel}x{x.kernel} {kind} at stride {y.stride}x{x.stride}; a thread has a tile of {tile}"


@dataclass(frozen=True)
class Windows(Tiled):
    """Small windows, unrolled. Each cell under a thread's tile is loaded once."""

    template = "windows"
    indices: bool = False

    @staticmethod
    def fits(images: Images) -> bool:
        return images.y.kernel * images.x.kernel <= 25 and max(images.y.extent, images.x.extent) <= 9

    @property
    def size(self) -> tuple[int, int]:
        return self.images.y.outputs, self.images.x.outputs

    @property
    def pack_columns(self) -> int:
        return super().pack_columns if self.images.x.stride <= 4 else 1

    @property
    def columns(self) -> int:
        """The fewest that move on by whole packs, so that neighbouring threads load neighbouring packs."""
        return next(count for count in (1, 2, 4) if count * self.images.x.stride % self.pack_columns == 0)

    @property
    def rows(self) -> int:
        """Up to 8 results: more would share more loads, but leave registers for fewer threads."""
        wanted = 1 if self.images.y.stride > 3 else 2 if self.columns * self.channels > 2 else 4
        return min(wanted, self.size[0])

    @property
    def lead(self) -> int:
        """The columns between the start of a tile's first pack and its first window."""
        return -self.images.x.before % self.pack_columns

    @property
    def packs(self) -> int:
        return ceil_div(self.lead + self.images.x.span(self.columns), self.pack_columns)

    @property
    def stored_columns(self) -> int:
        return min(self.columns, pack_size(self.size[1]))


@dataclass(frozen=True)
class Gather(Tiled):
    """A backward pass: each cell collects from the windows that hold it, in a fixed order."""

    template = "gather"

    @property
    def size(self) -> tuple[int, int]:
        return self.images.y.size, self.images.x.size

    @property
    def visits(self) -> tuple[int, int]:
        return self.images.y.windows(self.rows), self.images.x.windows(self.columns)

    @property
    def unrolled(self) -> bool:
        return prod(self.visits) <= MOST_UNROLLED

    @property
    def long_sum(self) -> bool:
        return prod(self.visits) > MOST_FLOAT_TERMS

    def describe(self) -> str:
        return f"gradient of a {super().describe()}"


@dataclass(frozen=True)
class Lines(Step):
    """Windows of any length along the middle axis of [outer][along][inner]. A team of threads shares each."""

    template = "lines"
    outer: int
    along: Slide
    inner: int
    rule: Rule
    indices: bool = False
    carried: bool = False  # the cells are an earlier step's winners, and come with their indices
    folded: bool = False  # `inner` is one pack of neighbours, which are summed too
    divisor: int = 1

    @property
    def channels(self) -> int:
        return pack_size(self.inner)

    @property
    def units(self) -> int:
        return self.outer * self.along.outputs * self.inner // self.channels

    @property
    def taps(self) -> int:
        return min(self.along.kernel, self.along.size)

    @property
    def team(self) -> int:
        """It grows to fill the GPU, or where neighbouring windows lie too far apart to share their loads."""
        narrow, team = self.inner < SECTOR, 1
        most = WARP if narrow else WARP * self.channels // max(SECTOR, 4 * self.channels)  # whole sectors
        apart = self.along.stride if self.along.outputs > 1 else self.along.size
        while team < most and self.taps > 4 * team and (self.units * team < BUSY_THREADS or (narrow and apart > team)):
            team *= 2
        return team

    @property
    def long_sum(self) -> bool:
        return self.taps > self.team * MOST_FLOAT_TERMS

    @property
    def threads(self) -> int:
        return self.units * self.team

    @property
    def results(self) -> int:
        return self.units * (1 if self.folded else self.channels)

    def describe(self) -> str:
        kind = "sum" if self.rule == "sum" else "maximum"
        return f"{kind} of {self.along.kernel} along one axis; a team of {self.team} has {self.channels} at a time"


@dataclass(frozen=True)
class Flat(Step):
    """A thread has one pack of a tensor of `size` elements."""

    size: int

    @property
    def pack(self) -> int:
        return pack_size(self.size)

    @property
    def threads(self) -> int:
        return self.size // self.pack

    @property
    def results(self) -> int:
        return self.size


@dataclass(frozen=True)
class DepthGather(Flat):
    """The backward pass of a maximum across channels, where each cell is in one window."""

    template = "depth_gather"
    along: Slide
    inner: int

    def describe(self) -> str:
        return f"gradient of a maximum across channels; a thread has {self.pack} cells"


@dataclass(frozen=True)
class IndexCheck(Flat):
    """Finds any index that lies outside its own window, along the channels, the rows or the columns."""

    template = "index_check"
    axes: tuple[Slide, Slide, Slide]

    def describe(self) -> str:
        return f"checks that each index lies in its window; a thread has {self.pack}"
