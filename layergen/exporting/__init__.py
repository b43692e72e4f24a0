"""Ahead of time: C that builds anywhere, and running a built export from Python."""

from layergen.exporting.exporter import export
from layergen.exporting.loading import load_export

__all__ = ["export", "load_export"]
