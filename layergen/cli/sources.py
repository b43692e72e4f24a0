"""From SOURCE and its options to what is to be compiled."""

from argparse import Namespace
from pathlib import Path

from layergen.model import FORMATS, load
from layergen.request import Request
from layergen.specs.parser import parse_layer


def requests(options: Namespace) -> dict[str, Request]:
    path = Path(options.source)
    what = (
        load(path, options.weights, options.tensor) if path.suffix.lower() in FORMATS else parse_layer(options.source)
    )
    shape = options.shape and options.shape[0][1]
    return {
        options.source: Request.of(
            what, shape, layout=options.layout or "NCHW", algorithm=options.algorithm, tune=options.tune
        )
    }


def is_layer_file(source: str) -> bool:
    return Path(source).suffix.lower() == ".toml"
