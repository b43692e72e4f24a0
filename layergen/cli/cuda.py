"""The commands that differ with `--target cuda`."""

from argparse import Namespace

from layergen.cli import sources
from layergen.cli.terminal import print_code, print_json
from layergen.common import text
from layergen.cuda.kernel import CudaKernel
from layergen.cuda.nvcc import find_nvcc
from layergen.cuda.program import CudaProgram
from layergen.cuda.timing import time_forward
from layergen.errors import SpecError


def show(options: Namespace) -> None:
    if options.step is not None:
        raise SpecError("--step was given with --target cuda; expected none, since a layer is shown whole")
    for position, (name, request) in enumerate(sources.requests(options).items()):
        program = CudaProgram(request, sources.c_name(name) if sources.is_layer_file(options.source) else "kernel")
        print(end="\n" if position else "")
        if options.plan:
            print(f"{text.printable(name)}: {program.plan}")
        elif options.asm:
            print_code(find_nvcc().output([program.source], "-ptx").decode(), "text")
        else:
            print_code(program.source, "cuda")


def bench(options: Namespace) -> None:
    records = []
    for name, request in sources.requests(options).items():
        timing = time_forward(CudaKernel(request), options.seconds)
        rate, share = timing.bytes_moved / timing.seconds / 1e9, timing.copy_seconds / timing.seconds
        record = {"name": name, "shapes": request.shapes, "layout": request.options.layout, "target": "cuda"}
        records.append(record | timing._asdict() | {"gigabytes_per_second": rate, "share_of_limit": share})
        if not options.json:
            speed = f"{text.duration(timing.seconds)}, {rate:.1f} GB/s, {share:.0%} of a copy's"
            print(text.printable(f"{name}: {speed} on {timing.gpu}"))
    if options.json:
        print_json(records if sources.is_layer_file(options.source) else records[0])


def report(options: Namespace) -> None:
    raise SpecError("--target is 'cuda', which has no report; use `show --plan` and `bench`")
