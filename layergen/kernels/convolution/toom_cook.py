"""Winograd's minimal filtering along one axis, derived from its interpolation points.

F(m, r) gives m outputs of an r-tap filter from m + r - 1 products: one at each point, the last of which is infinity.
The finite points come in pairs +a and -a, whose transforms share their even and odd halves.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from layergen.common.sizes import lesser
from layergen.kernels.base import ceil_div
from layergen.ops import Axis

# By the number of points; even numbers also use 0. Found by a search for the least `noise`.
PAIRS: dict[int, tuple[float, ...]] = {
    1: (),
    3: (1,),
    4: (1,),
    5: (1 / 4, 3 / 2),
    6: (11 / 16, 3 / 2),
    7: (3 / 16, 7 / 8, 2),
    8: (1, 1 / 2, 2),
    9: (1 / 4, 9 / 16, 5 / 4, 19 / 8),
}

Terms = tuple[tuple[float, str], ...]  # a sum of coefficients times C variables
Formula = tuple[str, Terms]  # the variable that is set, and its value


def _terms(coefficients: np.ndarray, shift: int = 0) -> Terms:
    return tuple((float(c), f"d[{power + shift}]") for power, c in enumerate(coefficients) if abs(c) > 1e-12)


def _polynomial(roots: list[float]) -> np.ndarray:
    """Coefficients, lowest power first."""
    return np.atleast_1d(np.poly(roots))[::-1]


@dataclass(frozen=True)
class Transform:
    outputs: int
    taps: int

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @cached_property
    def points(self) -> list[float]:
        """The finite ones."""
        return [sign * a for a in PAIRS[self.size] for sign in (1, -1)] + [0.0] * (self.size % 2 == 0)

    def _others(self, *skipped: int) -> np.ndarray:
        return _polynomial([a for index, a in enumerate(self.points) if index not in skipped])

    @cached_property
    def weight_matrix(self) -> list[list[float]]:
        """For each point, the factors of the filter's taps."""
        scales = [np.polyval(self._others(index)[::-1], a) for index, a in enumerate(self.points)]
        rows = [[float(a**tap / scale) + 0.0 for tap in range(self.taps)] for a, scale in zip(self.points, scales)]
        return [*rows, [float(tap == self.taps - 1) for tap in range(self.taps)]]

    @cached_property
    def weight_formulas(self) -> list[Formula]:
        """From taps d[] to t[], their values at the points."""
        rows, even, formulas = np.array(self.weight_matrix), np.arange(self.taps) % 2 == 0, list[Formula]()
        for pair in range(len(PAIRS[self.size])):
            formulas.append((f"even{pair}", _terms(rows[2 * pair] * even)))
            for i in (2 * pair, 2 * pair + 1):
                sign = float(np.sign(rows[i, 0] * rows[2 * pair, 0]))
                formulas.append((f"t[{i}]", (*_terms(rows[i] * ~even), (sign, f"even{pair}"))))
        return formulas + [(f"t[{i}]", _terms(rows[i])) for i in range(2 * len(PAIRS[self.size]), self.size)]

    @cached_property
    def input_formulas(self) -> list[Formula]:
        """From inputs d[] to t[], their values at the points."""
        formulas: list[Formula] = []
        for pair, a in enumerate(PAIRS[self.size]):
            rest, low, high = self._others(2 * pair, 2 * pair + 1), f"low{pair}", f"high{pair}"
            formulas += [(low, _terms(rest)), (high, _terms(rest, shift=1))]
            formulas += [(f"t[{2 * pair + i}]", ((1, high), (factor, low))) for i, factor in enumerate((a, -a))]
        return formulas + [(f"t[{i}]", _terms(self._others(i))) for i in range(2 * len(PAIRS[self.size]), self.size)]

    @cached_property
    def output_formulas(self) -> list[Formula]:
        """From products d[] to t[], the outputs."""
        pairs, formulas = PAIRS[self.size], list[Formula]()
        for pair in range(len(pairs)):
            plus, minus = f"d[{2 * pair}]", f"d[{2 * pair + 1}]"
            formulas += [(f"sum{pair}", ((1, plus), (1, minus))), (f"gap{pair}", ((1, plus), (-1, minus)))]
        for power in range(self.outputs):
            terms = [(a**power, f"{'gap' if power % 2 else 'sum'}{pair}") for pair, a in enumerate(pairs)]
            terms += [(1, f"d[{self.size - 2}]")] if power == 0 and self.size % 2 == 0 else []
            terms += [(1, f"d[{self.size - 1}]")] if power == self.outputs - 1 else []
            formulas.append((f"t[{power}]", tuple(terms)))
        return formulas

    @cached_property
    def weight_operations(self) -> int:
        return sum(factor != 1 for _, terms in self.weight_formulas for factor, _ in terms)

    @cached_property
    def input_operations(self) -> int:
        return sum(len(terms) - 1 for _, terms in self.input_formulas)

    @cached_property
    def output_operations(self) -> int:
        return sum(len(terms) - 1 for _, terms in self.output_formulas)

    @cached_property
    def variances(self) -> np.ndarray:
        """For each output, what an error in the input at each point adds to its variance, under a filter of norm 1."""
        reach = [[*(a**power for a in self.points), power == self.outputs - 1] for power in range(self.outputs)]
        return np.square(np.array(reach, float)) * np.sum(np.square(self.weight_matrix), 1) / self.taps

    @cached_property
    def noise(self) -> float:
        """How many times larger the rounding error of its worst output is than that of a direct sum."""
        inputs = [np.sum(self._others(i) ** 2) for i in range(self.size)]
        return float(np.sqrt(max(self.variances @ inputs)))


@cache
def transform(outputs: int, taps: int) -> Transform:
    return Transform(outputs, taps)


def output_sizes(taps: int) -> list[int]:
    """Each m for which there is an F(m, taps)."""
    return [1] if taps == 1 else [size - taps + 1 for size in PAIRS if size > taps]


@dataclass(frozen=True)
class Tiling:
    """How tiles cover one axis of the output."""

    axis: Axis
    size: int  # outputs in a tile
    outputs: int

    @property
    def transform(self) -> Transform:
        return transform(self.size, ceil_div(self.axis.kernel, self.axis.stride))

    @property
    def phases(self) -> int:
        return min(self.axis.stride, self.axis.kernel)

    @property
    def full_phases(self) -> int:
        """Those that have the last tap. The others are zero at infinity, where they are skipped."""
        return (self.axis.kernel - 1) % self.axis.stride + 1

    @property
    def products(self) -> int:
        return (self.transform.size - 1) * self.phases + self.full_phases

    @property
    def count(self) -> int:
        dilation, period = self.axis.dilation, self.size * self.axis.dilation
        if dilation == 1:
            return ceil_div(self.outputs, period)
        return self.outputs // period * dilation + lesser(self.outputs % period, dilation)
