"""Tunes glibc's allocator for steps that allocate and free the same large buffers."""

import contextlib
import ctypes
import functools
import os
import platform

import jax
import numpy as np

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_MALLOC_SETTINGS = {
    -1: -1,  # M_TRIM_THRESHOLD: never shrink the heap.
    -2: 2**27,  # M_TOP_PAD: above 64 MB, other threads keep their heaps too.
    -4: 0,  # M_MMAP_MAX: large blocks come from the heap.
}
_HUGE_PAGE_HEAP_BYTES = 2**33


@functools.cache
def keep_freed_memory() -> None:
    """Makes glibc reuse freed memory for the rest of the process. Best called before JAX starts.

    XLA allocates new buffers for each step. By default glibc would map fresh pages for them every
    time, at the cost of a page fault each.
    """
    if _HAS_GLIBC and "GLIBC_TUNABLES" not in os.environ:
        for setting, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
        # NumPy requests huge pages for a large array. Freeing it leaves a heap that uses them.
        with contextlib.suppress(MemoryError):
            np.empty(_HUGE_PAGE_HEAP_BYTES, np.uint8)
        # CPU steps then allocate on the main thread, the only one whose heap holds large blocks.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def release_freed_memory() -> None:
    """Returns freed pages to the system. Call it where the sizes that are allocated change."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
