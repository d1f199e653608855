"""A folder of files made from photos, which never overwrites or mixes with the user's own."""

import collections
import json
import os
from collections.abc import Sequence
from pathlib import Path

from plantjax import storage
from plantjax.errors import UserError

_RECORD = ".plantjax.json"  # The names that plantjax has written in the folder, and may again.


def mirrored(photos: Sequence[Path], places: Sequence[Path], suffix: str) -> list[str]:
    """Each photo's path below what `places` have in common, with `suffix` for its own.

    Where two photos differ only in their suffix, both keep it.
    """
    base = os.path.commonpath([os.path.abspath(p if p.is_dir() else p.parent) for p in places])
    names = [os.path.relpath(photo, base) for photo in photos]
    stems = collections.Counter(os.path.splitext(name)[0].casefold() for name in set(names))
    return [
        (name if stems[(stem := os.path.splitext(name)[0]).casefold()] > 1 else stem) + suffix
        for name in names
    ]


def claim(folder: Path, names: Sequence[str], data: Sequence[Path] = ()) -> list[Path]:
    """Paths for `names` in `folder`, ready to be written. None may lie in a folder of `data`."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the name of a folder.")
    paths, record = [folder / name for name in names], folder / _RECORD
    parents = {parent.resolve() for parent in {path.parent for path in paths}}
    for place in {place.resolve() for place in data if place.is_dir()}:
        if any(parent.is_relative_to(place) for parent in parents):
            raise UserError(
                f"Files for {folder} would go into {place}, where they would be taken for your "
                "data. Give a folder elsewhere."
            )
    ours = set(json.loads(record.read_bytes())) if record.exists() else set()
    for name, path in zip(names, paths, strict=True):
        if path.exists() and name not in ours:
            raise UserError(f"{path} exists, and plantjax did not write it. Choose another place.")
    storage.write_json(record, sorted(ours.union(names)))
    for parent in parents:
        parent.mkdir(parents=True, exist_ok=True)
    return paths
