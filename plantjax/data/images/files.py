"""Finds photos on disk, passing over what operating systems and editors leave among them."""

import collections
import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from plantjax.core.errors import UserError
from plantjax.core.naming import naturally_sorted
from plantjax.data.images import decode

# Wider than what can be decoded, so that such a photo is reported and not quietly left out.
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif", ".hif"),
}
_NEVER_PHOTOS = (".txt", ".csv", ".json", ".xml", ".thm", ".bak", ".partial", "~")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|....ftyphei", re.DOTALL)
_LITTER = (
    ".",
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
)


def is_photo(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _PHOTO_SUFFIXES


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The photos and the subfolders directly in `folder`, in natural order, and no link upwards."""
    try:
        with os.scandir(folder) as scan:
            entries = {entry.name: entry for entry in scan if not entry.name.startswith(_LITTER)}
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    photos, subfolders = [], []
    for name in naturally_sorted(entries):
        entry, path = entries[name], folder / name
        if entry.is_symlink() and not os.path.exists(path):
            if is_photo(name):  # It is reported with the other unreadable ones.
                photos.append(path)
            elif not os.path.lexists(os.path.realpath(path)):  # Or it is a loop.
                raise UserError(f"The link {path} leads nowhere. Mount its drive, or remove it.")
        elif entry.is_dir():
            is_loop = entry.is_symlink() and folder.resolve().is_relative_to(path.resolve())
            subfolders += [path] * (not is_loop)
        elif entry.is_file() and (is_photo(name) or _begins_as_photo(path)):
            photos.append(path)
    # A camera's RAW file cannot be read, which matters only if no JPEG stands in for it.
    if raws := set(filter(decode.is_raw, photos)):
        stems = {photo.stem for photo in photos if photo not in raws}
        photos = [photo for photo in photos if photo not in raws or photo.stem not in stems]
    return photos, subfolders


def _begins_as_photo(path: Path) -> bool:
    if path.name.lower().endswith(_NEVER_PHOTOS):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(_SIGNATURE.match(file.read(12))) or decode.is_raw(path)
    return False


def has_photos(folder: Path) -> bool:
    return next(photos_under(folder), None) is not None


def photos_under(folder: Path, others: Collection[Path] = ()) -> Iterator[Path]:
    """Photos at any depth. Links are followed, but to no folder twice, nor into `others`.

    `others` are real paths.
    """
    walked = set(others)  # Each with all that lies in it.
    waiting = collections.deque([folder])
    while waiting:
        top = waiting.popleft()
        real = top.resolve()
        if top is folder or walked.isdisjoint((real, *real.parents)):
            is_above = top is not folder and folder.resolve().is_relative_to(real)
            yield from () if is_above else _walk(top, real, walked, waiting)
            walked.add(real)


def _walk(
    folder: Path, real: Path, walked: set[Path], links: collections.deque[Path]
) -> Iterator[Path]:
    """The photos that are reached through no further link. Those it meets are added to `links`."""
    photos, subfolders = contents(folder)
    yield from photos
    for subfolder in subfolders:
        if subfolder.is_symlink():
            links.append(subfolder)
        elif real / subfolder.name not in walked:
            yield from _walk(subfolder, real / subfolder.name, walked, links)


def relative(path: Path, root: Path) -> str:
    text, prefix = str(path), f"{root}{os.sep}"
    # relpath alone takes a second for 50,000 photos.
    inner = text.removeprefix(prefix) if text.startswith(prefix) else os.path.relpath(path, root)
    return inner.replace(os.sep, "/")
