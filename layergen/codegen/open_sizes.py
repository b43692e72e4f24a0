"""Open sizes in C. NAME_measure works out a table of them, `dims`, and whatever reads one takes that as a parameter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from layergen.codegen.margin import within_margin
from layergen.codegen.needs import identifiers
from layergen.codegen.vocabulary import names_of, pieces
from layergen.common.sizes import Factor, Floor, Maximum, Named, OpenAxis, Quotient, Size, bounds

TABLE = "dims"
PARAMETER = f"const ptrdiff_t *restrict {TABLE}"


class SizeTable:
    """Each entry is a factor of some size, and follows those that it is computed from."""

    def __init__(self, axes: Mapping[Factor, str]) -> None:
        self.entries: dict[Factor, tuple[int, str]] = dict(zip(axes, enumerate(axes.values())))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _table.set(self)
        try:
            yield
        finally:
            _table.reset(token)

    def entry(self, factor: Factor) -> str:
        if factor not in self.entries:
            formula = _formula(factor)
            self.entries[factor] = len(self.entries), formula
        return f"{TABLE}[{self.entries[factor][0]}]"

    def statements(self) -> list[str]:
        """Those that fill it."""
        return [
            f"{TABLE}[{index}] = {formula};" + (f" /* {factor.name} */" if isinstance(factor, Named) else "")
            for factor, (index, formula) in self.entries.items()
        ]


_table: ContextVar[SizeTable] = ContextVar("table")


def spelled(value: object, *, bare: bool = False) -> object:
    """An open size as C, in brackets unless `bare`. Anything else stays as it is."""
    if not isinstance(value, Size):
        return value
    terms = [[str(n)] * (n != 1 or not own) + list(map(_table.get().entry, own)) for own, n in value.terms.items()]
    text = " + ".join(map(" * ".join, terms)).replace("+ -", "- ").replace("- 1 * ", "- ")
    return text if bare or " " not in text else f"({text})"


def _formula(factor: Factor) -> str:
    match factor:
        case Quotient(dividend, divisor):
            by = spelled(divisor, bare=True)
            return f"quotient({spelled(dividend, bare=True)}, {by if bounds(divisor)[0] > 0 else f'larger(1, {by})'})"
        case Maximum(left, right):
            return f"larger({spelled(left, bare=True)}, {spelled(right, bare=True)})"
        case Floor(formula):
            return f"__builtin_floor({formula.in_c(spelled)})"
        case Named(_, size):
            return str(spelled(size, bare=True))
    assert isinstance(factor, OpenAxis)
    raise AssertionError(f"no input has the axis {factor}")


def with_table(code: str, open_macros: set[str]) -> tuple[str, set[str]]:
    """Hands the table to each function that reads an open size, or calls one that does. Returns their names too."""
    readers: set[str] = set()
    for piece in pieces(code):
        if identifiers(piece) & {TABLE, *open_macros, *readers}:
            assert piece.endswith("}"), f"only a function can read an open size:\n{piece}"
            readers.update(names_of(piece))
    if not readers:
        return code, readers

    def passed(call: re.Match[str]) -> str:
        defines = not code.startswith(" ", code.rfind("\n", 0, call.start()) + 1) and call[1] not in defined
        defined.add(call[1])
        return f"{call[1]}{call[2]}{PARAMETER if defines else TABLE}{'' if code.startswith(')', call.end()) else ', '}"

    defined: set[str] = set()
    return re.sub(rf"\b({'|'.join(readers)})(\)?\()(?:void(?=\)))?", passed, code), readers


def with_own_copy(section: str, step: str) -> str:
    """The step copies the entries that it reads, and hands them on by value.

    A vector's store may alias anything, so compilers would read the table again after each, despite `restrict`.
    """
    entry, head = re.compile(rf"\b{TABLE}\[(\d+)\]"), f"STEP void {step}("
    used = sorted(set(entry.findall(section)), key=int)
    struct = f"typedef struct {{ ptrdiff_t {', '.join(f'at{index}' for index in used)}; }} {step}_{TABLE};"
    text = entry.sub(rf"{TABLE}.at\1", section).replace(PARAMETER, f"{step}_{TABLE} {TABLE}")
    before, _, after = text.partition(f"{head}{step}_{TABLE} {TABLE}")
    copy = f"const {step}_{TABLE} {TABLE} = {{{', '.join(f'all_{TABLE}[{index}]' for index in used)}}};"
    before = before.replace("*/\n\n", f"*/\n\n{struct}\n", 1)
    after = after.replace("\n{\n", f"\n{{\n    {copy}\n", 1)
    return within_margin(f"{before}{head}const ptrdiff_t *all_{TABLE}{after}")
