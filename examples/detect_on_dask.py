"""Finds the objects in a folder of photos, on a Dask cluster. Prints a line of JSON for each photo.

    pip install ".[dask]"
    python examples/detect_on_dask.py yolov4-tiny.cfg photos/ --names coco.names [--scheduler tcp://HOST:8786]

Workers need layergen and a C compiler, but not the files: the detector travels as its description and weights, and
each worker compiles it once, for its own CPU.
"""

import argparse
import io
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from distributed import Client, Future, as_completed
from PIL import Image

import layergen as lg

PHOTOS_IN_FLIGHT = 64  # so that a large folder is never all in memory


def detect(detector: lg.Detector, name: str, photo: bytes, threshold: float) -> dict[str, Any]:
    try:
        return {"photo": name, "objects": list(map(asdict, detector(Image.open(io.BytesIO(photo)), threshold)))}
    except Image.UnidentifiedImageError:
        return {"photo": name, "error": "not an image"}
    except (OSError, Image.DecompressionBombError, lg.ModelError) as error:
        return {"photo": name, "error": str(error)}


def detect_all(client: Client, detector: lg.Detector, photos: list[Path], threshold: float) -> Iterator[dict[str, Any]]:
    """Results in the order in which they finish."""
    client.wait_for_workers(1)
    shared = client.scatter(detector, broadcast=True, hash=False)

    def submit(path: Path) -> Future:
        return client.submit(detect, shared, path.name, path.read_bytes(), threshold, pure=False)

    waiting = map(submit, photos)
    running = as_completed(list(islice(waiting, PHOTOS_IN_FLIGHT)))
    for future in running:
        running.update(list(islice(waiting, 1)))
        yield future.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", help="a Darknet detector, with its .weights file beside it")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--names", help="a file of class names")
    parser.add_argument("--threshold", type=float, default=0.25)
    parser.add_argument("--scheduler", help="a Dask scheduler's address (default: start a local cluster)")
    options = parser.parse_args()

    try:
        photos = sorted(
            path for path in options.folder.iterdir() if path.suffix.lower() in Image.registered_extensions()
        )
        # Dask runs one task on each core, so each task gets one thread.
        detector = lg.Detector(lg.load(options.cfg), options.names, threads=1)
    except (OSError, lg.Error) as error:
        parser.error(str(error))
    failed = False
    with Client(options.scheduler) if options.scheduler else Client(dashboard_address=None) as client:
        for result in detect_all(client, detector, photos, options.threshold):
            print(json.dumps(result), flush=True)
            failed |= "error" in result
    sys.exit(failed)


if __name__ == "__main__":
    main()
