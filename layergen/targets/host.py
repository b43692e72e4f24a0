"""This machine's CPU, and the target that a name means on it."""

import platform
import re
from functools import cache
from pathlib import Path

import numpy as np

from layergen.common import arguments
from layergen.errors import BuildError
from layergen.targets import INSTRUCTION_SETS, Target
from layergen.targets.cpus import CPUS, Cpu

# Each feature with NumPy's names for it, before and since 2.4.
_VECTORS = {"avx2": "AVX2 X86_V3", "fma": "FMA3 X86_V3", "avx512f": "AVX512F X86_V4"}
_VECTORS |= dict.fromkeys(("avx512dq", "avx512bw", "avx512vl"), "AVX512_SKX X86_V4")
_DOT_PRODUCTS = {"avx_vnni": "avxvnni", "avx512_vnni": "avx512vnni", "asimddp": "dotprod"}  # Linux's name: compilers'
# The first record whose mark is in /proc/cpuinfo. Intel's are features, which a newer CPU has too.
_MARKS = {
    "AuthenticAMD": {"zen5": "2[6-9]|[3-9][0-9]", "zen4": "avx512f", "zen3": "25", "zen2": "23"},
    "GenuineIntel": {
        "sapphirerapids": "avx512_fp16",
        "icelake": "avx512_vbmi2",
        "cascadelake": "avx512f",
        "alderlake": "avx_vnni",
        "skylake": "avx2",
    },
    "0x41": {
        "neoverse-v2": "0xd(4f|83|84)",
        "neoverse-v1": "0xd40",
        "neoverse-n2": "0xd(49|8e)",
        "neoverse-n1": "0xd0c",
        "cortex-a710": "0xd(4[127bd]|8[17])",
        "cortex-a76": "0xd0[bd]",
        "cortex-a72": "0xd0[89a]",
    },
    "0x61": {"apple-m": "0x..."},
}


def architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def features() -> list[str]:
    """As compilers spell them. NumPy has asked the CPU and the system, and is right under an emulator too."""
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    vectors = [feature for feature, names in _VECTORS.items() if found & set(names.split())]
    # NumPy does not list dot products. Linux does, and is believed where the two agree about the rest.
    flags = _described("flags|Features").split()
    if vectors != [feature for feature in _VECTORS if feature in flags]:
        return vectors
    return vectors + [feature for flag, feature in _DOT_PRODUCTS.items() if flag in flags]


def cpu_name() -> str:
    """Arm CPUs give numbers in place of a name."""
    return _described("model name|CPU implementer|CPU part") or platform.processor() or architecture()


def cpu() -> Cpu:
    marks = _MARKS.get(_described("vendor_id|CPU implementer"), {})
    words = _described("cpu family|flags|CPU part")
    return CPUS[next((name for name, mark in marks.items() if re.search(rf"\b({mark})\b", words)), "generic")]


def runs(target: Target) -> bool:
    return not _lacking(target)


def runnable_targets() -> list[Target]:
    """Best first. The last is always the portable one."""
    return list(filter(runs, map(resolve_target, INSTRUCTION_SETS)))


def resolve_target(name: str) -> Target:
    """From "avx2@zen3" or "avx2", whether or not this CPU runs it. "native" is the best that it does."""
    isa_name, at, cpu_name = name.partition("@") if isinstance(name, str) else (name, "", "")
    if arguments.choice("target", isa_name, INSTRUCTION_SETS if at else ["native", *INSTRUCTION_SETS]) == "native":
        return runnable_targets()[0]
    isa = INSTRUCTION_SETS[isa_name]
    fitting = [key for key, cpu in CPUS.items() if INSTRUCTION_SETS.get(cpu.isa, isa).includes(isa)]
    if at:
        return Target(isa, CPUS[arguments.choice(f"the CPU of a target for {isa.title}", cpu_name, fitting)])
    own = Target(isa, cpu())
    return own if own.cpu.name in fitting and runs(own) else Target(isa, CPUS["generic"])


def require_runnable(target: Target) -> None:
    if lacking := _lacking(target):
        usable = ", ".join(other.name for other in runnable_targets())
        raise BuildError(
            f"this CPU cannot run the target {target.name!r}, which needs {', '.join(lacking)}; it runs {usable}. "
            "lg.generate and lg.export work for any target"
        )


def _lacking(target: Target) -> list[str]:
    if target.isa.architecture not in ("any", architecture()):
        return [target.isa.architecture]
    present = features()
    return [name for name in target.isa.features if name not in present]


def _described(keys: str) -> str:
    """What Linux says under these keys, of all the cores."""
    return " ".join(re.findall(rf"^(?:{keys})\s*: *(.+)$", _cpuinfo(), re.MULTILINE))


@cache
def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return "\n".join(dict.fromkeys(path.read_text(errors="replace").splitlines())) if path.exists() else ""
