import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import layergen as lg
from layergen.targets import INSTRUCTION_SETS, host
from layergen.targets.cpus import CPUS

AVX2 = "fma avx2"
AVX512 = f"{AVX2} avx512f avx512dq avx512bw avx512vl"
POINTWISE = lg.Conv2d(256, 256, 1), (1, 28, 28, 256)


def x86(vendor, family, flags):
    return f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: 26\nflags\t\t: fpu {flags}"


def arm(*parts, implementer="0x41", flags="fp asimd"):
    return f"Features\t: {flags}\nCPU implementer\t: {implementer}" + "".join(f"\nCPU part\t: {part}" for part in parts)


@pytest.fixture
def pretend(monkeypatch):
    def be(cpuinfo, found, architecture="x86_64"):
        monkeypatch.setattr(host, "_cpuinfo", lambda: cpuinfo)
        monkeypatch.setattr(host, "architecture", lambda: architecture)
        monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": found.split()}})

    return be


@pytest.mark.parametrize(
    "cpuinfo, found, expected",
    [
        (x86("AuthenticAMD", 23, AVX2), "AVX2 FMA3", "avx2@zen2"),
        (x86("AuthenticAMD", 25, AVX2), "X86_V3", "avx2@zen3"),
        (x86("AuthenticAMD", 25, AVX512), "AVX2 FMA3 AVX512F AVX512_SKX", "avx512@zen4"),
        (x86("AuthenticAMD", 26, AVX2), "X86_V3", "avx2@zen5"),  # a virtual machine hides AVX-512
        (x86("AuthenticAMD", 27, AVX512), "X86_V3 X86_V4", "avx512@zen5"),
        (x86("AuthenticAMD", 21, "fma"), "FMA3", "portable@generic"),
        (x86("GenuineIntel", 6, AVX2), "X86_V3", "avx2@skylake"),
        (x86("GenuineIntel", 6, f"{AVX2} avx_vnni"), "X86_V3", "avx2@alderlake"),
        (x86("GenuineIntel", 6, AVX512), "X86_V3 X86_V4", "avx512@cascadelake"),
        (x86("GenuineIntel", 6, f"{AVX512} avx512_vbmi2"), "X86_V3 X86_V4", "avx512@icelake"),
        (x86("GenuineIntel", 19, f"{AVX512} avx512_vbmi2 avx512_fp16"), "X86_V3 X86_V4", "avx512@sapphirerapids"),
        (x86("HygonGenuine", 24, AVX2), "X86_V3", "avx2@generic"),
        ("", "X86_V3", "avx2@generic"),
        (arm("0xd05", "0xd0b"), "ASIMD", "neon@cortex-a76"),  # the big cores count
        (arm("0xd4f"), "ASIMD", "neon@neoverse-v2"),
        (arm("0xd03"), "ASIMD", "neon@generic"),
        (arm("0x022", implementer="0x61"), "ASIMD", "neon@apple-m"),
        (x86("AuthenticAMD", 26, AVX512), "ASIMD", "neon@generic"),  # an emulator's host
    ],
    ids=lambda value: value if "@" in value else "",
)
def test_the_native_target(pretend, cpuinfo, found, expected):
    pretend(cpuinfo, found, "aarch64" if found == "ASIMD" else "x86_64")
    assert str(host.resolve_target("native")) == expected


def test_a_bare_name_has_this_cpu_only_where_it_runs(pretend):
    pretend(x86("AuthenticAMD", 26, AVX2), "X86_V3")
    names = [str(host.resolve_target(name)) for name in INSTRUCTION_SETS]
    assert names == ["avx512@generic", "avx2@zen5", "neon@generic", "portable@zen5"]


def test_dot_products_are_reported_unless_they_are_an_emulators_hosts(pretend):
    cpuinfo = x86("AuthenticAMD", 26, f"{AVX512} avx_vnni avx512_vnni")
    pretend(cpuinfo, "X86_V3 X86_V4")
    assert {"avxvnni", "avx512vnni"} < set(host.features())
    pretend(cpuinfo, "X86_V3")
    assert host.features() == ["avx2", "fma"]
    pretend(arm("0xd0c", flags="asimd asimddp"), "ASIMD", "aarch64")
    assert host.features() == ["dotprod"]


@pytest.mark.skipif(host.architecture() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
@pytest.mark.parametrize("model, expected", [("Dhyana", "avx2"), ("IvyBridge", "portable")])
def test_an_emulated_cpu_is_not_taken_for_its_host(model, expected):
    code = f"import sys; sys.path = {sys.path}; from layergen.targets import host; print(host.resolve_target('native'))"
    done = subprocess.run(["qemu-x86_64", "-cpu", model, sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.startswith(f"{expected}@"), done.stderr


@pytest.mark.parametrize("cpu", CPUS)
def test_every_cpu_has_a_plan_that_names_it(cpu):
    target = f"{CPUS[cpu].isa.replace('any', 'portable')}@{cpu}"
    network = lg.Sequential([lg.Conv2d(16, 32, 3), lg.MaxPool2d(2), lg.Conv2d(32, 32, 1)])
    assert f" for {target} on " in str(lg.generate(network, (1, 16, 20, 20), target=target, threads=1).plan)


@pytest.mark.parametrize(
    "name, message",
    [
        ("avx2@zen9", "'zen9'; expected one of 'generic', 'zen2'"),
        ("avx512@zen3", "AVX-512 is 'zen3'; expected one of 'generic', 'zen4'"),
        ("neon@zen5", "NEON is 'zen5'"),
        ("avx2@", "is ''"),
        ("sse@zen5", "target is 'sse'"),
        ("native@zen5", "target is 'native'"),
        (None, "target is None"),
    ],
)
def test_a_bad_target_is_refused(name, message):
    with pytest.raises(lg.SpecError, match=message):
        lg.generate(lg.ReLU(), (4,), target=name)


def test_an_export_keeps_its_cpu(tmp_path):
    layer, shape = POINTWISE
    for cpu, pairs in ("zen5", True), ("icelake", False):
        folder = lg.export(layer, tmp_path / cpu, shape, name="k", layout="NHWC", targets=f"avx512@{cpu}", threads=1)
        assert ("has_spare_adders" in (folder / "k_avx512.c").read_text()) == pairs
    with pytest.raises(lg.SpecError, match="one CPU for each instruction set"):
        lg.export(layer, tmp_path, shape, name="k", targets=["avx2@zen2", "avx2@zen3"])


def test_info_names_the_cpu():
    facts = json.loads(subprocess.check_output([sys.executable, "-m", "layergen", "info", "--json"]))
    assert f"{facts['targets'][0]}@{facts['target_cpu']}" == str(lg.generate(lg.ReLU(), (4,)).plan.target)
