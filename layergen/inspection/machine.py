"""How fast this CPU can multiply-add and read, measured once and remembered."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from layergen import progress
from layergen.codegen.environment import render
from layergen.codegen.files import INTRINSICS
from layergen.codegen.vocabulary import render_vocabulary
from layergen.inspection.timing import call_times
from layergen.runtime import cache, cpu, memory
from layergen.runtime.build import compile_source, library_key
from layergen.runtime.compiler import Compiler, find_compiler
from layergen.runtime.library import pointer_to
from layergen.targets import KIB, MIB, Target

WORKING_SETS = [16 * KIB << doublings for doublings in range(15)]  # up to 256 MiB
TYPICAL_WORKING_SETS = (16 * KIB, 512 * KIB, 8 * MIB, 256 * MIB)  # on most CPUs: in L1, L2, L3 and memory
READ_STREAMS = 8
MULTIPLY_ROUNDS = 100_000
BYTES_A_CALL = 32 * MIB  # for each thread; enough to hide the cost of calling
PEAK_SECONDS, READ_SECONDS = 0.1, 0.02


@dataclass(frozen=True)
class Limits:
    """For all threads together. Rates are per second."""

    peak_flops: float
    working_sets: list[int]  # bytes
    read_rates: list[float]  # bytes, for each of the working sets

    def read_rate(self, working_set: float) -> float:
        """For data that is read again after that many bytes have gone by."""
        return float(np.interp(np.log2(max(working_set, 1)), np.log2(self.working_sets), self.read_rates))


def limits(target: Target, threads: int) -> Limits:
    compiler = find_compiler()
    compiler = replace(compiler, command=(*compiler.command, *(f"-m{feature}" for feature in target.features)))
    source = _source(target)
    key = cache.key_of("limits", cpu.cpu_name(), threads, WORKING_SETS, library_key(source, compiler))
    if remembered := cache.recall(key):
        return Limits(**remembered)
    with progress.working("Measuring this CPU's limits"):
        measured = _measure(source, compiler, target, threads)
    cache.remember(key, asdict(measured))
    return measured


def _sums(target: Target) -> int:
    """Enough to cover the latency of every multiply-add pipe, with registers to spare."""
    return target.registers * 3 // 4


def _source(target: Target) -> str:
    values = {
        "intrinsics": INTRINSICS.get(target.architecture),
        "sums": range(_sums(target)),
        "streams": range(READ_STREAMS),
    }
    code = render("inspection/limits.c.j2", vocabulary="", **values)
    return render("inspection/limits.c.j2", vocabulary=render_vocabulary(target, code), **values)


def _measure(source: str, compiler: Compiler, target: Target, threads: int) -> Limits:
    probe: Callable[..., int] = compile_source(source, compiler).function("probe", 4, threads=threads)
    data = np.frombuffer(memory.allocate(WORKING_SETS[-1]), np.float32)
    data.fill(0.5)  # sums that stay normal, and pages that really exist
    results = np.empty((threads, _sums(target), target.lanes), np.float32)

    def best_seconds(floats: int, rounds: int, seconds: float) -> float:
        pointers = [pointer_to(array) for array in (data, np.array([floats], "i8"), np.array([rounds], "i8"), results)]
        return min(call_times(lambda: probe(*pointers, threads), seconds))

    peak = 2 * results.size * MULTIPLY_ROUNDS / best_seconds(0, MULTIPLY_ROUNDS, PEAK_SECONDS)
    stride = READ_STREAMS * target.vector_bytes
    sizes = [size for size in WORKING_SETS if size >= threads * stride]
    rates = []
    for size in sizes:
        share = size // threads // stride * stride
        rounds = max(1, BYTES_A_CALL // share)
        rates.append(threads * share * rounds / best_seconds(share // 4, rounds, READ_SECONDS))
    # A smaller working set fits wherever a larger one does, so a dip is only noise.
    return Limits(peak, sizes, np.maximum.accumulate(rates[::-1])[::-1].tolist())
