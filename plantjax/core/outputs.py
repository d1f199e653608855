"""The files that commands write. None replaces what the user has made or edited."""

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

_RECORD = ".plantjax.json"  # The name and hash of each file that plantjax wrote in its folder.
_ENTRY = re.compile(rb'("(?:[^"\\\n]|\\.)*"): "([0-9a-f]{64})"')


def mirrored(photos: Sequence[Path], places: Sequence[Path], suffix: str) -> list[str]:
    """Each photo's path below what `places` have in common, with `suffix` for its own.

    Where two photos differ only in their suffix, both keep it.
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
    written: Collection[str]  # The hashes of all that plantjax has written under this name.

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def check(self) -> None:
        if self.path.exists() and not self.path.is_file():
            raise UserError(
                f"{self.path} is a folder, a pipe or a device. Give the name of a file."
            )
        if (
            self.path.exists()
            and self.path.stat().st_size
            and _hashed(self.path) not in self.written
        ):
            raise UserError(
                f"{self.path} exists and holds something else, perhaps your edits: plantjax did "
                "not write it as it is now. Rename or delete it, or choose another place."
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """A scratch file, which takes the output's place once it is complete."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        scratch = self.path.with_name(f".{uuid.uuid4().hex}{self.path.suffix}")
        try:
            yield scratch
            self.check()  # It may have been edited during a long job.
            if (hashed := _hashed(scratch)) not in self.written:
                # Appended, and first, so that neither a kill nor a second job loses an entry.
                with (self.folder / _RECORD).open("a") as record:
                    record.write(json.dumps({self.name: hashed}) + "\n")
            scratch.replace(self.path)
        except OSError as error:
            if scratch.name in str(error.filename or scratch):
                error.filename = str(self.path)
            raise
        finally:
            scratch.unlink(missing_ok=True)


def claim(folder: Path, names: Sequence[str], data: Sequence[Path] = ()) -> list[Output]:
    """Checks now that `names` may be written in `folder`. None may lie in a folder of `data`."""
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        raise UserError(f"{file} is a file, so nothing can be written inside it.")
    written = _read(folder)
    outputs = [Output(folder, name, written[name]) for name in names]
    parents = {parent.resolve() for parent in {output.path.parent for output in outputs}}
    for place in {place.resolve() for place in data if place.is_dir()}:
        if any(parent.is_relative_to(place) for parent in parents):
            raise UserError(
                f"Files for {folder} would go into {place}, where they would be taken for your "
                "data. Give a folder elsewhere."
            )
    for output in outputs:
        output.check()
    return outputs


def claim_file(path: Path) -> Output:
    return claim(path.parent, [path.name or "."])[0]


def _read(folder: Path) -> collections.defaultdict[str, set[str]]:
    written = collections.defaultdict(set)
    with contextlib.suppress(FileNotFoundError):
        for name, hashed in _ENTRY.findall((folder / _RECORD).read_bytes()):
            written[json.loads(name)].add(hashed.decode())
    return written


def _hashed(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
