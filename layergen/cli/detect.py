"""`layergen detect`"""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from math import isfinite
from pathlib import Path
from typing import Any

from layergen.cli import outputs, sources
from layergen.cli.parser import compile_options
from layergen.cli.terminal import complain, print_json
from layergen.common import progress, text
from layergen.detection import Detection, Detector, draw
from layergen.detection.photos import pixels
from layergen.errors import Error, SpecError
from layergen.formats.loading import load

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")


def run(options: Namespace) -> None:
    """A photo that cannot be read is reported, and the others are still done."""
    photos = list(dict.fromkeys(options.photos))
    for photo in photos:
        photo.stat()  # a mistyped name is found before the network is compiled
    pictures = _picture_paths(options, photos)
    detector = Detector(
        sources.calibrated(load(options.model, options.weights), options),
        options.names,
        size=options.size[0] if options.size and len(options.size) == 1 else options.size,
        threads=options.threads,
        target=options.target,
        **compile_options(options),
    )
    lines_show_progress = sys.stdout.isatty() and not options.json
    with nullcontext() if lines_show_progress else progress.working(f"Detecting in {len(photos)} photos"):
        records = list(_detect_each(detector, photos, pictures, options))
    if options.json:
        print_json(records)
    if len(records) < len(photos):
        raise SpecError(f"{len(photos) - len(records)} of {len(photos)} photos could not be read")


def _detect_each(
    detector: Detector, photos: list[Path], pictures: dict[Path, Path], options: Namespace
) -> Iterator[dict[str, Any]]:
    for photo in photos:
        try:
            colours = pixels(photo)
        except Error as error:
            complain(error)
            continue
        found = detector(colours, options.threshold, options.nms)
        if photo in pictures:
            pictures[photo].parent.mkdir(exist_ok=True)
            with outputs.replacing(pictures[photo]) as draft:
                draw(colours, found).save(draft)
        if not options.json:
            print(*_lines(photo, found), sep="\n", flush=True)
        height, width = colours.shape[:2]
        yield {"photo": str(photo), "width": width, "height": height, "objects": list(map(_record, found))}


def _picture_paths(options: Namespace, photos: list[Path]) -> dict[Path, Path]:
    output: Path | None = options.output
    if output is None:
        return {}
    if output.is_dir() or not output.suffix:
        pictures = {photo: output / f"{photo.stem}.png" for photo in photos}
    elif len(photos) == 1:
        pictures = {photos[0]: output}
    else:
        raise SpecError(f"the output is {output}; expected a folder, for {len(photos)} pictures")
    name, count = Counter(path.name.lower() for path in pictures.values()).most_common(1)[0]
    if count > 1:
        raise SpecError(f"{count} of the photos would be drawn to {output / name}; expected different names")
    if output.suffix or output.exists():
        inputs = [path for path in (*photos, options.model, options.weights, options.names) if path]
        outputs.require_writable(pictures.values(), PICTURE_SUFFIXES, inputs)
    return pictures


def _lines(photo: Path, found: list[Detection]) -> list[str]:
    rows = [(each.label, f"{each.score:.1%}", *(f"{edge:.0f}" for edge in each.box)) for each in found]
    table = text.table([("", "score", "x0", "y0", "x1", "y1"), *rows], "<>>>>>") if rows else []
    return [f"{text.printable(photo)}: {text.counted(len(found), 'object')}", *(f"  {line}" for line in table)]


def _record(found: Detection) -> dict[str, Any]:
    """JSON has no infinity."""
    score, *box = (value if isfinite(value) else None for value in (found.score, *found.box))
    return {"class_id": found.class_id, "label": found.label, "score": score, "box": box}
