"""The photos that a user gives to `predict` or `explain`."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plantjax.data import decode, files, sources, tables
from plantjax.data.index import Index
from plantjax.errors import UserError

_TABLES = (".csv", ".tsv")


@dataclasses.dataclass(frozen=True)
class Selection:
    names: Sequence[str]  # As rows name them.
    sources: Sequence[decode.Source]
    places: Sequence[Path]  # The files and folders that were given.
    split: str = "test"  # Whose views the photos are seen in.
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # A table's others.

    @classmethod
    def of_split(cls, index: Index) -> "Selection":
        names = [sample.file for sample in index.samples]
        paths = [index.root / name for name in names]
        return cls(names, paths, index.places, index.samples[0].split)

    def beside(self, taken: Collection[str]) -> "Selection":
        """With any column that has a `taken` title renamed, such as the true count."""
        columns, used = {}, {*taken, *self.columns}
        for title, cells in self.columns.items():
            name = title
            while name in (taken if name == title else used):
                name = f"given_{name}"
            columns[name] = cells
        return dataclasses.replace(self, columns=columns)


Photos = Selection | decode.Source | Iterable[decode.Source]


def select(photos: Photos, file_column: str = "", *, has_masks: bool = False) -> Selection:
    """With `has_masks`, a folder may be a labelled data set, whose masks are passed over."""
    if isinstance(photos, Selection):
        return photos
    given = list(map(_source, _listed(photos)))
    places = [one for one in given if isinstance(one, Path)]
    for path in places:
        if not path.exists():
            raise UserError(f"There is no file or folder {path}.")
        if path.suffix.lower() in _TABLES and path.is_file():
            if len(given) > 1:
                raise UserError(f"Give the table {path} alone, without other photos.")
            names, paths, columns = tables.listed_photos(path, file_column)
            folders = {photo.parent for photo in paths if photo.exists()} - {path.parent.absolute()}
            return Selection(names, paths, [path, *folders], columns=columns)
    found = [photo for source in given for photo in _expanded(source, has_masks)]
    return Selection(
        [str(photo) if isinstance(photo, Path) else "" for photo in found], found, places
    )


def _listed(photos: Any) -> Iterable[Any]:
    is_one = isinstance(photos, str | bytes) or getattr(photos, "ndim", None) in (2, 3)
    return photos if isinstance(photos, Iterable) and not is_one else [photos]


def _source(photo: Any) -> decode.Source:
    if isinstance(photo, str | os.PathLike):
        return Path(photo).expanduser()
    return np.asarray(photo) if hasattr(photo, "__array__") else photo


def _expanded(source: decode.Source, has_masks: bool) -> Sequence[decode.Source]:
    if not isinstance(source, Path) or not source.is_dir():
        return [source]
    found = list(files.photos_under(source))
    if not (found := sources.without_masks(source, found) if has_masks else found):
        raise UserError(f"Found no photos in {source}.")
    return found
