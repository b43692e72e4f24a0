"""Tables, quantities and other people's text, in plain form for people to read."""

from collections.abc import Sequence
from math import floor, log10
from numbers import Integral
from unicodedata import category, east_asian_width


def printable(text: object) -> str:
    """On one line, with whatever a terminal would act on spelled as an escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def shortened(text: str, most: int) -> str:
    """Keeps both ends, since the names in a model often differ only at one of them."""
    if len(text) <= most:
        return text
    head = (most - 2) // 2
    return f"{text[:head]}..{text[head + 2 - most :]}"


def table(rows: Sequence[Sequence[object]], alignment: str) -> list[str]:
    """The lines of a table. `alignment` has a "<" or ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells)]
    return ["  ".join(map(_padded, row, widths, alignment)).rstrip() for row in cells]


def figure(value: float) -> str:
    """To three significant digits, or more in place of an exponent."""
    return f"{value:.{max(0, 2 - floor(log10(abs(value))))}f}" if value else "0"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, 1000, ("us", "ms", "s"))


def byte_size(count: int) -> str:
    return f"{count} B" if count < 1024 else _scaled(count / 1024, 1024, ("KiB", "MiB", "GiB"))


def flop_count(count: int) -> str:
    return f"{count} FLOP" if count < 1000 else _scaled(count / 1000, 1000, ("kFLOP", "MFLOP", "GFLOP", "TFLOP"))


def shape_text(shape: Sequence[int | None]) -> str:
    """An open size is "?"."""
    return "x".join(str(size) if isinstance(size, Integral) else "?" for size in shape) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _scaled(value: float, ratio: int, units: Sequence[str]) -> str:
    power = sum(value >= ratio**power for power in range(1, len(units)))
    return f"{figure(value / ratio**power)} {units[power]}"


def _width(text: str) -> int:
    return sum(0 if category(c) == "Mn" else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def _padded(text: str, width: int, side: str) -> str:
    padding = " " * (width - _width(text))
    return text + padding if side == "<" else padding + text
