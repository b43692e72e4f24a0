"""A library's C functions as Python callables, which bring their own workspaces."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layergen.common.signature import Signature
from layergen.errors import BuildError
from layergen.runtime import memory
from layergen.runtime.library import Library, pointer_to


def require_success(status: int) -> None:
    if status:
        raise BuildError("this CPU runs none of the targets that the library was built for")


def lasting_pointer(block: memoryview) -> Any:
    """An array hides the view from the garbage collector, which may crash on one that is lent (CPython gh-77894)."""
    return pointer_to(np.frombuffer(block, np.uint8))


class EntryPoint:
    """A C function whose last arguments are a workspace and a thread count. Each concurrent call has its own space."""

    def __init__(self, library: Library, signature: Signature, suffix: str, pointers: int, threads: int) -> None:
        self._function: Callable[..., int] = library.function(
            f"{signature.name}_{suffix}", pointers + 1, threads=threads
        )
        self._threads = threads
        self._idle_workspaces: list[Any] = []
        self._workspace_bytes = signature.workspace_bytes(threads)

    def __call__(self, *pointers: Any) -> int:
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = lasting_pointer(memory.allocate(self._workspace_bytes))
        status = self._function(*pointers, workspace, self._threads)
        self._idle_workspaces.append(workspace)
        return status


class OpenEntryPoint(EntryPoint):
    """The same for open sizes. Its workspaces follow the largest size in use.

    Takes no lock, which a fork could leave held. A race only moves the call at which they are given back.
    """

    def __init__(self, library: Library, signature: Signature, suffix: str, pointers: int, threads: int) -> None:
        super().__init__(library, signature, suffix, pointers + 1, threads)
        self._workspace_bytes = self._smaller_calls = 0

    def measured(self, needed: int, *pointers: Any) -> int:
        """With a workspace of at least that many bytes."""
        if 2 * needed >= self._workspace_bytes:
            self._smaller_calls = 0
            if needed > self._workspace_bytes:
                self._workspace_bytes = needed
        elif self._smaller_calls < memory.PATIENCE:
            self._smaller_calls += 1
        else:  # those that are in use return to the old list, and go with it
            self._idle_workspaces, self._workspace_bytes, self._smaller_calls = [], needed, 0
        idle = self._idle_workspaces
        try:
            room, workspace = idle.pop()
        except IndexError:
            room = 0
        if room < needed:
            block = memory.allocate_growing(needed)
            room, workspace = len(block), lasting_pointer(block)
        status = self._function(*pointers, workspace, self._threads)
        idle.append((room, workspace))
        return status
