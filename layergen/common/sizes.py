"""Sizes that are known only at run time, as polynomials in open axes, quotients and maxima.

A `Size` stands wherever an `int` does, and never passes for its typical value. `==` means "at every size", and
`<` answers only if it can for all. Whatever needs one number, such as `range` or `float`, raises `TiedError`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import chain, product
from math import floor, gcd, lcm, prod
from numbers import Integral
from operator import is_
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol, TypeVar, cast

from layergen.errors import SpecError

if TYPE_CHECKING:  # so that shapes stay tuples of int
    Whole = int
else:
    Whole = object
T = TypeVar("T")
Bounds = tuple[int, int]

LONGEST_FORMULA = 20_000  # one that cannot be simplified may grow tenfold with each layer
MOST_RELAXED_TERMS = 4  # longer sums count memory, and need no tight bounds


def _arithmetic(function: Callable[[Size, int], int]) -> Callable[[Size, int], int]:
    """Takes only whole numbers, and remembers: a network does the same few sums again and again."""
    remembered = lru_cache(maxsize=2**13)(function)

    def checked(size: Size, other: int) -> int:
        return remembered(size, whole(other)) if isinstance(other, int | Size | Integral) else size._tied()

    return checked


class TiedError(SpecError):
    """Something needs to know a size that is open."""


@dataclass(frozen=True)
class OpenAxis:
    name: str
    typical: int
    most: int

    @property
    def bounds(self) -> Bounds:
        return 1, self.most

    def at(self, axes: Mapping[str, int]) -> int:
        return axes.get(self.name, self.typical)

    def __str__(self) -> str:
        return f"{{{self.name}}}"  # which no compiler mistakes for C


@dataclass(frozen=True)
class Quotient:
    """Rounded down. The divisor is positive at every size that is run."""

    dividend: int
    divisor: int

    @cached_property
    def bounds(self) -> Bounds:
        ends = [a // max(1, b) for a, b in product(bounds(self.dividend), bounds(self.divisor))]
        return min(ends), max(ends)

    def at(self, axes: Mapping[str, int]) -> int:
        return at(self.dividend, axes) // max(1, at(self.divisor, axes))

    def __str__(self) -> str:
        return f"({_grouped(self.dividend)} // {_grouped(self.divisor)})"


@dataclass(frozen=True)
class Maximum:
    left: int
    right: int

    @cached_property
    def bounds(self) -> Bounds:
        low, high = map(max, bounds(self.left), bounds(self.right))
        return low, high

    def at(self, axes: Mapping[str, int]) -> int:
        return max(at(self.left, axes), at(self.right, axes))

    def __str__(self) -> str:
        return f"max({self.left}, {self.right})"


class Formula(Protocol):
    """Floating-point arithmetic on sizes: a `Real`."""

    @property
    def bounds(self) -> tuple[float, float]: ...
    def sizes(self) -> Iterator[int]: ...
    def at(self, axes: Mapping[str, int]) -> float: ...
    def in_c(self, spelled: Callable[[Any], object]) -> str: ...
    def __floor__(self) -> int: ...


@dataclass(frozen=True)
class Floor:
    formula: Formula

    @cached_property
    def bounds(self) -> Bounds:
        low, high = map(floor, self.formula.bounds)
        return low, high

    def at(self, axes: Mapping[str, int]) -> int:
        return floor(min(self.bounds[1], max(self.bounds[0], self.formula.at(axes))))

    def __str__(self) -> str:
        return f"floor({self.formula})"


@dataclass(frozen=True)
class Named:
    """A size under a name of its own, so that those built on it stay short."""

    name: str
    size: int

    @property
    def bounds(self) -> Bounds:
        return bounds(self.size)

    def at(self, axes: Mapping[str, int]) -> int:
        return at(self.size, axes)

    def __str__(self) -> str:
        return f"{{{self.name}}}"


@dataclass(frozen=True)
class Condition:
    """What a layer needs of the open sizes. It reads "`layer`: `subject` is `found`; expected at least `expected`"."""

    subject: str
    found: int
    relation: Literal["==", ">=", "<="]
    expected: int
    layer: str = ""  # a user's text

    @property
    def always_holds(self) -> bool:
        low, high = bounds(self.found - self.expected)
        return (low >= 0 or self.relation == "<=") and (high <= 0 or self.relation == ">=")

    def holds(self, axes: Mapping[str, int] | None = None) -> bool:
        """At these sizes of the open axes, or else at their typical ones."""
        return settled(self, axes).always_holds

    def __str__(self) -> str:
        """At the typical size."""
        relation = {"==": "", ">=": "at least ", "<=": "at most "}[self.relation]
        return f"{self.subject} is {typical(self.found)}; expected {relation}{typical(self.expected)}"


Factor = OpenAxis | Quotient | Maximum | Floor | Named
Product = tuple[Factor, ...]  # sorted by their text
Terms = dict[Product, int]


class Size(Whole):
    """A sum of products with whole coefficients, in one form for each. A result that is constant is a plain `int`."""

    __array_ufunc__ = None  # NumPy's integers then defer to it

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0]), reverse=True))
        self.typical = _evaluated(self, {})
        self._hash = hash(tuple(self.terms.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.terms,)

    @cached_property
    def bounds(self) -> Bounds:
        ends = [reduce(_times, (factor.bounds for factor in own), (n, n)) for own, n in self.terms.items()]
        low, high = map(sum, zip(*ends))
        return max(low, _least(self, low)), min(high, -_least(-self, -high))

    @cached_property
    def _text(self) -> str:
        parts = (" * ".join([str(n)] * (n != 1 or not own) + list(map(str, own))) for own, n in self.terms.items())
        return " + ".join(parts).replace("+ -", "- ").replace("- 1 * ", "- ")

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms)

    def __ge__(self, other: int) -> bool:
        low, high = bounds(self - other)
        if low < 0 <= high:
            raise TiedError(f"it depends on how {self} compares with {other}")
        return low >= 0

    def __gt__(self, other: int) -> bool:
        return self >= other + 1

    def __le__(self, other: int) -> bool:
        return not self > other

    def __lt__(self, other: int) -> bool:
        return not self >= other

    @_arithmetic
    def __add__(self, other: int) -> int:
        terms = Counter(self.terms)
        terms.update(self._terms_of(other))
        return _sum(terms)

    @_arithmetic
    def __mul__(self, other: int) -> int:
        terms: Counter[Product] = Counter()
        for (left, m), (right, n) in product(self.terms.items(), self._terms_of(other).items()):
            terms[tuple(sorted(left + right, key=str))] += m * n
        return _sum(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    @_arithmetic
    def __floordiv__(self, other: int) -> int:
        if isinstance(other, Size):
            return _exact_quotient(self, other) or _factor(Quotient(self, other))
        return -self // -other if other < 0 else _quotient(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return other and _factor(Quotient(self._terms_of(other)[()], self))

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def _tied(self, *_: object) -> NoReturn:
        raise TiedError(f"it needs the value of {self}")

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _tied

    def _terms_of(self, other: object) -> Terms:
        if isinstance(other, Size):
            return other.terms
        return {(): int(other)} if isinstance(other, Integral) else self._tied()


def open_size(name: str, typical: int, most: int) -> int:
    return _factor(OpenAxis(name, typical, most))


def named(name: str, size: int) -> int:
    return _factor(Named(name, size))


def floor_of(formula: Formula) -> int:
    return _factor(Floor(formula))


def is_open(*sizes: int) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def is_axis(size: int) -> bool:
    """Whether it is an open axis itself."""
    return any(isinstance(factor, OpenAxis) and size == _factor(factor) for factor in factors(size))


def typical(size: int) -> int:
    """What costs are estimated at."""
    return size.typical if isinstance(size, Size) else size


def at(size: int, axes: Mapping[str, int]) -> int:
    """Its value when the open axes have these sizes, or else their typical ones."""
    if not isinstance(size, Size):
        return size
    return _evaluated(size, axes) if axes else size.typical


def settled(value: T, axes: Mapping[str, int] | None = None) -> T:
    """With numbers for the sizes in it."""
    return with_sizes(value, lambda size: at(size, axes or {}))


def with_sizes(value: T, change: Callable[[int], int]) -> T:
    """With each open size in it changed, however deep in tuples and dataclasses. It is itself if none changes."""
    given: Any = value
    if isinstance(given, Size):
        return value if (size := change(given)) == given else cast(T, size)
    if isinstance(given, tuple):
        parts = [with_sizes(part, change) for part in given]
        return value if all(map(is_, parts, given)) else cast(T, getattr(given, "_make", tuple)(parts))
    if is_dataclass(given) and not isinstance(given, type):
        old = {field.name: getattr(given, field.name) for field in fields(given)}
        changed = {name: new for name, part in old.items() if (new := with_sizes(part, change)) is not part}
        return cast(T, replace(given, **changed)) if changed else value
    return value


def whole(size: Any) -> int:
    """As `int`, but an open size stays."""
    return size if isinstance(size, Size) else int(size)


def axes_of(*sizes: int) -> set[OpenAxis]:
    """The open axes that they depend on."""
    found: set[OpenAxis] = set()
    for factor in chain(*map(factors, sizes)):
        found |= {factor} if isinstance(factor, OpenAxis) else axes_of(*_operands(factor))
    return found


def substituted(size: int, old: Factor, value: int) -> int:
    """With `value` in place of a factor, at any depth."""

    def new(factor: Factor) -> int:
        if factor == old:
            return value
        operands = [substituted(operand, old, value) for operand in _operands(factor)]
        if operands == _operands(factor):
            return _factor(factor)
        if isinstance(factor, Floor):
            return floor(with_sizes(factor.formula, lambda own: substituted(own, old, value)))
        if isinstance(factor, Named):
            return named(factor.name, *operands)
        return operands[0] // operands[1] if isinstance(factor, Quotient) else greater(*operands)

    if not isinstance(size, Size):
        return size
    return sum(prod(map(new, own), start=n) for own, n in size.terms.items())


def solutions(size: int) -> Iterator[tuple[Factor, int]]:
    """Factors that the others decide if the size is 0, and their values."""
    if isinstance(size, Size):
        for own, n in size.terms.items():
            if len(own) == 1 and all(other % n == 0 for other in size.terms.values()):
                value = _factor(own[0]) - size // n
                if own[0] not in factors(value):
                    yield own[0], value


def bounds(size: int) -> Bounds:
    """No size takes it outside them, but they need not be reached."""
    return size.bounds if isinstance(size, Size) else (size, size)


def greater(left: int, right: int) -> int:
    low, high = bounds(left - right)
    return left if low >= 0 else right if high <= 0 else _factor(Maximum(*sorted((left, right), key=str)))


def lesser(left: int, right: int) -> int:
    return -greater(-left, -right)


def positive(size: int) -> int:
    """1 where it is above 0, and else 0."""
    return lesser(greater(size, 0), 1)


def differs(left: int, right: int) -> int:
    """1 where they differ, and else 0."""
    return positive(greater(left - right, right - left))


def factors(size: int) -> Iterator[Factor]:
    if isinstance(size, Size):
        yield from dict.fromkeys(factor for own in size.terms for factor in own)


def _least(size: int, known: int) -> int:
    """A bound from taking quotients as exact but for a remainder, which shows that a size exceeds its own half."""
    if not isinstance(size, Size) or not 1 < len(size.terms) <= MOST_RELAXED_TERMS:
        return known
    linear = {own: own[0] for own in size.terms if len(own) == 1 and isinstance(own[0], Quotient)}
    quotients = {own: each for own, each in linear.items() if isinstance(each, Quotient) and not is_open(each.divisor)}
    if not quotients:
        return known
    scale = lcm(*(each.divisor for each in quotients.values()))
    total = _sum({own: n * scale for own, n in size.terms.items() if own not in quotients})
    for own, each in quotients.items():
        n = size.terms[own]
        total += n * scale // each.divisor * (each.dividend - (each.divisor - 1) * (n > 0))
    return -(-bounds(total)[0] // scale)


def _operands(factor: Factor) -> list[int]:
    match factor:
        case Quotient(left, right) | Maximum(left, right):
            return [left, right]
        case Floor(formula):
            return list(formula.sizes())
    return [factor.size] if isinstance(factor, Named) else []


def _evaluated(size: Size, axes: Mapping[str, int]) -> int:
    return sum(n * prod(factor.at(axes) for factor in own) for own, n in size.terms.items())


def _sum(terms: Mapping[Product, int]) -> int:
    kept = {own: n for own, n in terms.items() if n}
    return Size(kept) if any(kept) else kept.get((), 0)


def _factor(factor: Factor) -> int:
    if len(str(factor)) > LONGEST_FORMULA:
        raise TiedError(f"the formula for one of its sizes has over {LONGEST_FORMULA} characters")
    low, high = factor.bounds
    return low if low == high else Size({(factor,): 1})


def _rank(own: Product) -> tuple[int, list[str]]:
    """An order that multiplying both sides keeps, as long division needs."""
    return len(own), list(map(str, own))


def _times(left: Bounds, right: Bounds) -> Bounds:
    ends = [a * b for a, b in product(left, right)]
    return min(ends), max(ends)


def _grouped(size: int) -> str:
    return f"({size})" if " " in str(size) else str(size)


def _quotient(dividend: Size, divisor: int) -> int:
    """Whole multiples move outside, and nested quotients become one, so that equal sizes come out alike."""
    outside = _sum({own: n // divisor for own, n in dividend.terms.items() if n % divisor == 0 or not own})
    rest = dividend - outside * divisor
    if not isinstance(rest, Size):
        return outside
    varying, shift = {own: n for own, n in rest.terms.items() if own}, rest.terms.get((), 0)
    if next(iter(varying.values())) < 0:
        return outside - (divisor - 1 - rest) // divisor
    if (common := gcd(divisor, *varying.values())) > 1:
        reduced = Size({own: n // common for own, n in varying.items()}) + shift // common
        return outside + reduced // (divisor // common)
    match list(varying.items()):
        case [((Quotient(inner, by),), 1)] if not is_open(by):
            return outside + (inner + shift * by) // (by * divisor)
    return outside + _factor(Quotient(rest, divisor))


def _exact_quotient(dividend: int, divisor: Size) -> int | None:
    """By long division, if it leaves nothing."""
    (lead, lead_count), quotient = next(iter(divisor.terms.items())), 0
    while isinstance(dividend, Size):
        own, count = next(iter(dividend.terms.items()))
        if count % lead_count or Counter(lead) - Counter(own):
            return None
        term = _sum({tuple((Counter(own) - Counter(lead)).elements()): count // lead_count})
        quotient, dividend = quotient + term, dividend - term * divisor
    return None if dividend else quotient
