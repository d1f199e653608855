"""Overlaps the host's work with the device's: loading before it, and finishing after it."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import grain

T = TypeVar("T")
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_AHEAD = 8


@contextlib.contextmanager
def prefetched(pipeline: grain.MapDataset, threads: int) -> Iterator[Iterator[Any]]:
    """The pipeline's elements in order, computed ahead. Threads start sooner than processes."""
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    with contextlib.closing(iter(pipeline.to_iter_dataset(options))) as elements:
        yield elements


def mapped(work: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
    """Like `map`, in threads, with only a few results held. `arguments` are read in this one."""
    running = collections.deque[Future[T]]()
    with ThreadPoolExecutor(min(THREADS, _AHEAD)) as pool:
        for own in zip(*arguments, strict=True):
            running.append(pool.submit(work, *own))
            if len(running) > _AHEAD:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
