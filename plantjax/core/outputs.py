"""Writes output files without ever overwriting one that the user has made or edited."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from plantjax.core.errors import UserError

_MANIFEST = ".plantjax.json"  # The name and hash of each file that plantjax wrote in its folder.
_MANIFEST_ENTRY = re.compile(rb'("(?:[^"\\\n]|\\.)*"): "([0-9a-f]{64})"')


def output_names(photos: Sequence[Path], places: Sequence[Path], suffix: str) -> list[str]:
    """Names an output for each photo: its path below the common root of `places`, with `suffix`.

    Photos that differ only in their extension keep it, so that their outputs do not collide.
    """
    base = os.path.commonpath([os.path.abspath(p if p.is_dir() else p.parent) for p in places])
    # A table's row for a missing photo can point anywhere; nothing is written for it.
    names = [os.path.relpath(photo, base) if photo.exists() else "missing" for photo in photos]
    stems = collections.Counter(os.path.splitext(name)[0].casefold() for name in set(names))
    return [
        (name if stems[(stem := os.path.splitext(name)[0]).casefold()] > 1 else stem) + suffix
        for name in names
    ]


@dataclasses.dataclass(frozen=True)
class Output:
    folder: Path
    name: str
    written: Collection[str]  # The hashes of every version that plantjax has written.

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def check(self) -> None:
        """Raises if the path holds anything that plantjax did not write."""
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise UserError(
                f"{self.path} is a folder, a pipe or a device. Give the name of a file."
            )
        if self.path.stat().st_size and _sha256(self.path) not in self.written:
            raise UserError(
                f"{self.path} exists and holds something else, perhaps your edits: plantjax did "
                "not write this version. Rename or delete it, or choose another place."
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a temporary path, which replaces the output once it is complete."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary = self.path.with_name(f".{uuid.uuid4().hex}{self.path.suffix}")
        try:
            yield temporary
            self.check()  # It may have been edited during a long job.
            if (digest := _sha256(temporary)) not in self.written:
                # Append before the rename, so that no crash or concurrent job loses an entry.
                with (self.folder / _MANIFEST).open("a") as manifest:
                    manifest.write(json.dumps({self.name: digest}) + "\n")
            temporary.replace(self.path)
        except OSError as error:
            if temporary.name in str(error.filename or temporary):
                error.filename = str(self.path)
            raise
        finally:
            temporary.unlink(missing_ok=True)


def claim(folder: Path, names: Sequence[str], data: Sequence[Path] = ()) -> list[Output]:
    """Checks in advance that `names` can be written in `folder`, outside the `data` folders."""
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        raise UserError(f"{file} is a file, so nothing can be written inside it.")
    written = _read_manifest(folder)
    outputs = [Output(folder, name, written[name]) for name in names]
    parents = {parent.resolve() for parent in {output.path.parent for output in outputs}}
    for data_dir in {data_dir.resolve() for data_dir in data if data_dir.is_dir()}:
        if any(parent.is_relative_to(data_dir) for parent in parents):
            raise UserError(
                f"Files for {folder} would go into {data_dir}, where they would be taken for "
                "your data. Give a folder elsewhere."
            )
    for output in outputs:
        output.check()
    return outputs


def claim_file(path: Path) -> Output:
    return claim(path.parent, [path.name or "."])[0]


def _read_manifest(folder: Path) -> collections.defaultdict[str, set[str]]:
    written = collections.defaultdict(set)
    with contextlib.suppress(FileNotFoundError):
        for name, digest in _MANIFEST_ENTRY.findall((folder / _MANIFEST).read_bytes()):
            written[json.loads(name)].add(digest.decode())
    return written


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
