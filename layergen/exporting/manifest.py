"""NAME.layergen.json: what an export wrote, and how to call it."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from layergen.common.dtypes import DType
from layergen.common.signature import Signature
from layergen.errors import ModelError
from layergen.formats.files import read_text
from layergen.ops import Shape

FORMAT_VERSIONS = (1, 2, 3)  # 2 adds types of inputs and outputs, and CUDA; 3 adds open sizes. All must be read
SUFFIX = ".layergen.json"
MAX_BYTES = 2**24
OWN_PATH = re.compile(r"(example[-\w]*/)?\w[.\w]*", re.ASCII)

Content = bytes | memoryview


@dataclass(frozen=True)
class Record:
    """One kernel. A layer that came without weights has the `parameters` that its caller must bring."""

    signature: Signature
    weights_file: str | None
    parameters: dict[str, Shape]
    backward: Signature | None  # as `signature`, but with a maximum's indices among the outputs
    useful_threads: int
    precision: str = "float32"


@dataclass(frozen=True)
class Manifest:
    name: str
    kernels: dict[str, Record]
    library: str | None
    files: dict[str, str]  # the SHA-256 of each, by its path in the folder

    @property
    def for_cuda(self) -> bool:
        return any(path.endswith(".cu") for path in self.files)

    @property
    def version(self) -> int:
        """The oldest whose readers can call these kernels."""
        signatures = [record.signature for record in self.kernels.values()]
        if any(signature.is_open for signature in signatures):
            return FORMAT_VERSIONS[2]
        typed = any(port.dtype != DType.FLOAT32 for each in signatures for port in each.inputs)
        typed |= any(port.dtype not in (DType.FLOAT32, DType.INT32) for each in signatures for port in each.outputs)
        return FORMAT_VERSIONS[typed or self.for_cuda]

    def encode(self) -> bytes:
        fields: dict[str, Any] = {"format_version": self.version, **asdict(self)}
        for record in fields["kernels"].values():
            if record["precision"] == Record.precision:  # left out, so that any reader of this version takes it
                del record["precision"]
        return json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode() + b"\n"


def digest(content: Content) -> str:
    return hashlib.sha256(content).hexdigest()


def manifest_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def read_manifest(path: Path) -> Manifest:
    """Raises `ModelError` unless the file is whole and of a known version."""
    damaged = ModelError(f"{path} is damaged; export again, into an empty folder")
    text = read_text(path, MAX_BYTES, "replace")
    try:
        fields = json.loads(text)
        version = fields["format_version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged from None
    if version not in FORMAT_VERSIONS:
        raise ModelError(
            f"{path} has format version {version!r}, and this layergen reads up to {FORMAT_VERSIONS[-1]}; "
            "use the layergen that wrote it, or export again, into an empty folder"
        )
    if fields.pop("checksum", None) != _checksum(fields) or not all(map(OWN_PATH.fullmatch, fields["files"])):
        raise damaged
    for record in fields["kernels"].values():
        record["signature"] = Signature.from_json(record["signature"])
        record["backward"] = record["backward"] and Signature.from_json(record["backward"])
        record["parameters"] = {name: tuple(shape) for name, shape in record["parameters"].items()}
    kernels = {name: Record(**record) for name, record in fields["kernels"].items()}
    return Manifest(fields["name"], kernels, fields["library"], fields["files"])


def _checksum(fields: dict[str, object]) -> str:
    return digest(json.dumps(fields, sort_keys=True).encode())
