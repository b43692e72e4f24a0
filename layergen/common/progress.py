"""Shows on a terminal, or in a notebook, that slow work is under way."""

import builtins
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 1.0

_line = threading.Lock()  # held by the one spinner on show; work inside that work shows no other


@contextmanager
def working(description: str) -> Iterator[None]:
    """Shows a spinner and the time taken, once the block has run for a second. Writes nothing to a pipe."""
    if sys.stderr is None or not (sys.stderr.isatty() or hasattr(builtins, "get_ipython")):
        yield
        return
    with ExitStack() as display:
        timer = threading.Timer(QUIET_SECONDS, _show, (description, display))
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _show(description: str, display: ExitStack) -> None:
    if not _line.acquire(blocking=False):
        return
    display.callback(_line.release)
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if console.is_jupyter:  # where a spinner would need ipywidgets
        start = time.monotonic() - QUIET_SECONDS
        print(f"{description}...", end="", file=sys.stderr, flush=True)
        display.callback(lambda: print(f" {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True))
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    progress.add_task(description, total=None)
    display.enter_context(progress)
