"""How an integer convolution's epilogue is computed. Any function from a byte to a byte becomes a table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from layergen.kernels.costs import expression_cycles
from layergen.ops import Expr, X, const

TABLE_CYCLES = 1.5  # for each vector of sums
INNER_TABLE_CYCLES = 4  # the same, with the way to bytes and back


@dataclass(frozen=True)
class Requantization:
    """`last` of the sum, or with a table, `last` of the entry that `first` of the sum rounds to."""

    last: Expr
    first: Expr = X
    table: tuple[int, ...] = ()

    @staticmethod
    def of(epilogue: Expr, to_bytes: bool) -> Requantization:
        forms = [Requantization(epilogue)]
        for outer in _roundings(epilogue):
            for inner in _roundings(outer.operands[0]):
                alone = _arguments(outer.replacing(inner, const(0))) == set()
                if alone and X not in _arguments(epilogue.replacing(outer, const(0))):
                    with np.errstate(all="ignore"):
                        table = outer.replacing(inner, X).evaluate([np.arange(256.0)])
                    forms.append(Requantization(epilogue.replacing(outer, X), inner.operands[0], (*map(int, table),)))
        best = min(forms, key=lambda form: form.cycles)
        rounded_twice = to_bytes and best.last.function == "to_byte"  # a store of bytes rounds too
        return Requantization(best.last.operands[0], best.first, best.table) if rounded_twice else best

    @property
    def cycles(self) -> float:
        table = (TABLE_CYCLES if self.last == X else INNER_TABLE_CYCLES) if self.table else 0
        return expression_cycles(self.first) + table + expression_cycles(self.last)


def _roundings(expr: Expr) -> list[Expr]:
    return [part for part in dict.fromkeys(expr.walk()) if part.function == "to_byte" and _arguments(part)]


def _arguments(expr: Expr) -> set[Expr]:
    return {part for part in expr.walk() if part.function == "arg"}
