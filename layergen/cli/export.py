"""`layergen export`"""

from argparse import Namespace
from pathlib import Path

from layergen.cli import sources
from layergen.cli.parser import compile_options
from layergen.common.text import printable
from layergen.exporting.exporter import export
from layergen.exporting.manifest import SUFFIX, read_manifest


def run(options: Namespace) -> None:
    requests = sources.requests(options)
    request = next(iter(requests.values()))
    if sources.is_layer_file(options.source) and not (options.layer or options.shape or options.typical):
        what, shape, settings = options.source, None, compile_options(options)
    else:
        what, shape = request.source, request.declared_shapes
        settings = vars(request.options) | {"typical": request.at().shapes}
    written_out = sources.kind(options.source) == "layer"
    stem = type(request.layer).__name__.lower() if written_out else Path(options.source).stem
    name = sources.c_name(options.layer or stem) if options.name is None else options.name
    folder = export(
        what,
        options.output,
        shape,
        name=name,
        targets=options.target,
        backward=options.backward,
        embed_weights=options.embed_weights,
        build=options.build,
        threads=options.threads,
        **settings,
    )
    (example,) = (path for path in read_manifest(folder / f"{name}{SUFFIX}").files if "/main.c" in path)
    print(printable(f"Wrote {folder}. {name}.h says how to call it, and {example} is a program that does."))
