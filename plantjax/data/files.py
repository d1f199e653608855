"""Finds photos on disk, passing over what operating systems and editors leave among them."""

import os
from collections.abc import Iterator
from pathlib import Path

from plantjax.errors import UserError
from plantjax.naming import naturally_sorted

# Wider than what can be decoded, so that such a photo is reported and not quietly left out.
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".heic", ".heif"),
}
_LITTER = (".", "__MACOSX", "__pycache__", "@eaDir")


def is_photo(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _PHOTO_SUFFIXES


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The photos and the subfolders directly in `folder`, each in natural order."""
    try:
        with os.scandir(folder) as scan:
            is_folder = {e.name: e.is_dir() for e in scan if not e.name.startswith(_LITTER)}
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    photos, subfolders = [], []
    for name in naturally_sorted(is_folder):
        if is_folder[name]:
            subfolders.append(folder / name)
        elif is_photo(name):
            photos.append(folder / name)
    return photos, subfolders


def photos_under(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Photos at any depth. Links are followed, except back to a folder above."""
    real = folder.resolve()
    if any(passed.is_relative_to(real) for passed in _above):
        return
    photos, subfolders = contents(folder)
    yield from photos
    for subfolder in subfolders:
        yield from photos_under(subfolder, (*_above, real))


def relative(path: Path, root: Path) -> str:
    text, prefix = str(path), f"{root}{os.sep}"
    # relpath alone takes a second for 50,000 photos.
    inner = text.removeprefix(prefix) if text.startswith(prefix) else os.path.relpath(path, root)
    return inner.replace(os.sep, "/")
