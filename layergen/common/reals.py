"""Floating-point arithmetic on sizes, kept as a formula so that C can repeat it with the same roundings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product
from math import ceil, floor, trunc
from numbers import Integral
from operator import add, floordiv, mod, mul, neg, sub, truediv
from typing import Any

import numpy as np

from layergen.common.sizes import (
    Bounds,
    Size,
    TiedError,
    at,
    bounds,
    floor_of,
    greater,
    is_open,
    lesser,
    positive,
    typical,
    whole,
)

FINEST_FRACTION = 256  # float32 holds such parts of any image's side exactly
LARGEST = 2.0**52

# In NumPy and in C. Each is monotonic in each operand. A volatile product cannot be fused with a sum.
FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "same": (lambda x: x, "{}"),
    "neg": (np.negative, "(-{})"),
    "add": (np.add, "({} + {})"),
    "sub": (np.subtract, "({} - {})"),
    "mul": (np.multiply, "(volatile {kind}){{{} * {}}}"),
    "div": (np.divide, "({} / {})"),
    "max": (np.maximum, "__builtin_fmax{f}({}, {})"),
    "floor": (np.floor, "__builtin_floor{f}({})"),
    "sqrt": (np.sqrt, "__builtin_sqrt{f}({})"),
    "pow": (np.power, "__builtin_pow{f}({}, {})"),
    "position": (lambda x: x, "{}"),
}


@dataclass(frozen=True)
class Real:
    """A function of numbers, sizes and other formulas, in float32 if `single` and else in float64.

    An operator's result has the type of its `Real` operand, or of the left one. A size may only be on the right.
    """

    function: str
    operands: tuple[Real | float, ...] = ()
    single: bool = False

    __array_ufunc__ = None  # NumPy's numbers then defer to it

    def __add__(self, other: Real | float) -> Real:
        return self.call("add", self, other)

    def __sub__(self, other: Real | float) -> Real:
        return self.call("sub", self, other)

    def __rsub__(self, other: float) -> Real:
        return self.call("sub", other, self)

    def __mul__(self, other: Real | float) -> Real:
        return self.call("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Real | float) -> Real:
        return self.call("div", self, other)

    def __rtruediv__(self, other: float) -> Real:
        return self.call("div", other, self)

    def __neg__(self) -> Real:
        if self.function == "div":
            return self.call("div", -self.operands[0], self.operands[1])
        return self.call("neg", self)

    def __floor__(self) -> int:
        """An ordinary quotient, where no rounding can make it differ from one."""
        if not self.is_open:
            return int(np.floor(self.at()))
        divided = self.function == "div"
        dividend, divisor = map(_exact, self.operands if divided else (self, 1))
        if dividend and divisor and typical(divisor[0]) > 0:
            return dividend[0] * divisor[1] // (divisor[0] * dividend[1])
        return floor_of(self)

    def __ceil__(self) -> int:
        return -(-self).__floor__()

    def __trunc__(self) -> int:
        return self.__floor__() if self.at() >= 0 else self.__ceil__()

    def call(self, function: str, *operands: Real | float) -> Real:
        return Real(function, tuple(x.item() if isinstance(x, np.generic) else x for x in operands), self.single)

    def floor(self) -> Real:
        return self.call("floor", self)

    def ceil(self) -> Real:
        return -(-self).floor()

    def at_least(self, other: Real | float) -> Real:
        return self.call("max", self, other)

    def at_most(self, other: Real | float) -> Real:
        return -(-self).at_least(-other)

    def unless(self, flag: int, other: Real | float) -> Real:
        """`other` where the flag is 1, and this where it is 0. Both must be finite."""
        if not is_open(flag):
            return real(other, self.single) if flag else self
        return self * (1 - flag) + real(other, self.single) * flag

    @cached_property
    def is_open(self) -> bool:
        return any(self.sizes())

    def sizes(self) -> Iterator[int]:
        """The open ones."""
        for operand in self.operands:
            if isinstance(operand, Real):
                yield from operand.sizes()
            elif isinstance(operand, Size):
                yield operand

    def at(self, axes: Mapping[str, int] | None = None, position: Any = 0) -> Any:
        """Its value when the open axes have these sizes, or else their typical ones."""
        values = [x.at(axes, position) if isinstance(x, Real) else at(x, axes or {}) for x in self.operands]  # type: ignore[arg-type]
        return self._of(*(values or [position]))

    def _of(self, *values: Any) -> Any:
        with np.errstate(all="ignore"):
            return FUNCTIONS[self.function][0](*map(np.float32 if self.single else np.float64, values))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """An open divisor, or the base of a root or a power, is positive at every size that is run."""
        ranges = [x.bounds if isinstance(x, Real) else bounds(x) for x in self.operands]  # type: ignore[arg-type]
        if (index := {"div": 1, "sqrt": 0, "pow": 0}.get(self.function)) is not None:
            low, high = ranges[index]
            ranges[index] = (max(low, 1 / LARGEST), high) if high > 0 else (low, high)
        ends = np.clip([self._of(*corner) for corner in product(*ranges)], -LARGEST, LARGEST)
        return float(ends.min()), float(ends.max())

    def in_c(self, spelled: Callable[[Any], object]) -> str:
        """`spelled` gives an open size. The position is `o`."""
        kind = "float" if self.single else "double"

        def operand(x: Real | float) -> str:
            if isinstance(x, Real):
                return x.in_c(spelled) if x.single == self.single else f"({kind}){x.in_c(spelled)}"
            if isinstance(x, Size):
                return f"({kind}){spelled(x)}"
            number = str(np.float32(x)) + "f" if self.single else repr(float(x))
            return f"({number})" if x < 0 else number

        operands = map(operand, self.operands) if self.operands else [f"({kind})o"]
        return FUNCTIONS[self.function][1].format(*operands, kind=kind, f="f" * self.single)

    def __str__(self) -> str:
        operands = ", ".join(map(str, self.operands))
        return f"{('float32' if self.single else 'float64') if self.function == 'same' else self.function}({operands})"


POSITION = Real("position")  # of an output along its axis


def real(value: Real | float, single: bool = False) -> Real:
    if isinstance(value, Real) and value.single == single:
        return value
    return Real("same", (), single).call("same", value)


def varies(*numbers: object) -> bool:
    return any(isinstance(x, Size) or (isinstance(x, Real) and x.is_open) for x in numbers)


def _toward_zero(a: int, b: int) -> int:
    """An open divisor is positive."""
    return -_toward_zero(a, -b) if typical(b) < 0 else greater(a, 0) // b - greater(-a, 0) // b


# On whole numbers, and on floats. A comparison gives 1 or 0.
_ARITHMETIC: dict[str, tuple[Callable[..., Any] | None, Callable[..., Any]]] = {
    "add": (add, add),
    "sub": (sub, sub),
    "mul": (mul, mul),
    "neg": (neg, neg),
    "div": (None, truediv),
    "sqrt": (None, lambda a: a.call("sqrt", a)),
    "pow": (None, lambda a, b: a.call("pow", a, b)),
    "floordiv": (floordiv, lambda a, b: (a / b).floor()),
    "truncdiv": (_toward_zero, lambda a, b: (a / b).floor()),
    "mod": (mod, lambda a, b: a - (a / b).floor() * b),
    "max": (greater, Real.at_least),
    "min": (lesser, Real.at_most),
    "abs": (lambda a: greater(a, -a), lambda a: a.at_least(-a)),
    "floor": (whole, floor),
    "ceil": (whole, ceil),
    "trunc": (whole, trunc),
    "gt": (lambda a, b: positive(a - b), lambda a, b: positive(ceil(a - b))),
}
_ARITHMETIC |= {
    name: (lambda a, b, rule=rule: rule(arithmetic("gt", a, b), arithmetic("gt", b, a)),) * 2
    for name, rule in {
        "lt": lambda above, below: below,
        "ge": lambda above, below: 1 - below,
        "le": lambda above, below: 1 - above,
        "eq": lambda above, below: 1 - above - below,
        "ne": lambda above, below: above + below,
    }.items()
}


def arithmetic(name: str, *operands: Any, single: bool = False) -> Any:
    """A function, named as in Python, of numbers that may be open. Floats are float32 if `single`."""
    if name not in _ARITHMETIC:
        raise TiedError(f"it needs the value of {name}({', '.join(map(str, operands))})")
    on_wholes, on_floats = _ARITHMETIC[name]
    if on_wholes and all(isinstance(x, Size | Integral) for x in operands):
        return on_wholes(*map(whole, operands))
    return on_floats(*(real(x, single) for x in operands))


def _exact(x: Real | float) -> Bounds | None:
    """A numerator and a small power of two, if it is their ratio at every size."""
    if isinstance(x, Size):
        return x, 1
    if not isinstance(x, Real) or not x.is_open:
        value = float(x.at() if isinstance(x, Real) else x)
        ratio = Fraction(value) if abs(value) <= 2**24 else Fraction(1, 2 * FINEST_FRACTION)
        return (ratio.numerator, ratio.denominator) if ratio.denominator <= FINEST_FRACTION else None
    if x.function == "floor":
        return real(x.operands[0], x.single).__floor__(), 1
    match x.function, *map(_exact, x.operands):
        case "same", (a, b):
            return a, b
        case "neg", (a, b):
            return -a, b
        case "add" | "sub", (a, b), (c, d):
            return (a * d + c * b * (1 if x.function == "add" else -1)) // min(b, d), max(b, d)
        case "max", (a, b), (c, d):
            return greater(a * d // min(b, d), c * b // min(b, d)), max(b, d)
        case "mul", (a, b), (c, d) if b * d <= FINEST_FRACTION:
            return a * c, b * d
        case "div", (a, b), (c, d) if not is_open(c) and c > 0 and c.bit_count() == 1 and b * c <= FINEST_FRACTION:
            return a * d, b * c
        case "div", (a, b), (c, d) if c and a * d % (c * b) == 0:
            return a * d // (c * b), 1
    return None
