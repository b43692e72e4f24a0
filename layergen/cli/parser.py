"""The commands and their options. Nothing heavy is imported, so that --help is instant."""

import argparse
import re
from dataclasses import fields
from math import isfinite
from pathlib import Path
from typing import Any, NoReturn

from layergen.common.options import Options
from layergen.common.text import printable

SOURCE_HELP = (
    "a model (.onnx, Darknet .cfg or ncnn .param), a TOML file of named layers, "
    "or a layer written as in Python, such as 'Conv2d(64, 64, 3, padding=1)'"
)
CALIBRATE_HELP = (
    "quantise the model to int8 on typical inputs: an .npy with one in each row, or an .npz of such by name"
)
LAYER = "'Conv2d(64, 64, 3, padding=1)' --shape 1,64,56,56"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\nTry '{self.prog} --help'.\n")


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print("layergen", version("layergen"))
        parser.exit()


def make_parser() -> Parser:
    parser = Parser(
        prog="layergen",
        description="Compiles neural-network layers and whole CNNs to fast, readable C.",
        epilog=f"Start with: layergen bench {LAYER}",
    )
    parser.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")
    for add in (_show, _check, _bench, _run, _detect, _export, _report, _info, _cache):
        add(commands)
    return parser


def _show(commands: Any) -> None:
    examples = LAYER, f"{LAYER} --target neon --plan", "resnet18.onnx --step 3 --asm"
    command = _command(commands, "show", "print the generated C, the plan or the assembly", examples)
    _add_source(command)
    form = command.add_mutually_exclusive_group()
    form.add_argument("--plan", action="store_true", help="the steps, why each schedule won, and what lost")
    form.add_argument("--asm", action="store_true", help="the C compiler's assembly")
    command.add_argument("--step", help="only this step: its number in the plan, or its layer's name")


def _check(commands: Any) -> None:
    summary = "compare with NumPy; exits with 1 and names the first layer that differs"
    command = _command(commands, "check", summary, (LAYER, "resnet18.onnx --input x.npy"))
    _add_source(command)
    _add_inputs(command, required=False)


def _bench(commands: Any) -> None:
    summary = "time, GFLOP/s, GB/s and share of this CPU's limit, step by step"
    command = _command(commands, "bench", summary, (LAYER, "resnet18.onnx --threads 1 --json"))
    _add_source(command)
    _add_seconds(command)
    command.add_argument("--json", action="store_true", help="print JSON")


def _run(commands: Any) -> None:
    examples = "resnet18.onnx --input x.npy --output y.npz", "'MaxPool2d(2)' --input x.npy --output y.npy"
    command = _command(commands, "run", "run on arrays from files, and save the results", examples)
    _add_source(command)
    _add_inputs(command, required=True)
    _add_output(command, "FILE", "an .npz for every output by name, or an .npy if there is only one")


def _detect(commands: Any) -> None:
    examples = "yolo.cfg dog.jpg --names coco.names --output boxes.png", "yolo.cfg photos/*.jpg --json"
    command = _command(commands, "detect", "find objects in photos with a YOLO detector", examples)
    command.add_argument(
        "model", metavar="MODEL", type=Path, help="a Darknet .cfg, an ncnn .param or folder, or an Ultralytics .onnx"
    )
    command.add_argument("photos", metavar="PHOTO", type=Path, nargs="+", help="the network is compiled once for all")
    command.add_argument("--weights", metavar="FILE", type=Path, help="default: the file beside the .cfg or .param")
    command.add_argument("--names", metavar="FILE", type=Path, help="class names, one to a line")
    command.add_argument("--size", metavar="H[,W]", type=sizes, help="the network's input (default: the model's)")
    command.add_argument("--threshold", metavar="T", type=float, help="least score (default: 0.25)")
    command.add_argument(
        "--nms", metavar="T", type=float, help="most overlap in a class (default: 0.45; Ultralytics: 0.7)"
    )
    _add_output(command, "PATH", "draw the boxes: a picture for one photo, or a folder for any number", required=False)
    command.add_argument("--json", action="store_true", help="print JSON")
    command.add_argument("--calibrate", metavar="SAMPLES", type=Path, help=CALIBRATE_HELP)
    _add_compiling(command, without="layout")


def _export(commands: Any) -> None:
    examples = "resnet18.onnx --output out --name resnet", "layers.toml --output out --target avx512 --target avx2"
    command = _command(commands, "export", "write a folder of C that builds without layergen", examples)
    _add_source(command, exporting=True)
    _add_output(command, "DIR", "the folder to write")
    command.add_argument("--name", help="the C name of the files and functions (default: from the source)")
    command.add_argument("--backward", action="store_true", help="add a pooling layer's backward pass")
    command.add_argument("--embed-weights", action="store_true", help="link the weights into the program")
    command.add_argument("--build", action="store_true", help="also build a library for lg.load_export")


