"""From a program to a loaded library, by way of the cache.

A library is stored under a key made from its C, so equal C is compiled once. Making that C takes a while for a large
model, so a second entry leads from everything that determines it straight to the library and its signature.
"""

from __future__ import annotations

import hashlib
import os
import threading
from dataclasses import asdict, dataclass, field, fields
from functools import cache as memoized
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layergen.common import progress
from layergen.common.signature import Signature
from layergen.common.sizes import factors
from layergen.common.template_folder import TEMPLATES
from layergen.driver.backend import CPU, Backend, Builder, backend_of
from layergen.driver.program import Program
from layergen.driver.request import Request
from layergen.graph import Graph, Tensor
from layergen.runtime.library import Library
from layergen.runtime.runner import Runner, pack
from layergen.targets import Target, host
from layergen.toolchain import cache
from layergen.toolchain.compiler import Compiler

if TYPE_CHECKING:
    from layergen.planning.choice import Choices

_built: dict[tuple[Path, str], tuple[Library, Signature]] = {}

# Planning holds locks inside `cached_property` and Jinja. A fork waits for it, or the child would inherit them held.
_planning = threading.RLock()
os.register_at_fork(before=_planning.acquire, after_in_parent=_planning.release, after_in_child=_planning.release)


@dataclass(frozen=True)
class Jit:
    """What a kernel is built for, and with. `threads` is the most that a call may use; `choices` come from tuning."""

    target: Target
    threads: int
    compiler: Compiler
    choices: Choices = field(default_factory=dict)

    @staticmethod
    def of(target: Target, threads: int) -> Jit:
        host.require_runnable(target)
        compiler = backend_of(target).compiler()
        return Jit(target, threads if compiler.openmp else 1, compiler)

    def program(self, request: Request, **settings: Any) -> Program:
        return request.program([self.target], self.threads, choices=self.choices, **settings)

    def build(self, program: Program) -> tuple[Library, Signature]:
        graphs = {name: _structure(graph) for name, graph in program.graphs.items()}
        settings = [getattr(program, each.name) for each in fields(program) if each.name != "graphs"]
        recipe = cache.key_of(_package_fingerprint(), graphs, settings, self.compiler.identity, self.compiler.flags)
        place = cache.directory(), recipe
        if place not in _built:
            _built[place] = _from_shortcut(recipe, program.backend) or _from_source(recipe, program, self.compiler)
        return _built[place]

    def runner(self, request: Request) -> Runner:
        """For just the request's shapes. It runs even if the weights are random ones."""
        program = self.program(request)
        library, signature = self.build(program)
        return Runner(library, signature, pack(library, signature, program.weights()), signature.threads)

    def estimate(self, request: Request) -> tuple[float, int]:
        """The cycles of a call, and the bytes that are held between calls. It plans, and compiles nothing."""
        with _planning:
            from layergen.planning.choice import cost

            program = self.program(request)
            return sum(cost(step.schedule) for step in program.plan.steps), program.signature.held_bytes


def library_key(source: str, compiler: Compiler) -> str:
    return cache.key_of(source, compiler.identity, compiler.flags)


def compile_source(source: str, compiler: Compiler, backend: Builder = CPU) -> Library:
    """Compiles C text, unless the cache has it, and loads it."""
    key = library_key(source, compiler)
    if not (files := cache.read(key)):
        with cache.building(key):
            if not (files := cache.read(key)):
                cache.write(key, files := backend.build(source, compiler))
    return backend.load(files)


def _from_shortcut(recipe: str, backend: Backend) -> tuple[Library, Signature] | None:
    shortcut = cache.recall(recipe)
    files = shortcut and cache.read(shortcut["library"])
    return (backend.load(files), Signature.from_json(shortcut["signature"])) if files else None


def _from_source(recipe: str, program: Program, compiler: Compiler) -> tuple[Library, Signature]:
    with progress.working("Compiling"):
        with _planning:
            source, signature = program.source, program.signature
        library = compile_source(source, compiler, program.backend)
    cache.remember(recipe, {"library": library_key(source, compiler), "signature": asdict(signature)})
    return library, signature


def _structure(graph: Graph) -> list[object]:
    """All that there is to a graph, but for the values of its constants."""
    numbers: dict[Tensor, int] = {}

    def described(tensors: Any) -> list[object]:
        return [(numbers.setdefault(t, len(numbers)), t.shape, t.dtype, t.data is None) for t in tensors]

    nodes = [(node.op, node.label, described(node.inputs), described(node.outputs)) for node in graph.nodes]
    sides = [(list(ports), described(ports.values())) for ports in (graph.inputs, graph.outputs)]
    axes = [axis for tensor in graph.inputs.values() for size in tensor.shape for axis in factors(size)]
    return [nodes, sides, axes, graph.conditions]


@memoized
def _package_fingerprint() -> str:
    """Changes with any of layergen's code or templates."""
    digest = hashlib.sha256()
    for root in Path(__file__).parents[1], TEMPLATES:
        for folder, subfolders, names in os.walk(root):  # twice as fast as pathlib, and it is part of every start
            subfolders[:] = sorted(set(subfolders) - {"__pycache__", "templates"})
            for name in sorted(names):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(name.encode() + hashlib.sha256(file.read()).digest())
    return digest.hexdigest()
