"""Runs loading and post-processing in parallel, with each other and with the device's work."""

import collections
import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import grain

T = TypeVar("T")
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MAX_PENDING = 8
_THREAD_CHUNK, _PROCESS_CHUNK = 16, 128  # Calls per job; a job costs as much as a small call.
# A process takes over a second and about 200 MB to start, which few calls or cores do not repay.
_MIN_CALLS_FOR_PROCESSES = 5000
_MIN_PROCESSES, _MAX_PROCESSES = 3, 16
_IDLE_PROCESS_SECONDS = 20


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


def map_chunks(
    function: Callable[..., T], calls: Sequence[tuple[Any, ...]], allow_processes: bool
) -> Iterator[list[T]]:
    """Yields `function(*call)` for all `calls`, in order, a chunk at a time.

    On small photos, threads spend most of their time waiting for the GIL. With `allow_processes`,
    `function` is pickled for every chunk, so it must not hold on to anything large.
    """
    import joblib  # Slow to import, and `predict` does not need it.

    size, pool = _THREAD_CHUNK, {"backend": "threading", "n_jobs": THREADS}
    if allow_processes and len(calls) >= _MIN_CALLS_FOR_PROCESSES and THREADS >= _MIN_PROCESSES:
        # Unlike multiprocessing, loky neither forks JAX's threads nor reruns the user's script.
        size, pool = _PROCESS_CHUNK, {"backend": "loky", "n_jobs": min(THREADS, _MAX_PROCESSES)}
        pool |= {"initializer": _ignore_ctrl_c, "idle_worker_timeout": _IDLE_PROCESS_SECONDS}
    job = joblib.delayed(lambda chunk: [function(*call) for call in chunk])
    return joblib.Parallel(return_as="generator", batch_size=1, **pool)(
        job(calls[start : start + size]) for start in range(0, len(calls), size)
    )


def _ignore_ctrl_c() -> None:
    """The parent ends its workers, which would otherwise each print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
