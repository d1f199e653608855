"""Measures and frees the cache's disk space. Only what can be recomputed is removed."""

import contextlib
import errno
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from plantjax.core import storage
from plantjax.core.errors import UserError

DECODED = "decoded"
_SHA256_GLOB = "[0-9a-f]" * 64  # The cache may share its folder with files that are not ours.


def sizes() -> dict[str, int]:
    """Returns the cache's size in bytes for each kind of content."""
    root = storage.cache_folder()
    return {
        "decoded photos and features": sum(
            map(_folder_bytes, [*_entries(), *_entries(storage.PARTIAL)])
        ),
        "compiled programs": sum(path.stat().st_size for path in _compiled_programs()),
        "data sets, in data/ and downloads/": _folder_bytes(root / "data")
        + _folder_bytes(root / "downloads"),
    }


def clear() -> None:
    for entry in (*_entries(storage.PARTIAL), *_entries()):
        remove(entry)
    for program in _compiled_programs():
        program.unlink(missing_ok=True)


def make_room(needed: int) -> None:
    """Frees `needed` bytes. Under a size limit, the least recently used entries are evicted."""
    for abandoned in _entries(storage.PARTIAL):
        remove(abandoned)
    if needed > (limit := _limit_bytes()):
        raise UserError(
            f"The decoded photos need {needed / 1e9:.3g} GB, but PLANTJAX_CACHE_GB is "
            f"{limit / 1e9:.3g}. Raise it, or lower data.image_size."
        )
    if limit < math.inf:
        total = needed
        for entry in sorted(_entries(), key=os.path.getmtime, reverse=True):
            if (total := total + _folder_bytes(entry)) > limit:
                remove(entry)
    if needed > (free := shutil.disk_usage(storage.cache_folder()).free):
        message = f"the decoded photos need {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free"
        raise OSError(errno.ENOSPC, message)


def remove(entry: Path) -> None:
    """Removes an entry unless it is being built. A run that has it open can still read it."""
    final_path = entry.with_suffix("")
    with (
        contextlib.suppress(filelock.Timeout),
        filelock.FileLock(f"{final_path}.lock", blocking=False),
    ):
        shutil.rmtree(entry, ignore_errors=True)


def _limit_bytes() -> float:
    text = os.environ.get("PLANTJAX_CACHE_GB") or "inf"
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise UserError(f"PLANTJAX_CACHE_GB={text} is not a size. Give gigabytes, as in 20.")


def _entries(suffix: str = "") -> list[Path]:
    return list((storage.cache_folder() / DECODED).glob(_SHA256_GLOB + suffix))


def _compiled_programs() -> Iterator[Path]:
    return (storage.cache_folder() / "compiled").glob(f"*-{_SHA256_GLOB}-cache")


def _folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
