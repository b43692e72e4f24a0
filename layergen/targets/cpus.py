"""What instructions and memory cost on each family of cores."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Cpu:
    """Sizes are in bytes, and rates in bytes a cycle for one core."""

    name: str
    isa: str  # the best instruction set that it has
    l1: int
    l2: int  # one core's share
    l3: int  # as much as a program can count on
    datapath_bytes: int  # a wider vector takes a port for several cycles
    fma_ports: int
    int16_ports: int  # for products of 16-bit integers
    load_ports: int  # for whole vectors
    store_ports: int
    fma_latency: int
    spare_adders: bool  # whether it can add vectors while all its multipliers are busy
    byte_dot: bool  # whether one instruction sums four products of bytes
    l2_rate: float
    l3_rate: float
    prefetch_rate: float  # from L3, by software prefetches between multiplications
    memory_rate: float
    exchange_rate: float  # from another core's cache


# Only Zen 5 was measured. The others' rates are estimates; docs/targets.md has the sources of the rest.
# fmt: off
CPUS = {cpu.name: cpu for cpu in (
    Cpu("generic",        "any",    32*KIB,  512*KIB,  16*MIB, 64, 2, 2, 2, 1, 4, False, False, 28, 14, 10, 5, 5),
    Cpu("zen2",           "avx2",   32*KIB,  512*KIB,  12*MIB, 32, 2, 1, 2, 1, 5, True,  False, 28, 20, 14, 6, 7),
    Cpu("zen3",           "avx2",   32*KIB,  512*KIB,  24*MIB, 32, 2, 2, 2, 1, 4, True,  False, 28, 22, 15, 7, 8),
    Cpu("zen4",           "avx512", 32*KIB,  MIB,      24*MIB, 32, 2, 2, 2, 1, 4, True,  True,  28, 24, 16, 8, 8),
    Cpu("zen5",           "avx512", 32*KIB,  MIB,      24*MIB, 64, 2, 2, 2, 1, 4, True,  True,  40, 26, 17, 8.5, 9),
    Cpu("skylake",        "avx2",   32*KIB,  256*KIB,  8*MIB,  32, 2, 2, 2, 1, 4, False, False, 28, 16, 12, 6, 6),
    Cpu("cascadelake",    "avx512", 32*KIB,  MIB,      16*MIB, 64, 2, 2, 2, 1, 4, False, True,  40, 8, 7, 4, 4),
    Cpu("icelake",        "avx512", 48*KIB,  1280*KIB, 24*MIB, 64, 2, 2, 2, 1, 4, False, True,  40, 9, 8, 4, 4),
    Cpu("sapphirerapids", "avx512", 48*KIB,  2*MIB,    32*MIB, 64, 2, 2, 2, 1, 4, False, True,  40, 9, 8, 4, 4),
    Cpu("alderlake",      "avx2",   48*KIB,  1280*KIB, 18*MIB, 32, 2, 2, 3, 2, 4, False, True,  40, 16, 12, 6, 6),
    Cpu("cortex-a72",     "neon",   32*KIB,  256*KIB,  MIB,    8,  2, 2, 2, 1, 7, False, False, 8, 7, 6, 3, 4),
    Cpu("cortex-a76",     "neon",   64*KIB,  512*KIB,  2*MIB,  16, 2, 1, 2, 1, 4, False, True,  20, 12, 9, 5, 5),
    Cpu("cortex-a710",    "neon",   32*KIB,  512*KIB,  4*MIB,  16, 2, 1, 3, 2, 4, False, True,  24, 14, 10, 6, 5),
    Cpu("neoverse-n1",    "neon",   64*KIB,  MIB,      16*MIB, 16, 2, 1, 2, 1, 4, False, True,  20, 12, 9, 6, 4),
    Cpu("neoverse-n2",    "neon",   64*KIB,  MIB,      24*MIB, 16, 2, 1, 3, 2, 4, False, True,  24, 12, 9, 6, 4),
    Cpu("neoverse-v1",    "neon",   64*KIB,  MIB,      24*MIB, 16, 4, 2, 3, 2, 4, False, True,  28, 14, 10, 8, 5),
    Cpu("neoverse-v2",    "neon",   64*KIB,  MIB,      24*MIB, 16, 4, 2, 3, 2, 4, False, True,  28, 14, 10, 8, 5),
    Cpu("apple-m",        "neon",   128*KIB, 3*MIB,    12*MIB, 16, 4, 4, 3, 2, 4, False, True,  28, 24, 18, 16, 12),
)}
# fmt: on
