"""Atomic writes, and the user's cache folder."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import filelock
import platformdirs

from plantjax.core.errors import UserError

PARTIAL = ".partial"


def cache_folder() -> Path:
    chosen = os.environ.get("PLANTJAX_CACHE") or platformdirs.user_cache_dir("plantjax")
    return Path(chosen).expanduser().absolute()


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, raises if permission is denied, so that the message names the cause."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """Returns the cache's folder `name`, which `fill` builds atomically on first use."""
    entry = cache_folder() / name
    if entry.is_dir():
        with contextlib.suppress(OSError):  # A cache may be read-only.
            os.utime(entry)  # So that it is the last to be evicted.
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{entry}.lock"):
            if not entry.is_dir():  # Another run may have built it while we waited.
                build(entry, fill)
    except OSError as error:
        raise UserError(
            f"Cannot write the cache entry {entry}: {error}\n"
            "Set PLANTJAX_CACHE to a writable folder with more room, or run: plantjax cache --clear"
        ) from error
    return entry


def build(entry: Path, fill: Callable[[Path], object]) -> None:
    """Creates the folder `entry` atomically, by renaming a temporary one that `fill` has filled."""
    partial = entry.with_name(entry.name + PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        fill(partial)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[TextIO]:
    """Opens a text file that atomically replaces `path`. Write bytes to its `buffer`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        # File names need not be valid UTF-8; surrogateescape keeps their bytes.
        with partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A full disk's error names no file.
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False) + "\n")
