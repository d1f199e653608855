"""Finds photos on disk, skipping the files that operating systems and editors leave behind."""

import collections
import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from plantjax.core.errors import UserError
from plantjax.core.naming import naturally_sorted
from plantjax.data.images import decode

# This includes formats that cannot be decoded, so that they are reported and not silently skipped.
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif", ".hif"),
}
_NON_PHOTO_SUFFIXES = (".txt", ".csv", ".json", ".xml", ".thm", ".bak", ".partial", "~")
_MAGIC_BYTES = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|....ftyphei", re.DOTALL)
_IGNORED_PREFIXES = (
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
    """Lists the photos and subfolders in `folder` in natural order, without links to ancestors."""
    try:
        with os.scandir(folder) as scan:
            entries = {
                entry.name: entry for entry in scan if not entry.name.startswith(_IGNORED_PREFIXES)
            }
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    photos, subfolders = [], []
    for name in naturally_sorted(entries):
        entry, path = entries[name], folder / name
        if entry.is_symlink() and not os.path.exists(path):
            if is_photo(name):  # It is reported later, with the other unreadable photos.
                photos.append(path)
            elif not os.path.lexists(os.path.realpath(path)):  # A cycle of links is ignored.
                raise UserError(f"The link {path} leads nowhere. Mount its drive, or remove it.")
        elif entry.is_dir():
            is_loop = entry.is_symlink() and folder.resolve().is_relative_to(path.resolve())
            if not is_loop:
                subfolders.append(path)
        elif entry.is_file() and (is_photo(name) or _has_photo_header(path)):
            photos.append(path)
    # A camera's RAW file cannot be read, which matters only if it has no JPEG of the same name.
    if raws := set(filter(decode.is_raw, photos)):
        stems = {photo.stem for photo in photos if photo not in raws}
        photos = [photo for photo in photos if photo not in raws or photo.stem not in stems]
    return photos, subfolders


def _has_photo_header(path: Path) -> bool:
    if path.name.lower().endswith(_NON_PHOTO_SUFFIXES):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(_MAGIC_BYTES.match(file.read(12))) or decode.is_raw(path)
    return False


def has_photos(folder: Path) -> bool:
    return next(photos_under(folder), None) is not None


def photos_under(folder: Path, exclude: Collection[Path] = ()) -> Iterator[Path]:
    """Yields photos at any depth, following links but visiting no folder twice.

    `exclude` holds the resolved paths of folders that must not be entered.
    """
    visited = set(exclude)  # Each entry stands for its whole subtree.
    queue = collections.deque([folder])
    while queue:
        top = queue.popleft()
        resolved = top.resolve()
        if top is folder or visited.isdisjoint((resolved, *resolved.parents)):
            is_ancestor = top is not folder and folder.resolve().is_relative_to(resolved)
            if not is_ancestor:
                yield from _walk(top, resolved, visited, queue)
            visited.add(resolved)


def _walk(
    folder: Path, resolved: Path, visited: set[Path], links: collections.deque[Path]
) -> Iterator[Path]:
    """Yields the photos that can be reached without a link, and appends any links to `links`."""
    photos, subfolders = contents(folder)
    yield from photos
    for subfolder in subfolders:
        if subfolder.is_symlink():
            links.append(subfolder)
        elif resolved / subfolder.name not in visited:
            yield from _walk(subfolder, resolved / subfolder.name, visited, links)


def relative(path: Path, root: Path) -> str:
    text, prefix = str(path), f"{root}{os.sep}"
    # relpath alone takes a second for 50,000 photos.
    inner = text.removeprefix(prefix) if text.startswith(prefix) else os.path.relpath(path, root)
    return inner.replace(os.sep, "/")
