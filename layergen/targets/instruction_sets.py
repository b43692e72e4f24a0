"""What the C may say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    name: str  # its SIMD header is templates/simd/<name>.h
    title: str
    architecture: str
    vector_bytes: int
    registers: int
    int16_multiplies: int  # that it takes for two products in each lane of 32 bits
    features: tuple[str, ...] = ()  # as __builtin_cpu_supports and the target pragma spell them

    def includes(self, other: "InstructionSet") -> bool:
        return other.architecture in ("any", self.architecture) and set(other.features) <= set(self.features)


_AVX512 = "avx512f", "avx512dq", "avx512bw", "avx512vl"

# Best first.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512", "AVX-512", "x86_64", 64, 32, 1, (*_AVX512, "avx2", "fma")),
        InstructionSet("avx2", "AVX2 and FMA", "x86_64", 32, 16, 1, ("avx2", "fma")),
        InstructionSet("neon", "NEON", "aarch64", 16, 32, 2),
        InstructionSet("portable", "portable C", "any", 16, 16, 4),
    )
}
