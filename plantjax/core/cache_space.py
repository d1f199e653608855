"""How much room the cache takes, and freeing it. Only what can be computed again is removed."""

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
_ENTRY = "[0-9a-f]" * 64  # The cache may share its folder with files that are not ours.


def sizes() -> dict[str, int]:
    """Bytes, by kind."""
    root = storage.cache_folder()
    return {
        "decoded photos and features": sum(map(_bytes, [*_entries(), *_entries(storage.PARTIAL)])),
        "compiled programs": sum(path.stat().st_size for path in _programs()),
        "data sets, in data/ and downloads/": _bytes(root / "data") + _bytes(root / "downloads"),
    }


def clear() -> None:
    for entry in (*_entries(storage.PARTIAL), *_entries()):
        remove(entry)
    for program in _programs():
        program.unlink(missing_ok=True)


def make_room(needed: int) -> None:
    """For that many more bytes. Under a limit, the entries that were used longest ago go."""
    for abandoned in _entries(storage.PARTIAL):
        remove(abandoned)
    if needed > (limit := _limit()):
        raise UserError(
            f"The decoded photos need {needed / 1e9:.3g} GB, but PLANTJAX_CACHE_GB is "
            f"{limit / 1e9:.3g}. Raise it, or lower data.image_size."
        )
    if limit < math.inf:
        held = needed
        for entry in sorted(_entries(), key=os.path.getmtime, reverse=True):
            if (held := held + _bytes(entry)) > limit:
                remove(entry)
    if needed > (free := shutil.disk_usage(storage.cache_folder()).free):
        message = f"the decoded photos need {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free"
        raise OSError(errno.ENOSPC, message)


def remove(entry: Path) -> None:
    """Unless it is being built. A run that has it open keeps its copy until it ends."""
    whole = entry.with_suffix("")
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(f"{whole}.lock", blocking=False):
        shutil.rmtree(entry, ignore_errors=True)


def _limit() -> float:
    text = os.environ.get("PLANTJAX_CACHE_GB") or "inf"
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise UserError(f"PLANTJAX_CACHE_GB={text} is not a size. Give gigabytes, as in 20.")


def _entries(suffix: str = "") -> list[Path]:
    return list((storage.cache_folder() / DECODED).glob(_ENTRY + suffix))


def _programs() -> Iterator[Path]:
    return (storage.cache_folder() / "compiled").glob(f"*-{_ENTRY}-cache")


def _bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
