"""Passes over many photos in parallel, and reports all the bad ones at once."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from plantjax import console
from plantjax.data import decode
from plantjax.errors import UserError, listing

T = TypeVar("T")
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_CHUNK = 16  # Photos per job; a job per photo costs as much as hashing a small one.


@dataclasses.dataclass(frozen=True)
class Photo:
    path: Path
    sha256: str
    size: tuple[int, int]  # Height and width, upright.

    def read_bytes(self) -> bytes:
        encoded = decode.read_bytes(self.path)
        if hashlib.sha256(encoded).hexdigest() != self.sha256:
            raise decode.UnreadablePhoto("it changed while plantjax was reading the data")
        return encoded


class UnreadablePhotos(UserError):
    def __init__(self, faults: dict[Path, str]) -> None:
        lines = [f"{path}: {fault}" for path, fault in faults.items()]
        super().__init__(f"Replace or remove these unreadable photos:{listing(lines, 100)}")
        self.faults = faults


def survey(paths: Sequence[Path]) -> list[Photo]:
    """Hashes every file afresh: a time stamp does not prove that a file is unchanged."""

    def look(i: int) -> Photo:
        encoded = decode.read_bytes(paths[i])
        return Photo(paths[i], hashlib.sha256(encoded).hexdigest(), decode.upright_size(encoded))

    return for_each("reading", paths, look)


def check(paths: Sequence[Path]) -> None:
    """Decodes each photo as cheaply as it can be, to find the damaged ones."""
    for_each("checking", paths, lambda i: decode.with_short_side(paths[i], 1).size)


@contextlib.contextmanager
def naming_all_bad(paths: Sequence[Path]) -> Iterator[None]:
    """If a pass over some of `paths` meets a bad photo, reports the bad ones among them all."""
    try:
        yield
    except UnreadablePhotos:
        check(paths)
        raise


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
