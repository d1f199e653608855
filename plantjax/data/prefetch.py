"""Loads batches ahead of the device, with Grain."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import grain

T = TypeVar("T")


@contextlib.contextmanager
def prefetched(load: Callable[[int], T], steps: range, threads: int) -> Iterator[Iterator[T]]:
    """`load(step)` for each step, in order. Threads start at once; processes take seconds."""
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    batches = iter(grain.MapDataset.source(steps).map(load).to_iter_dataset(options))
    with contextlib.closing(batches):
        yield batches
