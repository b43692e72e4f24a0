"""Finding the C compiler and running it."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache as memoized
from pathlib import Path

from layergen.errors import BuildError
from layergen.toolchain import cache
from layergen.toolchain.leftovers import doomed_group, removed_on_death

HOW_TO_INSTALL = (
    "Install one (Debian or Ubuntu: `apt install gcc`; Fedora: `dnf install gcc`; macOS: `xcode-select --install`), "
    "or set CC to its path"
)
OPENMP_PROBE = """
#include <omp.h>
int probe(void)
{
    int count = 0;
    #pragma omp parallel reduction(+ : count)
    count += omp_get_thread_num();
    return count;
}
"""
DIAGNOSTIC_LINES = 30


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str  # the first line of --version
    identity: str  # changes whenever the same C might build differently
    openmp: bool

    @property
    def flags(self) -> list[str]:
        """No -march: the C names its own instruction set."""
        # The C refuses -Ofast. Hidden by -O2, it could still link in code that flushes the whole process's subnormals.
        level = [] if "-Ofast" in self.command else ["-O2"]
        return [*level, "-fPIC", *(["-fopenmp"] if self.openmp else [])]

    def library_command(self, sources: Sequence[str], output: str) -> list[str]:
        return [*self.command, *self.flags, "-shared", *sources, "-o", output, "-lm"]

    def library(self, files: Mapping[str, bytes | memoryview], output: str) -> bytes:
        """The shared library that the C among these files builds."""
        with build_folder(files) as folder:
            self.run(self.library_command([name for name in files if name.endswith(".c")], output), folder)
            return (folder / output).read_bytes()

    def run(self, command: Sequence[str], folder: Path) -> str:
        """Runs a compiler command in `folder`, and returns what it printed. Raises `BuildError` if it fails."""
        result = _run(command, folder)
        if result.returncode:
            diagnostics = "\n".join(result.stdout.splitlines()[:DIAGNOSTIC_LINES])
            raise BuildError(
                f"the C compiler failed with status {result.returncode}:\n$ {shlex.join(command)}\n{diagnostics}\n"
                f"The source is in {folder}"
            )
        return result.stdout


@contextmanager
def build_folder(files: Mapping[str, str | bytes | memoryview]) -> Iterator[Path]:
    """A temporary folder that holds these files. If the compiler fails, it stays for the user to look at."""
    folder = None
    try:
        folder = Path(tempfile.mkdtemp(prefix="layergen-"))
        with removed_on_death(folder):
            for name, content in files.items():
                (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            yield folder
    except BuildError:
        folder = None
        raise
    except OSError as error:
        raise BuildError(f"cannot build in the temporary folder: {error}") from None
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def find_program(variable: str, usual: Sequence[str], search_path: str | None, chosen: str) -> tuple[str, ...] | None:
    """The command `chosen`, which is the value of an environment variable, or if that is empty the first `usual`."""
    try:
        candidates = [shlex.split(chosen)] if chosen else [[name] for name in usual]
    except ValueError as error:
        raise BuildError(f"{variable} is {chosen!r}, which is not a command: {error}") from None
    for words in [[chosen], *candidates]:  # first as a path with spaces in it
        if program := shutil.which(words[0], path=search_path):
            return os.path.abspath(program), *words[1:]
    return None


def find_compiler() -> Compiler:
    """The compiler that CC names, or else the system's."""
    return _find(os.environ.get("CC", "").strip(), os.environ.get("PATH"))


@memoized
def _find(chosen: str, search_path: str | None) -> Compiler:
    if command := find_program("CC", ["cc", "gcc", "clang"], search_path, chosen):
        return _identify(command)
    missing = f"CC is {chosen!r}, but there is no such program" if chosen else "no C compiler was found"
    raise BuildError(f"{missing}. {HOW_TO_INSTALL}")


def _identify(command: tuple[str, ...]) -> Compiler:
    result = _run([*command, "--version"])
    if result.returncode:
        raise BuildError(f"`{shlex.join(command)} --version` failed: {result.stdout.strip()}\n{HOW_TO_INSTALL}")
    program = os.stat(command[0])
    identity = [command, result.stdout, program.st_size, program.st_mtime_ns, platform.machine(), platform.libc_ver()]
    if any("=native" in word for word in command):  # one string with many meanings
        from layergen.targets import host

        identity += [host.cpu_name(), host.features()]
    key = cache.key_of(*identity)
    return Compiler(command, result.stdout.partition("\n")[0], key, _has_openmp(command, key))


def _has_openmp(command: tuple[str, ...], identity: str) -> bool:
    """Only a yes is remembered, since a missing runtime may be installed later."""
    key = cache.key_of("openmp", identity)
    if cache.recall(key):
        return True
    with build_folder({"probe.c": OPENMP_PROBE}) as folder:
        works = _run([*command, "-fopenmp", "-fPIC", "-shared", "probe.c", "-o", "probe.so"], folder).returncode == 0
    if works:
        cache.remember(key, True)
    return works


def _run(command: Sequence[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    """If this process is interrupted or killed, it stops the compiler's own children too."""
    environment = os.environ | {"LC_ALL": "C"} | ({"TMPDIR": str(folder)} if folder else {})
    try:
        with doomed_group() as group:
            return subprocess.run(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                process_group=group,
            )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}. {HOW_TO_INSTALL}") from None