def _report(commands: Any) -> None:
    summary = "write one HTML page: graph, time by step, roofline, memory and C"
    command = _command(commands, "report", summary, ("resnet18.onnx --output report.html",))
    _add_source(command)
    _add_seconds(command)
    _add_output(command, "FILE", "the page to write")


def _info(commands: Any) -> None:
    command = _command(commands, "info", "show the CPU, target, compiler, OpenMP and cache", ())
    command.add_argument("--json", action="store_true", help="print JSON")


def _cache(commands: Any) -> None:
    command = _command(commands, "cache", "show or clear the cache of compiled kernels", ("clear",))
    help = "clear also forgets tuned choices (default: show)"
    command.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help=help)


def _command(commands: Any, name: str, summary: str, examples: tuple[str, ...]) -> Parser:
    return commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="\n".join(["examples:", *(f"  layergen {name} {words}" for words in examples)]) if examples else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _add_source(command: Parser, *, exporting: bool = False) -> None:
    command.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    add = command.add_argument_group("what to compile").add_argument
    add(
        "--shape",
        metavar="N,C,H,W",
        type=named_shape,
        action="append",
        help="the input's, in the layout's order, with _ for any size; with several inputs, NAME=N,C,H,W for each",
    )
    help = "the shape to choose schedules for, and to time, where sizes are open"
    add("--typical", metavar="N,C,H,W", type=named_shape, action="append", help=help)
    add("--weights", metavar="FILE", type=Path, help="a model's; or a layer's .npy, or .npz of weight and bias")
    add("--bias", metavar="FILE", type=Path, help="a layer's, as .npy")
    add(
        "--tensor", metavar="NAME", action="append", help="a model's tensor to give in place of its outputs; repeatable"
    )
    add("--layer", metavar="NAME", help="only this layer of a TOML file")
    add("--calibrate", metavar="SAMPLES", type=Path, help=CALIBRATE_HELP)
    _add_compiling(command, exporting=exporting)


def _add_compiling(command: Parser, *, exporting: bool = False, without: str = "") -> None:
    add = command.add_argument_group("how to compile it").add_argument
    targets = "native or avx512, avx2, neon, portable, with a CPU if you wish, as in avx2@zen3; cuda for pooling"
    if exporting:
        add("--target", action="append", help=f"{targets}; repeatable (default: all for this architecture)")
    else:
        add("--target", default="native", help=f"{targets} (default: native, the best that this CPU runs)")
    add("--threads", metavar="N", type=int, help="the most to use (default: what this process may use)")
    for option in fields(Options):
        if option.name != without:
            add(f"--{option.name}", default=argparse.SUPPRESS, **option.metadata)


def compile_options(given: argparse.Namespace) -> dict[str, Any]:
    """Those fields of `Options` that the command line sets."""
    return {option.name: getattr(given, option.name) for option in fields(Options) if option.name in given}


def _add_inputs(command: Parser, *, required: bool) -> None:
    help = "an .npy for each input, in order, or one .npz of them by name; gives the shape too"
    help += "" if required else " (default: random values)"
    command.add_argument("-i", "--input", metavar="FILE", type=Path, action="append", required=required, help=help)


def _add_output(command: Parser, metavar: str, help: str, *, required: bool = True) -> None:
    command.add_argument("-o", "--output", metavar=metavar, type=Path, required=required, help=help)


def _add_seconds(command: Parser) -> None:
    help = "spent timing the whole, and again the steps (default: 0.5)"
    command.add_argument("--seconds", metavar="S", type=seconds, default=0.5, help=help)


def sizes(text: str, size: str = "[0-9]{1,18}") -> tuple[Any, ...]:
    """Reads 1,3,224,224 or 1x3x224x224, with or without brackets and spaces."""
    parts = re.split(r"\s*[,xX]\s*|\s+", text.strip().strip("()[]").strip(" ,"))
    if not all(re.fullmatch(size, part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes, such as 1,3,224,224")
    return tuple(int(part) if part.isdecimal() else None for part in parts)


def named_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, shape = text.rpartition("=")
    return name, sizes(shape, "[0-9]{1,18}|_|None")


def seconds(text: str) -> float:
    value = float(text)
    if not isfinite(value) or value < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, 0 or more")
    return value
