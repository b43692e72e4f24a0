"""`layergen run`"""

from argparse import Namespace

from layergen.cli import arrays, outputs, sources
from layergen.common.text import printable, shape_text
from layergen.errors import SpecError
from layergen.kernel import kernel_for


def run(options: Namespace) -> None:
    request, inputs = sources.only(sources.requests_with_inputs(options))
    if not request.source.has_weights:
        remedy = "name a weight in its table" if sources.is_layer_file(options.source) else "give them with --weights"
        raise SpecError(f"{options.source} has no weights to run with; {remedy}")
    outputs.require_writable([options.output], (".npz", ".npy"), sources.files_read(options))
    kernel = kernel_for(request, options.target, options.threads)
    if len(kernel.outputs) > 1 and not arrays.is_archive(options.output):
        raise SpecError(f"the output is {options.output}; expected an .npz, to hold {', '.join(kernel.outputs)}")
    named = kernel.by_name(*inputs)
    with outputs.replacing(options.output) as draft:
        arrays.write_arrays(draft, named)
    contents = ", ".join(f"{name} ({shape_text(array.shape)})" for name, array in named.items())
    print(printable(f"Wrote {options.output}: {contents}"))
