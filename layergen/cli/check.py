"""`layergen check`"""

from argparse import Namespace

from layergen.cli import sources
from layergen.common.text import printable
from layergen.errors import CheckError
from layergen.kernel import Kernel, kernel_for


def run(options: Namespace) -> None:
    for name, (request, inputs) in sources.requests_with_inputs(options).items():
        kernel = kernel_for(request, options.target, options.threads)
        try:
            errors = kernel.check(*inputs)
        except CheckError as failure:
            raise CheckError(f"{name}: {failure}") from None
        made_up = ["inputs"] * (not inputs) + ["weights"] * (not request.source.has_weights)
        data = f", with random {' and '.join(made_up)}" if made_up else ""
        target = kernel.target.name if isinstance(kernel, Kernel) else kernel.target
        print(f"ok: {printable(name)} agrees with NumPy on {target}{request.options.precision_note}{data}")
        for output, error in errors.items():
            print(f"  {printable(output)}: {f'worst relative error {error:.1e}' if error else 'exact'}")
