"""Runs loading and post-processing in threads, so that they overlap with the device's work."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import grain

T = TypeVar("T")
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MAX_PENDING = 8


@contextlib.contextmanager
def prefetched(pipeline: grain.MapDataset, threads: int) -> Iterator[Iterator[Any]]:
    """Yields the pipeline's elements in order, prefetched by threads, which start quickly."""
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    with contextlib.closing(iter(pipeline.to_iter_dataset(options))) as elements:
        yield elements


def thread_map(function: Callable[..., T], *iterables: Iterable[Any]) -> Iterator[T]:
    """Like `map`, but in threads and with few results pending. The caller's thread reads inputs."""
    pending = collections.deque[Future[T]]()
    with ThreadPoolExecutor(min(THREADS, _MAX_PENDING)) as pool:
        for args in zip(*iterables, strict=True):
            pending.append(pool.submit(function, *args))
            if len(pending) > _MAX_PENDING:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
