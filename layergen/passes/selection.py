"""Operations that give the same whether they run on values or on their codes."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

from layergen import ops
from layergen.common.sizes import settled
from layergen.ops.movement import Movement


def only_selects(op: ops.Op) -> bool:
    """Whether each result is one of its inputs, or a constant of its own, chosen by position or by order."""
    match op:
        case ops.MaxPool():
            return not op.indices and all(max(axis.before, axis.after) < axis.extent for axis in settled(op.window))
        case ops.Resample():
            return op.exact and all(row[0] >= 0 for taps in op.tables for row in taps.indices)
    return isinstance(op, Movement | ops.Resize) and op.exact


def on_codes(op: ops.Op, encode: Callable[[float], float | None]) -> ops.Op | None:
    """The operation for codes that rise with the values, if it only selects and `encode` has its constant's code."""
    if not only_selects(op):
        return None
    match op:
        case ops.Pad():
            return None if (code := encode(op.value)) is None else replace(op, value=code)
        case ops.MaxPool():
            code = encode(op.floor) if op.floor > -ops.FLT_MAX else 0
            return None if code is None else ops.MaxPool(op.window, floor=code or -inf)
    return op
