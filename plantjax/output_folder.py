"""A folder of files made from photos, which never overwrites or mixes with the user's own."""

import collections
import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from plantjax import storage
from plantjax.errors import UserError

_RECORD = ".plantjax.json"  # By name, the hash of what plantjax wrote; empty while it is writing.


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


@contextlib.contextmanager
def claimed(folder: Path, names: Sequence[str], data: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """Paths for `names` in `folder`, to be written within. None may lie in a folder of `data`."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the name of a folder.")
    paths, written = {name: folder / name for name in names}, _read(folder)
    parents = {parent.resolve() for parent in {path.parent for path in paths.values()}}
    for place in {place.resolve() for place in data if place.is_dir()}:
        if any(parent.is_relative_to(place) for parent in parents):
            raise UserError(
                f"Files for {folder} would go into {place}, where they would be taken for your "
                "data. Give a folder elsewhere."
            )
    for name, path in paths.items():
        if path.exists() and written.get(name) not in ("", _hashed(path)):
            raise UserError(
                f"{path} exists, and plantjax did not write it as it is now. "
                "Rename or delete it, or choose another place."
            )
    storage.write_json(folder / _RECORD, written | dict.fromkeys(names, ""))
    for parent in parents:
        parent.mkdir(parents=True, exist_ok=True)
    try:
        yield [paths[name] for name in names]
    finally:
        others = {name: found for name, found in _read(folder).items() if name not in paths}
        own = {name: _hashed(path) for name, path in paths.items() if path.exists()}
        storage.write_json(folder / _RECORD, others | own)


def _read(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _RECORD).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}  # So nothing there counts as ours.


def _hashed(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
