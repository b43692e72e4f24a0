"""Which input rows each output of a sliding tile reads, and how pooled rows combine."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class TileRows:
    """One tile function. For each output: the (tap, input row) pairs inside the image, and an average's divisor.

    Of an open height it has every pair, and no divisors. Only the rows from `sure_from` up to `sure_to` are then
    known to be inside. A `partial` one may have fewer outputs.
    """

    outputs: tuple[tuple[tuple[int, int], ...], ...]
    divisors: tuple[int, ...] = ()
    sure_from: int = 0
    sure_to: float = inf
    partial: bool = False

    @property
    def input_rows(self) -> list[int]:
        return sorted({row for taps in self.outputs for _, row in taps})

    @property
    def taps(self) -> list[int]:
        return sorted({tap for taps in self.outputs for tap, _ in taps})

    def uses(self, row: int) -> list[tuple[int, int]]:
        """The outputs that read an input row, each with its tap."""
        return [(output, tap) for output, taps in enumerate(self.outputs) for tap, read in taps if read == row]

    def pooled(self, extent: int) -> tuple[list[tuple[str, str, str]], list[str | None]]:
        """How pooled rows combine into outputs: (result, upper, lower) steps, and each output's variable.

        Windows are cut at multiples of `extent`, so that neighbours share their upper and lower parts.
        """
        steps: dict[str, tuple[str, str, str]] = {}

        def combined(rows: list[int]) -> str:
            if len(rows) == 1:
                return f"row{rows[0]}"
            cuts = [i for i in range(1, len(rows)) if rows[i] // extent > rows[i - 1] // extent]
            starts_block = rows[0] % extent == 0 or rows[0] == self.input_rows[0]
            cut = cuts[0] if cuts else len(rows) - 1 if starts_block else 1
            name = f"rows{rows[0]}_{rows[-1]}"
            if name not in steps:
                steps[name] = (name, combined(rows[:cut]), combined(rows[cut:]))
            return name

        results = [combined([row for _, row in taps]) if taps else None for taps in self.outputs]
        return list(steps.values()), results
