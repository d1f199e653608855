"""Runs loading and post-processing in parallel, with each other and with the device's work."""

import collections
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grain

from plantjax.core.errors import UserError

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MAX_PENDING = 8
_THREAD_CHUNK, _PROCESS_CHUNK = 16, 128  # Calls per job; a job costs as much as a small call.
# A process takes over a second and about 200 MB to start, which few calls or cores do not repay.
_MIN_CALLS_FOR_PROCESSES = 5000
_MIN_PROCESSES, _MAX_PROCESSES = 3, 16
_PARENT_POLL_SECONDS = 0.2


@contextlib.contextmanager
def prefetched(pipeline: grain.MapDataset, threads: int, ahead: int = 1) -> Iterator[Iterator[Any]]:
    """Yields the pipeline's elements in order, prefetched by threads, which start quickly.

    They hold an element each, and `ahead` more.
    """
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + ahead)
    with contextlib.closing(iter(pipeline.to_iter_dataset(options))) as elements:
        yield elements


def thread_map[T](function: Callable[..., T], *iterables: Iterable[Any]) -> Iterator[T]:
    """Like `map`, but in threads and with few results pending. The caller's thread reads inputs."""
    pending = collections.deque[Future[T]]()
    with ThreadPoolExecutor(min(THREADS, _MAX_PENDING)) as pool:
        for args in zip(*iterables, strict=True):
            pending.append(pool.submit(function, *args))
            if len(pending) > _MAX_PENDING:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_chunks[T](
    function: Callable[..., T], calls: Sequence[tuple[Any, ...]], allow_processes: bool
) -> Generator[list[T], None, None]:
    """Yields `function(*call)` for all `calls`, in order, a chunk at a time.

    On small photos, threads spend most of their time waiting for the GIL. With `allow_processes`,
    `function` is pickled for every chunk, so it must not hold on to anything large.
    """
    is_worth_it = len(calls) >= _MIN_CALLS_FOR_PROCESSES and THREADS >= _MIN_PROCESSES
    in_processes = allow_processes and is_worth_it
    size = _PROCESS_CHUNK if in_processes else _THREAD_CHUNK
    chunks = (calls[start : start + size] for start in range(0, len(calls), size))
    with _process_pool() if in_processes else ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(lambda chunk: [function(*call) for call in chunk], chunks)


@contextlib.contextmanager
def _process_pool() -> Iterator[Any]:
    # Unlike multiprocessing, loky neither forks JAX's threads nor reruns the user's script.
    from joblib.externals import loky  # Slow to import, and `predict` does not need it.

    try:
        with loky.ProcessPoolExecutor(
            min(THREADS, _MAX_PROCESSES),
            initializer=follow_parent,
            initargs=(os.getpid(),),
            env={"OMP_NUM_THREADS": "1"},
        ) as pool:
            yield pool
    except loky.BrokenProcessPool as error:
        raise UserError(
            "A process that reads photos was killed, which is often for lack of memory. Free some, "
            "or give the command fewer cores, and run it again."
        ) from error


def follow_parent(parent_id: int) -> None:
    """Makes a worker process leave Ctrl-C to its parent, and exit if that is killed."""

    def watch() -> None:
        while os.getppid() == parent_id:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
