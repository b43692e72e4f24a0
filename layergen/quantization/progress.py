"""A progress bar over the samples."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


def counting(items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    """A `total` of 0 is not known. Writes nothing to a pipe."""
    hidden = sys.stderr is None or not sys.stderr.isatty()
    return track(items, description, total or None, console=Console(stderr=True), transient=True, disable=hidden)
