"""What this machine computes on, and the choices that follow from it."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import platform
import warnings
from collections.abc import Iterable

import jax
import numpy as np

from plantjax.core import console, hosts, nvidia, storage
from plantjax.core.errors import UserError

_MALLOC_SETTINGS = {
    -1: -1,  # M_TRIM_THRESHOLD: never shrink the heap.
    -2: 2**27,  # M_TOP_PAD: above 64 MB, other threads keep their heaps too.
    -4: 0,  # M_MMAP_MAX: large blocks come from the heap.
}
_HUGE_PAGE_HEAP_BYTES = 2**33


@dataclasses.dataclass(frozen=True)
class Platform:
    """Everything that differs by platform, as one value, so that any of it can run on a CPU."""

    precision: str
    kernels: str  # A key of `models.kernels.KERNELS`.
    augment_on: str
    resident_bytes: float  # How much of each device's memory the photos may take.
    feature_batch_size: int  # For a backbone at 224 px; on a CPU, what stays in the cache.
    steps_in_flight: int  # How far the host may run ahead of the device.
    # For the keys that a config leaves to `sizing`.
    pixels_per_run: float  # Through the backbone, at an effort of 1.
    pixels_per_batch: float
    least_epochs: int  # Of gradient steps, where any are called for.
    # Rough figures, assumed and not measured, that decide only how many devices are worthwhile.
    flops_per_second: float
    link_bytes_per_second: float
    least_images_per_device: int


CPU = Platform(
    precision="float32",
    kernels="cpu",
    augment_on="host",
    resident_bytes=0,
    feature_batch_size=12,
    steps_in_flight=1,
    pixels_per_run=6e7,
    pixels_per_batch=1e6,
    least_epochs=2,
    flops_per_second=1e11,
    link_bytes_per_second=5e9,
    least_images_per_device=1,
)
GPU = Platform(
    precision="bfloat16",
    kernels="xla",
    augment_on="device",
    resident_bytes=8e9,
    feature_batch_size=64,
    steps_in_flight=8,
    pixels_per_run=2e9,
    pixels_per_batch=4e6,
    least_epochs=10,
    flops_per_second=1e14,
    link_bytes_per_second=1e11,
    least_images_per_device=16,
)


def start() -> Platform:
    """Starts JAX, and refuses to fall back from a GPU to the CPU."""
    _cache_compiled_programs()
    try:
        device = jax.local_devices()[0]
    except (RuntimeError, AssertionError) as error:
        nvidia.refuse_an_idle_gpu(str(error))
        raise UserError(f"JAX found no device to run on: {error}\n{nvidia.USE_THE_CPU}") from error
    if jax.process_index() > 0:
        console.mute()
    if device.platform == "cpu":
        nvidia.refuse_an_idle_gpu()
        return CPU
    capability = str(getattr(device, "compute_capability", ""))
    before_bfloat16 = capability[:1].isdigit() and float(capability) < 8
    if before_bfloat16:
        nvidia.refuse_too_new_a_cudnn(device.device_kind, float(capability))
    memory = (device.memory_stats() or {}).get("bytes_limit")
    return dataclasses.replace(
        GPU,
        precision="float32" if before_bfloat16 else "bfloat16",
        resident_bytes=memory / 2 if memory else GPU.resident_bytes,
    )


def count_local_devices() -> int:
    start()
    return jax.local_device_count()


def _cache_compiled_programs() -> None:
    """A cache that cannot be written costs only time."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # XLA's own caches for a GPU lie in the same folder, and a failed write there fails the compile.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


@functools.cache
def keep_freed_memory() -> None:
    """XLA allocates each step's buffers anew. glibc would map them anew too, fault by fault.

    This holds for the rest of the process. It works best before JAX starts.
    """
    if platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        for setting, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
        # NumPy asks for huge pages for a large array. Freed untouched, it leaves such a heap.
        with contextlib.suppress(MemoryError):
            np.empty(_HUGE_PAGE_HEAP_BYTES, np.uint8)
        # CPU steps then allocate on the main thread, the only one whose heap holds large blocks.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def ask_for_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def ask_for_gpus(places: Iterable[int]) -> None:
    """By their places among the visible ones. It must come before JAX starts."""
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, places)))


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins one run over several processes: as told, or as the cluster's scheduler says."""
    hosts.join(coordinator, processes, process_id)
    start()
    hosts.refuse_unequal_shares()
    # Connecting allows the others only 30 s, so it cannot wait until each has decoded its photos.
    hosts.barrier("the start")
