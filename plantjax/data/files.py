"""Finds photos on disk, passing over what operating systems and editors leave among them."""

import collections
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from plantjax.data import decode
from plantjax.errors import UserError
from plantjax.naming import naturally_sorted

# Wider than what can be decoded, so that such a photo is reported and not quietly left out.
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif", ".hif"),
}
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
        if entry.is_symlink() and not path.exists():  # A photo's is then reported as unreadable.
            photos += [path] * is_photo(name)
        elif entry.is_dir():
            is_loop = entry.is_symlink() and folder.resolve().is_relative_to(path.resolve())
            subfolders += [path] * (not is_loop)
        elif entry.is_file() and (is_photo(name) or ("." not in name and _is_image(path))):
            photos.append(path)
    return photos, subfolders


def _is_image(path: Path) -> bool:
    try:
        return bool(decode.size(path))
    except decode.UnreadablePhoto:
        return False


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
