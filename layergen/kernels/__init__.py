"""The algorithms: when each applies, its schedules and their cost, and the values for its template."""

from importlib import import_module
from pkgutil import iter_modules

from layergen.kernels.base import Kernel, Problem

__all__ = ["Kernel", "Problem", "algorithms"]


def algorithms() -> list[type[Kernel]]:
    """Every kernel class that a module of this package lists in its `ALGORITHMS`."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return [kernel for module in modules for kernel in getattr(module, "ALGORITHMS", ())]
