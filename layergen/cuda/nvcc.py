"""Finding nvcc, and building with it for this machine's GPUs."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache as memoized

from layergen.common import progress
from layergen.common.template_folder import TEMPLATES
from layergen.cuda.device import Runtime
from layergen.driver.backend import Files
from layergen.errors import BuildError
from layergen.jit.build import compile_source
from layergen.runtime.library import Library, load_library
from layergen.toolchain import cache
from layergen.toolchain.compiler import Compiler, build_folder, find_program

USUAL = ("nvcc", "/usr/local/cuda/bin/nvcc")


@dataclass(frozen=True)
class Nvcc(Compiler):
    known: tuple[int, ...] = ()  # the architectures that it can build for, such as 90
    wanted: tuple[int, ...] = ()  # with none, its default, as code that newer GPUs translate

    @property
    def code_flags(self) -> list[str]:
        return [f"-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]" for arch in self.wanted]

    @property
    def flags(self) -> list[str]:
        return ["-O2", "-std=c++17", "-Xcompiler=-fPIC", *self.code_flags]

    def for_gpus(self, capabilities: Sequence[int]) -> "Nvcc":
        """A GPU that is newer than the compiler gets the newest code that there is."""
        if min(self.known) > max(capabilities):
            raise BuildError(f"this GPU is sm_{max(capabilities)}, and nvcc builds for sm_{min(self.known)} and up")
        usable = [own for own in capabilities if own >= min(self.known)]
        return replace(self, wanted=tuple(sorted({max(a for a in self.known if a <= own) for own in usable})))

    def output(self, sources: Sequence[str], *flags: str) -> bytes:
        """The file that nvcc makes of these texts."""
        files = {f"kernel{number}.cu": source for number, source in enumerate(sources)}
        with build_folder(files) as folder:
            self.run([*self.command, *self.flags, *flags, *files, "-o", "output"], folder)
            return (folder / "output").read_bytes()


class CudaBuilder:
    def build(self, source: str, compiler: Compiler) -> Files:
        assert isinstance(compiler, Nvcc)
        command = os.fsencode(shlex.join([*compiler.command, *compiler.flags, "-shared", "kernel.cu"]))
        return {"kernel.cu": source.encode(), "command.txt": command, "kernel.so": compiler.output([source], "-shared")}

    def load(self, files: Files) -> Library:
        return load_library(files["kernel.so"])


def runtime_source() -> str:
    """Every library has a copy of CUDA's runtime, with its own last error, and so has these functions too."""
    return (TEMPLATES / "cuda/runtime.cu").read_text("utf-8")


def build(source: str) -> Library:
    """For this machine's GPUs, by way of the cache. Raises `BuildError` if nvcc or a GPU is missing."""
    nvcc = find_nvcc()
    with progress.working("Compiling"):
        capabilities = Runtime(compile_source(runtime_source(), nvcc, CudaBuilder())).capabilities()
        return compile_source(source + runtime_source(), nvcc.for_gpus(capabilities), CudaBuilder())


def find_nvcc() -> Nvcc:
    """The compiler that NVCC names, or else the one on PATH."""
    chosen = os.environ.get("NVCC", "").strip()
    if command := find_program("NVCC", USUAL, os.environ.get("PATH"), chosen):
        return _identify(command, os.environ.get("NVCC_PREPEND_FLAGS"), os.environ.get("NVCC_APPEND_FLAGS"))
    missing = f"NVCC is {chosen!r}, but there is no such program" if chosen else "nvcc was not found"
    raise BuildError(f"{missing}. The target 'cuda' needs nvcc: install the CUDA Toolkit, or set NVCC to its path")


@memoized
def _identify(command: tuple[str, ...], *added_flags: str | None) -> Nvcc:
    with build_folder({}) as folder:
        run = Nvcc(command, "", "", openmp=False).run
        version, listed = (run([*command, flag], folder) for flag in ("--version", "--list-gpu-arch"))
    if not (known := tuple(map(int, re.findall(r"compute_(\d+)\b", listed)))):
        raise BuildError(f"`{shlex.join(command)} --list-gpu-arch` lists nothing; expected nvcc, or NVCC to name it")
    return Nvcc(command, version.partition("\n")[0], cache.key_of(command, version, added_flags), False, known)
