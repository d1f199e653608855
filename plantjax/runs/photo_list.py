"""The photos that a user gives to `predict` or `explain`."""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from plantjax.core.errors import UserError
from plantjax.data import sources
from plantjax.data.images import decode, files
from plantjax.data.index import Index
from plantjax.data.layouts import sheet, tables

_PORTION = 40


@dataclasses.dataclass(frozen=True)
class PhotoList:
    names: Sequence[str]  # As rows name them.
    sources: Sequence[decode.Source]
    places: Sequence[Path]  # The files and folders that were given.
    split: str = "test"  # Whose views the photos are seen in.
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # A table's others.

    @classmethod
    def of_split(cls, index: Index) -> "PhotoList":
        names = [sample.file for sample in index.samples]
        paths = [index.root / name for name in names]
        return cls(names, paths, index.places, index.samples[0].split)

    def beside(self, taken: Collection[str]) -> "PhotoList":
        """With any column that has a `taken` title renamed, such as the true count."""
        columns, used = {}, {*taken, *self.columns}
        for title, cells in self.columns.items():
            name = title
            while name in (taken if name == title else used):
                name = f"given_{name}"
            columns[name] = cells
        return dataclasses.replace(self, columns=columns)


Photos = PhotoList | decode.Source | BinaryIO | Iterable[decode.Source | BinaryIO]


def select(photos: Photos, file_column: str = "", *, has_masks: bool = False) -> PhotoList:
    """With `has_masks`, a folder may be a labelled data set, whose masks are passed over."""
    if isinstance(photos, PhotoList):
        return photos
    given = list(map(_source, _listed(photos)))
    places = [one for one in given if isinstance(one, Path)]
    for path in places:
        if not path.exists():
            raise UserError(f"There is no file or folder {path}.")
        if len(given) > 1 and tables.is_table(path, file_column):
            raise UserError(f"Give the table {path} alone, without other photos.")
        if len(given) == 1 and path.suffix.lower() in sheet.SUFFIXES and path.is_file():
            names, paths, columns = tables.listed_photos(path, file_column)
            folders = {photo.parent for photo in paths if photo.exists()} - {path.parent.absolute()}
            return PhotoList(names, paths, [path, *folders], columns=columns)
    found = [photo for source in given for photo in _expanded(source, has_masks)]
    return PhotoList(
        [str(photo) if isinstance(photo, Path) else "" for photo in found], found, places
    )


def in_portions(photos: Photos) -> Iterator[Photos]:
    """A generator a few photos at a time, since it may never end. Anything else stays whole."""
    if isinstance(photos, PhotoList | Sized) or _is_one(photos):
        yield photos
        return
    # A camera may hand out one array again and again, with new pixels.
    found = (p.copy() if isinstance(p, np.ndarray) else p for p in map(_source, _listed(photos)))
    while portion := list(itertools.islice(found, _PORTION)):
        yield portion


def _is_one(photos: Any) -> bool:
    is_image = getattr(photos, "ndim", None) in (2, 3) or hasattr(photos, "read")
    return (
        is_image or isinstance(photos, str | bytes | bytearray) or not isinstance(photos, Iterable)
    )


def _listed(photos: Any) -> Iterable[Any]:
    return [photos] if _is_one(photos) else photos


def _source(photo: Any) -> decode.Source:
    if isinstance(photo, str | os.PathLike):
        if photo == "":
            raise UserError("A photo's path is empty. For the current folder, give a dot.")
        return Path(photo).expanduser()
    if hasattr(photo, "read") or isinstance(photo, bytearray):
        content = photo.read() if hasattr(photo, "read") else photo
        return decode.NamedBytes(content, str(getattr(photo, "name", "")))
    return np.asarray(photo) if hasattr(photo, "__array__") else photo


def _expanded(source: decode.Source, has_masks: bool) -> Sequence[decode.Source]:
    if not isinstance(source, Path) or not source.is_dir():
        return [source]
    found = list(files.photos_under(source))
    if not (found := sources.without_masks(source, found) if has_masks else found):
        raise UserError(f"Found no photos in {source}.")
    return found
