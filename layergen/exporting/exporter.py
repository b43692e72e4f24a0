"""`export`: from its arguments to the kernels to write, and from their files to the folder."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from layergen.codegen.environment import render
from layergen.common import arguments, progress
from layergen.driver.layer_file import read_layers
from layergen.driver.request import Request
from layergen.errors import SpecError
from layergen.exporting.c_module import CModule
from layergen.exporting.cuda import export_cuda
from layergen.exporting.example import example_files
from layergen.exporting.folder import install
from layergen.exporting.loading import as_folder
from layergen.exporting.manifest import Content, Manifest
from layergen.graph import Source
from layergen.runtime.threads import resolve_threads
from layergen.specs import Layer, Pooling
from layergen.targets import CUDA, INSTRUCTION_SETS, Target, host
from layergen.toolchain.compiler import find_compiler

C_NAME = re.compile(r"[A-Za-z]\w{0,99}", re.ASCII)


def export(
    what: Layer | Source | str | PathLike[str],
    folder: str | PathLike[str],
    shape: Any = None,
    *,
    name: str,
    typical: Any = None,
    weight: Any = None,
    bias: Any = None,
    targets: Sequence[str] | str | None = None,
    backward: bool = False,
    embed_weights: bool = False,
    build: bool = False,
    threads: int | None = None,
    **options: Any,
) -> Path:
    """Writes a layer, a model or a TOML file of layers to `folder` as C, with an example. Returns the folder.

    `targets` defaults to all of this machine's architecture, and portable; the C picks among them when it runs.
    `backward` adds pooling's backward pass, `embed_weights` links the weights in, and `build` adds a library for
    `load_export`. The C runs on any number of threads; `threads` is the number that it is scheduled for.
    `shape`, `typical` and `options` are those of `compile`.
    """
    folder, name = as_folder(folder), _c_name("name", name)
    for_cuda = _names_cuda(targets)
    chosen, threads = [] if for_cuda else _targets(targets), resolve_threads(threads)
    backward, embed_weights = arguments.flag("backward", backward), arguments.flag("embed_weights", embed_weights)
    compiler = find_compiler() if arguments.flag("build", build) and not for_cuda else None
    if isinstance(what, str | PathLike):
        if any(value is not None for value in (shape, typical, weight, bias)):
            raise SpecError(
                "shape, typical, weight or bias was given with a file of layers; expected them in its tables"
            )
        requests = _read_library(Path(what), name, **options)
    else:
        requests = {name: Request.of(what, shape, typical=typical, weight=weight, bias=bias, **options)}
    if backward and not any(isinstance(request.layer, Pooling) for request in requests.values()):
        raise SpecError("backward is True; expected False, since only a pooling layer has a backward pass")
    if embed_weights and not any(request.source.has_weights for request in requests.values()):
        raise SpecError("embed_weights is True, but there are no weights to embed; expected False, or weights")

    if for_cuda:
        export_cuda(folder, name, requests, backward=backward, build=build)
        return folder
    with progress.working("Exporting"):
        modules = [CModule(key, request, chosen, threads, backward, embed_weights) for key, request in requests.items()]
        parts: list[Mapping[str, Content]] = [module.files() for module in modules]
        if name not in requests:
            parts.append({f"{name}.h": render("export/library.h.j2", name=name, modules=modules).encode()})
        files = _merged(parts)
        example = example_files(name, modules, files)
        library = f"lib{name}.so" if compiler else None
        if compiler and library:
            files[library] = compiler.library(files, library)
        install(folder, Manifest(name, {each.name: each.record() for each in modules}, library, {}), files, example)
    return folder


def _c_name(role: str, name: Any) -> str:
    if not isinstance(name, str) or not C_NAME.fullmatch(name):
        raise arguments.refusal(role, name, "a C identifier: a letter, then up to 99 letters, digits and underscores")
    return name


def _names_cuda(targets: Any) -> bool:
    names = list(targets) if isinstance(targets, list | tuple | set | frozenset) else [targets]
    named = [isinstance(name, str) and name == CUDA for name in names]
    if any(named) and not all(named):
        raise arguments.refusal("targets", targets, "'cuda' alone, since its functions take device pointers")
    return any(named)


def _targets(names: Any) -> list[Target]:
    """Best first, in whatever order they were named."""
    if names is None:
        names = [isa.name for isa in INSTRUCTION_SETS.values() if isa.architecture in ("any", host.architecture())]
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple | set | frozenset) or not names:
        raise arguments.refusal("targets", names, f"a list of one or more of {', '.join(map(repr, INSTRUCTION_SETS))}")
    wanted = set(map(host.resolve_target, names))
    if len({target.isa for target in wanted}) < len(wanted):
        raise arguments.refusal("targets", names, "one CPU for each instruction set")
    return [target for isa in INSTRUCTION_SETS.values() for target in wanted if target.isa == isa]


def _read_library(path: Path, name: str, **defaults: Any) -> dict[str, Request]:
    if path.suffix.lower() != ".toml":
        raise arguments.refusal("what", str(path), "a layer, a model from lg.load, or the path of a .toml file")
    requests = read_layers(path, **defaults)
    for table in requests:
        _c_name(f"a table's name in {path}", table)
    if name in requests and len(requests) > 1:
        raise arguments.refusal("name", name, f"one that no table of {path} has, since {name}.h is to include them all")
    return requests


def _merged(parts: Sequence[Mapping[str, Content]]) -> dict[str, Content]:
    path, count = Counter(path.lower() for part in parts for path in part).most_common(1)[0]
    if count > 1:
        raise SpecError(f"two names in this export lead to the file {path}, letter case aside; rename one of them")
    return {path: content for part in parts for path, content in part.items()}
