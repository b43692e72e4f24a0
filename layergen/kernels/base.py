"""What the planner asks of an algorithm, and what it gets back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

from layergen.common.dtypes import DType
from layergen.common.limits import MAX_ELEMENTS
from layergen.common.options import PRECISIONS
from layergen.common.sizes import bounds, is_open, settled, typical
from layergen.kernels.view import View
from layergen.ops import Axis, Op
from layergen.targets import Target

LINE_BYTES = 64  # a cache line
LINE_FLOATS = LINE_BYTES // DType.FLOAT32.size

OpT = TypeVar("OpT", bound=Op, covariant=True)


@dataclass(frozen=True)
class Problem(Generic[OpT]):
    """An operation on tensors that are laid out as given, and the conditions that it runs under."""

    op: OpT
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    target: Target
    threads: int = 1
    all_weight_bytes: int = 0  # of the whole program, which decides the cache level that weights arrive from
    one_image: bool = False  # whether the program takes one, so that axis 0 counts only its tokens or patches
    precision: str = "float32"
    band_rows: int = 0  # if set, the step runs in a chain, about this many output rows at a call
    banded: tuple[bool, bool] = (False, False)  # whether input 0 and the output are a chain's bands, and so in L2

    @cached_property
    def is_open(self) -> bool:
        views = self.inputs + self.outputs
        return any(is_open(*view.shape, *view.strides) for view in views) or settled(self.op) is not self.op

    @cached_property
    def typical(self) -> Problem[OpT]:
        """The same at the typical size."""
        if not self.is_open:
            return self
        inputs, outputs = (tuple(view.typical for view in views) for views in (self.inputs, self.outputs))
        return replace(self, op=settled(self.op), inputs=inputs, outputs=outputs)

    @property
    def outer_bytes(self) -> tuple[int, int]:
        """The typical sizes of input 0 and the output, or 0 for one that is a band."""
        sizes = [sum(typical(view.bytes) for view in views[:1]) for views in (self.inputs, self.outputs)]
        return sizes[0] * (not self.banded[0]), sizes[1] * (not self.banded[1])

    def splits_unevenly(self, groups: int) -> bool:
        """Whether that many groups of rows are too few for the threads to take whole ones."""
        return typical(groups) < 4 * self.threads and typical(groups) % self.threads != 0


@dataclass(frozen=True)
class Rows:
    """Says that a schedule's units are groups of `height` output rows, image after image, and what input they read.

    Output row `r` reads only those rows of input 0 that `reach` gives; of other inputs, only row `r`.
    Such a schedule can run in a chain, where its tensors hold just a band of rows.
    """

    height: int = 1
    reach: Axis = Axis()  # noqa: RUF009 (immutable)


@dataclass(frozen=True)
class Schedule(ABC, Generic[OpT]):
    """One way to solve a problem. A subclass is an algorithm, and its further fields are its settings.

    Its template sees the schedule as `k` and defines, with no OpenMP of its own,

        STEP void {{ name }}(inputs..., outputs..., [const float *packed,] [float *scratch,] range units)

    which computes units `units.first` up to `units.last`. Threads take disjoint ranges, and the result must not
    depend on how they are cut. Inputs point to const, and each tensor's pointer has its view's type. `packed` and
    `scratch` are there if their sizes are not zero, and are aligned; the template casts them to what they hold.
    With `packed` it also defines `{{ name }}_pack(constants..., float *packed)`. Its other functions start with
    `{{ local }}`.

    Where sizes are open, so may be its units, its scratch and its dimensions, but never its settings or its packed
    weights. It is estimated and described at the typical size.
    """

    problem: Problem[OpT]

    algorithm: ClassVar[str]  # also names its template
    family: ClassVar[str] = "direct"  # what `algorithm=` calls it
    hides_traffic: ClassVar[float] = 0.5  # how far its arithmetic overlaps with its trips beyond L2
    dtypes: ClassVar[tuple[DType, ...]] = (DType.FLOAT32,)  # that its inputs and outputs may have
    precisions: ClassVar[tuple[str, ...]] = PRECISIONS  # whose bounds it meets
    check_template: ClassVar[str] = ""  # statements that return whether a thread's share of `indices` is invalid

    @property
    def precision(self) -> str:
        """The finest that it meets, which its products are in."""
        return self.precisions[0]

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        """Whether it can work on the problem's types, at its precision. Only then is it asked for candidates."""
        views = *problem.inputs, *problem.outputs
        return problem.precision in cls.precisions and all(view.dtype in cls.dtypes for view in views)

    @classmethod
    @abstractmethod
    def candidates(cls, problem: Problem[Any]) -> Iterator[Schedule[Any]]:
        """The schedules worth comparing: none if the algorithm does not fit the operation or its layouts."""

    @property
    @abstractmethod
    def units(self) -> int:
        """How many independent pieces the work has."""

    @abstractmethod
    def estimate(self) -> float:
        """Cycles for all units on one core, with inputs and outputs in L2. The planner adds trips beyond it."""

    @abstractmethod
    def dimensions(self) -> dict[str, int]:
        """Named numbers for the C. Those that the template names become macros around it."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What it computes, as part of a C identifier, such as "maxpool3x3"."""

    @abstractmethod
    def describe(self) -> str:
        """The schedule in a few words, for the plan and the C's banner."""

    @property
    def template(self) -> str:
        """Templates lie in the same folders as their algorithms."""
        return f"steps/{type(self).__module__.split('.')[-2]}/{self.algorithm}.c.j2"

    @cached_property
    def typical(self) -> Self:
        return replace(self, problem=self.problem.typical) if self.problem.is_open else self

    @cached_property
    def cycles(self) -> float:
        return self.typical.estimate()

    @property
    def limits(self) -> list[tuple[str, int, int]]:
        """Open sizes that its C can take only up to a point: what each is, the size, and the most."""
        return []

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "problem"}

    @property
    def op(self) -> OpT:
        return self.problem.op

    @property
    def target(self) -> Target:
        return self.problem.target

    @property
    def packed_inputs(self) -> range:
        """The constant inputs that go to the pack function and not to the step."""
        return range(0)

    @property
    def packed_bytes(self) -> int:
        return 0

    @property
    def scratch_bytes(self) -> int:
        """For each thread."""
        return 0

    @property
    def words(self) -> tuple[str, ...]:
        """The SIMD words and dimensions that it hands its template to spell. The template declares those it names."""
        return ()

    @property
    def rows(self) -> Rows | None:
        return None

    @property
    def preferred_rows(self) -> int:
        """How many output rows a band should have, for a schedule like this one to run well in a chain."""
        return 1

    @property
    def shares_channels(self) -> bool:
        """Whether threads take different channels of the same pixels."""
        return self.settings.get("parts", 1) > 1

    @property
    def exact(self) -> bool:
        """Whether it only selects and moves values. A program of such steps leaves subnormals alone."""
        return False


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def even_size(count: int, most: int) -> int:
    """The size, at most `most`, of the fewest pieces that share `count` about evenly, at its typical size."""
    return ceil_div(typical(count), ceil_div(typical(count), most))


def odd_lines(count: int, dtype: DType = DType.FLOAT32) -> int:
    """At least `count` elements, in an odd number of cache lines: buffers that far apart never compete for sets."""
    return (ceil_div(count * dtype.size, LINE_BYTES) // 2 * 2 + 1) * (LINE_BYTES // dtype.size)


def headroom(terms: int) -> int:
    """A power of two to divide the terms of an average by, exactly, so that their sum cannot overflow."""
    return 1 << (min(bounds(terms)[1], MAX_ELEMENTS) - 1).bit_length()


def image_dimensions(prefix: str, view: View) -> dict[str, int]:
    """The usual names for an image's sizes and strides, such as IN_H and IN_ROW."""
    names = ("N", "C", "H", "W", "IMAGE", "CHANNEL", "ROW", "PIXEL")
    return {f"{prefix}_{name}": value for name, value in zip(names, view.shape + view.strides, strict=True)}
