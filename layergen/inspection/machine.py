"""How fast this CPU can multiply-add and read, however busy it is."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from layergen.codegen.environment import render
from layergen.codegen.files import INTRINSICS
from layergen.codegen.vocabulary import render_vocabulary
from layergen.common import progress
from layergen.jit.build import compile_source
from layergen.kernels.base import ceil_div
from layergen.runtime import memory
from layergen.runtime.library import pointer_to
from layergen.runtime.threads import available_cores
from layergen.targets import KIB, MIB, Target
from layergen.toolchain.compiler import find_compiler

WORKING_SETS = [16 * KIB << doublings for doublings in range(15)]  # up to 256 MiB
TYPICAL_WORKING_SETS = (16 * KIB, 512 * KIB, 8 * MIB, 256 * MIB)  # on most CPUs: in L1, L2, L3 and memory
READ_STREAMS = 8
# Each thread times its own bursts of work. They are far shorter than a scheduler's time slice, so that on a busy
# machine most of them still run undisturbed.
MULTIPLY_ROUNDS, MULTIPLY_BURSTS = 10_000, 2000
BURST_BYTES, READ_BURSTS = MIB, 1000
TERMS = {"float32": 1, "16bit": 2, "int8": 4}  # the products that a lane takes in at once
INTERRUPTED = 4  # a burst that takes this many times the median


@dataclass(frozen=True)
class Limits:
    """For all threads together. Rates are per second."""

    peak_flops: float
    working_sets: list[int]  # bytes
    read_rates: list[float]  # bytes, for each of the working sets
    peak_16bit_flops: float | None = None  # these are measured only for programs that multiply so
    peak_int8_flops: float | None = None

    @property
    def narrow_peaks(self) -> dict[str, float]:
        peaks = {"16bit": self.peak_16bit_flops, "int8": self.peak_int8_flops}
        return {precision: peak for precision, peak in peaks.items() if peak}

    def peak(self, precision: str) -> float:
        return self.narrow_peaks.get(precision, self.peak_flops)

    def describe_peaks(self) -> str:
        narrow = "".join(
            f", or {peak / 1e9:.0f} in {32 // TERMS[name]} bits" for name, peak in self.narrow_peaks.items()
        )
        return f"{self.peak_flops / 1e9:.0f} GFLOP/s{narrow}"

    def read_rate(self, working_set: float) -> float:
        """For data that is read again after that many bytes have gone by."""
        return float(np.interp(np.log2(max(working_set, 1)), np.log2(self.working_sets), self.read_rates))


@cache
@progress.working("Measuring this CPU's limits")
def limits(target: Target, threads: int, precisions: frozenset[str] = frozenset()) -> Limits:
    """Never stored on disk: what shares the caches and the memory today may be gone tomorrow."""
    compiler, threads = find_compiler(), min(threads, available_cores())
    compiler = replace(compiler, command=(*compiler.command, *(f"-m{feature}" for feature in target.isa.features)))
    sums = target.isa.registers * 3 // 4  # enough to cover the latency of every pipe, with registers to spare
    values = {"intrinsics": INTRINSICS.get(target.isa.architecture), "sums": sums, "streams": READ_STREAMS}
    needs: set[str] = set()
    render("inspection/limits.c.j2", vocabulary="", needs=needs, **values)
    source = render("inspection/limits.c.j2", vocabulary=render_vocabulary(target, " ".join(needs)), **values)
    probe = compile_source(source, compiler).function("probe", 4, threads=threads)
    data = np.frombuffer(memory.allocate(WORKING_SETS[-1]), np.float32)
    data.fill(0.5)  # sums that stay normal, and pages that really exist
    results = np.empty((threads, sums, target.lanes), np.float32)

    def burst_seconds(floats: int, pieces: int, rounds: int, bursts: int, terms: int = 1) -> np.ndarray:
        """A row for each thread. The first quarter of the bursts is for warming up."""
        seconds = np.empty((threads, bursts))
        work = np.array([floats, pieces, rounds, bursts, terms], "i8")
        probe(*map(pointer_to, (data, work, results, seconds)), threads)
        return seconds[:, bursts // 4 :]

    def peak(terms: int) -> float:
        fastest = np.quantile(burst_seconds(0, 1, MULTIPLY_ROUNDS, MULTIPLY_BURSTS, terms), 0.1)
        return float(2 * terms * results.size * MULTIPLY_ROUNDS / fastest)

    stride = READ_STREAMS * target.isa.vector_bytes
    sizes = [size for size in WORKING_SETS if size >= threads * stride]
    rates = []
    for size in sizes:
        pieces = ceil_div(size // threads, BURST_BYTES)
        piece = size // threads // pieces // stride * stride
        rounds = BURST_BYTES // piece
        seconds = burst_seconds(piece // 4, pieces, rounds, max(READ_BURSTS, 4 * pieces))
        rates.append(threads * piece * rounds / uninterrupted_mean(seconds))
    # A smaller working set fits wherever a larger one does, so a dip is only noise.
    rates = np.maximum.accumulate(rates[::-1])[::-1].tolist()
    peaks = {name: peak(terms) for name, terms in TERMS.items() if terms == 1 or name in precisions}
    if "int8" in peaks:  # without a dot product of bytes, they are multiplied in 16 bits
        peaks["int8"] = max(peaks["int8"], peak(TERMS["16bit"]))
    return Limits(peaks["float32"], sizes, rates, peaks.get("16bit"), peaks.get("int8"))


def uninterrupted_mean(seconds: np.ndarray) -> float:
    """Of the bursts in which the thread kept its core."""
    return float(seconds[seconds <= INTERRUPTED * np.median(seconds)].mean())
