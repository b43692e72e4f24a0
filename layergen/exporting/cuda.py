"""An export for the target "cuda": NAME.h and NAME.cu for each layer, and an example."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from layergen.codegen.environment import render
from layergen.cuda.nvcc import find_nvcc, runtime_source
from layergen.cuda.program import CudaProgram
from layergen.driver.request import Request
from layergen.errors import SpecError
from layergen.exporting.example import SCRAMBLERS, affordable, record
from layergen.exporting.folder import install
from layergen.exporting.manifest import Manifest, Record


def export_cuda(folder: Path, name: str, requests: Mapping[str, Request], *, backward: bool, build: bool) -> None:
    programs = [CudaProgram(request, key, backward=backward) for key, request in requests.items()]
    if (most := Counter(key.lower() for key in {name, *requests}).most_common(1)[0])[1] > 1:
        raise SpecError(f"two names in this export lead to the file {most[0]}.h, letter case aside; rename one of them")
    files = {path: text.encode() for program in programs for path, text in program.files.items()}
    if name not in requests:
        files[f"{name}.h"] = render("export/library.h.j2", name=name, modules=programs).encode()
    library = f"lib{name}.so" if build else None
    if library:
        files[library] = find_nvcc().output([*(program.source for program in programs), runtime_source()], "-shared")

    recordings = {each.name: record(each.request, each.signature) for each in programs if affordable(each.graph)}
    example = {f"{key}.expected": b"".join(y.values.tobytes() for y in outputs) for key, outputs in recordings.items()}
    values = {"name": name, "programs": programs, "recordings": recordings, "scramblers": SCRAMBLERS}
    example |= {path: render(f"cuda/example/{path}.j2", **values).encode() for path in ("main.cu", "Makefile")}
    records = {each.name: Record(each.signature, None, {}, each.backward_signature, 1) for each in programs}
    install(folder, Manifest(name, records, library, {}), files, example)
