"""What memory traffic and element-wise formulas cost, for all estimates."""

from layergen.ops.expr import ROUGH, Expr
from layergen.targets import Target

RESIDENT_SHARE = 0.75  # of L2, for data that stays there
L2_ONSET, L3_ONSET = 0.6, 0.5  # the share of a cache at which data starts to miss it; at one more, all of it does
REUSE_DISTANCE = 1.6  # times what a step moves, that goes by before it is read again

LONG_CYCLES = 9  # for any function but these
FUNCTION_CYCLES = {
    **dict.fromkeys(("add", "sub", "mul", "exact_fma", "neg", "abs", "relu", "floor", "ceil", "round", "trunc"), 0.5),
    **dict.fromkeys(("max", "min", "clamp", "leaky_relu", "if_greater", "sign", "to_byte"), 1),
    **dict.fromkeys(ROUGH.values(), 4),
}


def missing(size: float, cache: int, onset: float) -> float:
    """The share of that many bytes that a cache has lost when they are next read."""
    return min(1.0, max(0.0, size / cache - onset))


def stream_rate(working_set: float, target: Target) -> float:
    """Bytes a cycle, for data that is read again only after `working_set` bytes have gone by."""
    cpu = target.cpu
    if working_set <= RESIDENT_SHARE * cpu.l2:
        return cpu.l2_rate
    far = missing(working_set, cpu.l3, L3_ONSET)
    return 1 / ((1 - far) / cpu.l3_rate + far / cpu.memory_rate)


def weight_rate(working_set: float, target: Target, threads: int) -> float:
    """The same for weights that software prefetches between multiplications, which is slower beyond L2."""
    rate = stream_rate(working_set, target)
    return rate if rate == target.cpu.l2_rate else min(target.cpu.prefetch_rate, rate / threads**0.5)


def traffic_cycles(moved: float, target: Target) -> float:
    """What moving that many bytes once costs beyond L2."""
    l2 = target.cpu.l2
    return missing(moved, l2, L2_ONSET) * moved / stream_rate(max(REUSE_DISTANCE * moved, l2), target)


def expression_cycles(expr: Expr) -> float:
    """For one vector."""
    return sum(FUNCTION_CYCLES.get(part.function, LONG_CYCLES) for part in set(expr.walk()) if part.operands)
