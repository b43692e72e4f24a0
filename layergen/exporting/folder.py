"""Puts an export in its folder: all of it or none, in place of its older self, and never over anyone else's file."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from layergen.errors import ModelError, SpecError
from layergen.exporting.manifest import SUFFIX, Content, Manifest, digest, manifest_paths, read_manifest
from layergen.toolchain.leftovers import removed_on_death


def install(folder: Path, manifest: Manifest, files: Mapping[str, Content], example: Mapping[str, Content]) -> None:
    """Writes `files`, the `example` in a folder of its own, and `manifest` with a list of them all."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            manifest_file = manifest.name + SUFFIX
            old = read_manifest(folder / manifest_file).files if os.path.lexists(folder / manifest_file) else {}
            owners = _other_owners(folder, manifest_file)
            subfolder = f"example-{manifest.name}" if any(path.startswith("example/") for path in owners) else "example"
            new = {**files, **{f"{subfolder}/{name}": content for name, content in example.items()}}
            manifest = replace(manifest, files={path: digest(content) for path, content in new.items()})
            _require_replaceable(folder, old, manifest.files, owners)
            _swap(folder, [manifest_file, *old], new | {manifest_file: manifest.encode()})
    except OSError as error:
        cause = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise SpecError(f"cannot export to {folder}: {cause}") from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, so that no lock file is left in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _other_owners(folder: Path, manifest_file: str) -> dict[str, str]:
    """The export that each file belongs to. Paths are in lower case: macros, and some file systems, ignore case."""
    owners: dict[str, str] = {}
    for path in manifest_paths(folder):
        if path.name != manifest_file:
            with suppress(ModelError):  # its files are then as safe as any stranger's
                other = read_manifest(path)
                owners |= {file.lower(): other.name for file in other.files}
    return owners


def _require_replaceable(folder: Path, old: dict[str, str], new: dict[str, str], owners: dict[str, str]) -> None:
    problems = []
    for path in old | new:
        if path in new and path.lower() in owners:
            problems.append(f"{path} belongs to the export {owners[path.lower()]!r}")
        elif os.path.lexists(folder / path) and not _holds(folder / path, {old.get(path), new.get(path)}):
            problems.append(
                f"{path} {'has been changed since it was' if path in old else 'was not'} written by layergen"
            )
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise SpecError(
            f"exporting to {folder} would destroy files; move them, or pick another folder or name:{listed}"
        )


def _holds(path: Path, digests: set[str | None]) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in digests


def _swap(folder: Path, old: list[str], new: Mapping[str, Content]) -> None:
    """Everything is written aside first. What remains is renaming, which is undone if it is cut short."""
    staging = Path(tempfile.mkdtemp(dir=folder, prefix=".layergen-"))
    present = [path for path in dict.fromkeys([*old, *new]) if (folder / path).exists()]
    moves = [(folder / path, staging / "old" / path) for path in present]
    moves += [(staging / "new" / path, folder / path) for path in new]
    begun = []
    try:
        with removed_on_death(staging):
            for path, content in new.items():
                (staging / "new" / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / "new" / path).write_bytes(content)
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, destination))
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(begun):
            if not source.exists():
                destination.rename(source)  # should this fail too, the old files stay in `staging`
        _tidy(folder, staging, new)
        raise
    _tidy(folder, staging, old)


def _tidy(folder: Path, staging: Path, gone: Iterable[str]) -> None:
    shutil.rmtree(staging, ignore_errors=True)
    for subfolder in {(folder / path).parent for path in gone} - {folder}:
        with suppress(OSError):  # only an empty one goes
            subfolder.rmdir()
