"""Overlaps the host's work with the device's: loading before it, and finishing after it."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import grain

from plantjax.data.photos import THREADS

T = TypeVar("T")
_AHEAD = 8


@contextlib.contextmanager
def prefetched(load: Callable[[int], T], steps: range, threads: int) -> Iterator[Iterator[T]]:
    """`load(step)` for each step, in order. Threads start at once; processes take seconds."""
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    batches = iter(grain.MapDataset.source(steps).map(load).to_iter_dataset(options))
    with contextlib.closing(batches):
        yield batches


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
