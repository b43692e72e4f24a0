"""All that depends on the kind of device. Imports wait until they are used, as a warm cache needs few of them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from layergen.runtime.library import Library, load_library
from layergen.targets import Target
from layergen.toolchain.compiler import Compiler, find_compiler

if TYPE_CHECKING:
    from layergen.codegen.interface import Interface
    from layergen.kernels import Schedule
    from layergen.planning.plan import Plan

Files = dict[str, bytes]  # of an entry in the cache


class Builder(Protocol):
    def build(self, source: str, compiler: Compiler) -> Files: ...
    def load(self, files: Files) -> Library: ...


class Backend(Builder, Protocol):
    def algorithms(self) -> list[type[Schedule]]: ...
    def render(self, interface: Interface, plans: Sequence[Mapping[str, Plan]], profile: bool) -> dict[str, str]: ...
    def compiler(self) -> Compiler: ...


class CpuBackend(Backend):
    def algorithms(self) -> list[type[Schedule]]:
        from layergen.kernels import algorithms

        return algorithms()

    def render(self, interface: Interface, plans: Sequence[Mapping[str, Plan]], profile: bool) -> dict[str, str]:
        from layergen.codegen.files import render_files
        from layergen.codegen.routines import implement

        return render_files(interface, [implement(interface, each, profile=profile) for each in plans], profile=profile)

    def compiler(self) -> Compiler:
        return find_compiler()

    def build(self, source: str, compiler: Compiler) -> Files:
        files = {"kernel.c": source.encode()}
        command = shlex.join(compiler.library_command(["kernel.c"], "kernel.so"))
        return files | {"command.txt": os.fsencode(command), "kernel.so": compiler.library(files, "kernel.so")}

    def load(self, files: Files) -> Library:
        return load_library(files["kernel.so"])


CPU = CpuBackend()


def backend_of(target: Target) -> Backend:
    return {"x86_64": CPU, "aarch64": CPU, "any": CPU}[target.isa.architecture]
