"""The `layergen` command. Each subcommand is the function `run` in the module of its name."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from layergen.cli.parser import make_parser
from layergen.cli.terminal import complain, prepare_output
from layergen.errors import CheckError, Error

WRONG_RESULT, BAD_INPUT = 1, 2
SIGNALLED = 128  # plus the signal's number, as shells report it


def main(argv: Sequence[str] | None = None) -> int:
    prepare_output()
    try:
        try:
            options = make_parser().parse_args(argv)
            if getattr(options, "target", None) == "cuda" and options.command in ("show", "bench", "report"):
                getattr(import_module("layergen.cli.cuda"), options.command)(options)
            else:
                import_module(f"layergen.cli.{options.command}").run(options)
        finally:
            _flush()
    except BrokenPipeError:
        return SIGNALLED + signal.SIGPIPE
    except KeyboardInterrupt:
        complain("interrupted")
        return SIGNALLED + signal.SIGINT
    except Error as error:
        complain(error)
        return WRONG_RESULT if isinstance(error, CheckError) else BAD_INPUT
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        return BAD_INPUT
    except MemoryError as error:
        complain(f"out of memory: {error}")
        return BAD_INPUT
    return 0


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again as it exits, and would report the same failure in its own way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
