"""Passes over many photos in parallel, and reports all the bad ones at once."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from plantjax import console
from plantjax.data import decode
from plantjax.errors import UserError, listing

T = TypeVar("T")
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_LISTED = 500
_CHUNK = 16  # Photos per job; a job per photo costs as much as hashing a small one.


@dataclasses.dataclass(frozen=True)
class Photo:
    path: Path
    sha256: str
    size: tuple[int, int]  # Height and width, upright.
    orientation: int = 1  # EXIF's.

    def read_bytes(self) -> bytes:
        encoded = decode.read_bytes(self.path)
        if hashlib.sha256(encoded).hexdigest() != self.sha256:
            raise decode.UnreadablePhoto("it changed while plantjax was reading the data")
        return encoded


class UnreadablePhotos(UserError):
    def __init__(self, faults: dict[Path, str], remedy: str = "") -> None:
        lines = [f"{path}: {fault}" for path, fault in faults.items()]
        super().__init__(f"These files cannot be read:{listing(lines, _MOST_LISTED)}{remedy}")
        self.faults = faults


def survey(paths: Sequence[Path]) -> list[Photo]:
    """Hashes every file afresh: a time stamp does not prove that a file is unchanged."""

    def look(i: int) -> Photo:
        with decode.opened(paths[i]) as (_, header), paths[i].open("rb") as file:
            return Photo(paths[i], hashlib.file_digest(file, "sha256").hexdigest(), *header)

    return for_each("reading", paths, look)


def for_each(title: str, paths: Sequence[Path], work: Callable[[int], T]) -> list[T]:
    """`work(i)` for each path's position. Pillow and hashlib release the GIL, so threads scale."""
    problems: dict[int, str] = {}

    def run(chunk: range) -> list[T]:
        results = []
        for i in chunk:
            try:
                results.append(work(i))
            except decode.UnreadablePhoto as error:
                problems[i] = str(error)
        return results

    positions = range(len(paths))
    chunks = [positions[start : start + _CHUNK] for start in positions[::_CHUNK]]
    results = []
    with console.progress(title, len(paths)) as bar, ThreadPoolExecutor(THREADS) as pool:
        for done in pool.map(run, chunks):
            results += done
            bar.advance(len(done))
    if problems:
        raise UnreadablePhotos({paths[i]: problems[i] for i in sorted(problems)})
    return results
