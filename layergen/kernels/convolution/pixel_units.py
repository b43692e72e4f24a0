"""What `paired` and `scaled` share: a unit's pixels are prepared once, and then meet each panel in turn."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

from layergen.common.sizes import typical
from layergen.kernels.base import Rows, ceil_div, round_up
from layergen.kernels.convolution.common import ConvSchedule

UNIT_SHARE = 1 / 3  # of L2, for a unit's prepared pixels


class PixelUnits(ConvSchedule):
    mr: int  # pixels in a tile
    pixels: int  # in a unit
    parts: int  # how many ways the output channels are shared among threads

    @property
    @abstractmethod
    def span(self) -> int:
        """The pixels that are cut into units together."""

    @property
    @abstractmethod
    def panel_vectors(self) -> int:
        """In the widest panel."""

    @property
    def spans(self) -> int:
        return self.problem.outputs[0].size // self.group_outputs // self.span

    def even_unit(self, most: int) -> int:
        """The pixels, in whole tiles, of units of about `most` that the threads can share evenly."""
        units = round_up(ceil_div(self.span, most), ceil_div(self.problem.threads, self.parts * self.spans))
        return round_up(ceil_div(self.span, units), self.mr)

    @property
    def unit_rows(self) -> int:
        """In a chain."""
        return max(1, self.pixels // typical(self.problem.outputs[0].shape[3]))

    @property
    def unit_pixels(self) -> int:
        """A chain's units are whole rows. Where those are open, a unit is taken `pixels` at a time."""
        return self.unit_rows * self.problem.outputs[0].shape[3] if self.problem.band_rows else self.pixels

    @property
    def span_units(self) -> int:
        if self.problem.band_rows:
            return ceil_div(self.problem.outputs[0].shape[2], self.unit_rows)
        return ceil_div(self.span, self.pixels)

    @property
    def units(self) -> int:
        return self.parts * self.spans * self.span_units

    @property
    def rows(self) -> Rows | None:
        banded = self.problem.band_rows and self.parts == 1
        return Rows(self.unit_rows, self.window.y) if banded else None

    @property
    def unit_tiles(self) -> int:
        return ceil_div(self.pixels, self.mr)

    @property
    def all_tiles(self) -> int:
        full, rest = divmod(self.span, self.pixels)
        return self.spans * (full * self.unit_tiles + ceil_div(rest, self.mr))

    @property
    def panels(self) -> int:
        return ceil_div(self.target.vectors(self.group_outputs), self.panel_vectors)

    @cached_property
    def panel_counts(self) -> dict[int, int]:
        """How many panels have `panel_vectors`, and then how many have one fewer."""
        most = self.panel_vectors
        wide = self.target.vectors(self.group_outputs) - (most - 1) * self.panels
        return {vectors: count for vectors, count in ((most, wide), (most - 1, self.panels - wide)) if count}

    def dimensions(self) -> dict[str, int]:
        return {
            **super().dimensions(),
            "TILE": self.mr,
            "UNIT": self.pixels,
            "UNIT_TILES": self.unit_tiles,
            "SPAN": self.span,
            "SPAN_UNITS": self.span_units,
            "UNIT_PIXELS": self.unit_pixels,
            "PART_UNITS": self.units // self.parts,
            "PARTS": self.parts,
            "PANELS": self.panels,
            "WIDE_PANELS": self.panel_counts.get(self.panel_vectors, 0),
        }
