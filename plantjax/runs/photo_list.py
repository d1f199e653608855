"""Turns the input of `predict` or `explain` into a list of photos."""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from plantjax.core import storage
from plantjax.core.errors import UserError
from plantjax.data import sources
from plantjax.data.images import decode, files
from plantjax.data.index import Index
from plantjax.data.layouts import sheet, tables

_CHUNK_SIZE = 40


@dataclasses.dataclass(frozen=True)
class PhotoList:
    names: Sequence[str]  # The `file` of each prediction.
    sources: Sequence[decode.Source]
    places: Sequence[Path]  # The files and folders that were given.
    split: str = "test"  # Decides the test-time views: "val" gets only the centre view.
    # If the photos were listed in a table, its other columns.
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_index(cls, index: Index) -> "PhotoList":
        names = [sample.file for sample in index.samples]
        paths = [index.root / name for name in names]
        return cls(names, paths, index.places, index.samples[0].split)

    def rename_columns(self, taken: Collection[str]) -> "PhotoList":
        """Prefixes `given_` to columns whose names are `taken`, such as a true `count`."""
        columns, used = {}, {*taken, *self.columns}
        for title, cells in self.columns.items():
            name = title
            while name in (taken if name == title else used):
                name = f"given_{name}"
            columns[name] = cells
        return dataclasses.replace(self, columns=columns)


Photos = PhotoList | decode.Source | BinaryIO | Iterable[decode.Source | BinaryIO]


def select(photos: Photos, file_column: str = "", *, has_masks: bool = False) -> PhotoList:
    """Expands folders and tables into photos. With `has_masks`, mask files are skipped."""
    if isinstance(photos, PhotoList):
        return photos
    given = list(map(_as_source, _as_iterable(photos)))
    places = [source for source in given if isinstance(source, Path)]
    for path in places:
        if not storage.exists(path):
            raise UserError(f"There is no file or folder {path}.")
        if len(given) > 1 and tables.is_table(path, file_column):
            raise UserError(f"Give the table {path} alone, without other photos.")
        if len(given) == 1 and path.suffix.lower() in sheet.SUFFIXES and path.is_file():
            names, paths, columns = tables.listed_photos(path, file_column)
            folders = {photo.parent for photo in paths if photo.exists()} - {path.parent.absolute()}
            return PhotoList(names, paths, [path, *folders], columns=columns)
    expanded = [photo for source in given for photo in _expand_folder(source, has_masks)]
    return PhotoList(
        [str(photo) if isinstance(photo, Path) else "" for photo in expanded], expanded, places
    )


def in_chunks(photos: Photos) -> Iterator[Photos]:
    """Splits an iterator into chunks, since it may never end. Other input is yielded whole."""
    if isinstance(photos, PhotoList | Sized) or _is_single_photo(photos):
        yield photos
        return
    # Arrays are copied because a camera may reuse one buffer for every frame.
    copies = (
        p.copy() if isinstance(p, np.ndarray) else p for p in map(_as_source, _as_iterable(photos))
    )
    while chunk := list(itertools.islice(copies, _CHUNK_SIZE)):
        yield chunk


def _is_single_photo(photos: Any) -> bool:
    is_image = getattr(photos, "ndim", None) in (2, 3) or hasattr(photos, "read")
    return (
        is_image or isinstance(photos, str | bytes | bytearray) or not isinstance(photos, Iterable)
    )


def _as_iterable(photos: Any) -> Iterable[Any]:
    return [photos] if _is_single_photo(photos) else photos


def _as_source(photo: Any) -> decode.Source:
    if isinstance(photo, str | os.PathLike):
        if photo == "":
            raise UserError("A photo's path is empty. For the current folder, give a dot.")
        return Path(photo).expanduser()
    if hasattr(photo, "read") or isinstance(photo, bytearray):
        content = photo.read() if hasattr(photo, "read") else photo
        return decode.NamedBytes(content, str(getattr(photo, "name", "")))
    return np.asarray(photo) if hasattr(photo, "__array__") else photo


def _expand_folder(source: decode.Source, has_masks: bool) -> Sequence[decode.Source]:
    if not isinstance(source, Path) or not source.is_dir():
        return [source]
    photos = list(files.photos_under(source))
    if not (photos := sources.without_masks(source, photos) if has_masks else photos):
        raise UserError(f"Found no photos in {source}.")
    return photos
