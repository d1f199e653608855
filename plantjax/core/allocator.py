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
_LARGE_BUFFER_BYTES = 2**27
_ALIGNMENT_BYTES = 128  # An aligned allocation needs this much more room.


@functools.cache
def keep_freed_memory() -> None:
    """Makes glibc keep freed memory for reuse. Best called before JAX starts.

    XLA allocates new buffers for each step. By default glibc would map fresh pages for them every
    time, at the cost of a page fault each.
    """
    if _may_tune():
        for setting, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
        _extend_heap_with_huge_pages()
        # CPU steps then allocate on the main thread, the only one whose heap holds large blocks.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def release_freed_memory() -> None:
    """Returns the kept memory to the system. Call it where the sizes that are allocated change."""
    if _may_tune():
        ctypes.CDLL(None).malloc_trim(0)
        _extend_heap_with_huge_pages()


class StepBuffer:
    """Returns freed memory to the system when XLA's buffer for a step moves in the heap.

    A small allocation between two steps can split the space that the buffer left. The next one then
    lands elsewhere, and the old pages would stay resident beside the new ones.
    """

    def __init__(self, size: int) -> None:
        self._size, self._address = size, 0

    def release_if_moved(self) -> None:
        """Call it just before a step, when the last one has finished."""
        if self._size < _LARGE_BUFFER_BYTES or not _may_tune():
            return
        # This lands where the buffer will, and touches none of its pages.
        address = np.empty(self._size + _ALIGNMENT_BYTES, np.uint8).ctypes.data
        if abs(address - self._address) > self._size / 4:
            release_freed_memory()
            self._address = address


def _may_tune() -> bool:
    return _HAS_GLIBC and "GLIBC_TUNABLES" not in os.environ


def _extend_heap_with_huge_pages() -> None:
    """NumPy requests huge pages for a large array. Freeing it leaves a heap that uses them."""
    with contextlib.suppress(MemoryError):
        np.empty(_HUGE_PAGE_HEAP_BYTES, np.uint8)
