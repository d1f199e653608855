"""Starts JAX, detects the hardware and holds the defaults that depend on it."""

import dataclasses
import math
import os
import warnings
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any, NamedTuple

import jax

from plantjax.core import console, hosts, nvidia, storage
from plantjax.core.errors import UserError

_INFERENCE_BYTES_PER_PIXEL = 400  # An estimate for a classifier's activations in float32.


@dataclasses.dataclass(frozen=True)
class Platform:
    """All settings that depend on the hardware, so that tests can run a GPU's on a CPU."""

    precision: str
    kernels: str  # A key of `models.kernels.KERNELS`.
    augment_on: str
    resident_bytes: float  # How much of each device's memory the photos may take.
    feature_batch_size: int  # For a backbone at 224 px. On a CPU, small enough for its cache.
    # The most that one device takes at once in scoring and prediction.
    inference_views: int  # A multiple of every number of test-time views.
    inference_pixels: int
    steps_in_flight: int  # How far the host may run ahead of the device.
    # Budgets from which `auto_size` fills in the config keys that are left automatic.
    pixels_per_run: float  # Pixels that pass through the backbone, at an effort of 1.
    pixels_per_batch: float
    largest_batch: int
    min_epochs: int  # The minimum, for a run that uses gradient descent.
    # Rough estimates, not measurements. They only decide how many devices to use.
    flops_per_second: float
    link_bytes_per_second: float
    min_images_per_device: int
    deterministic: bool = False  # A plan sets it, from `train.deterministic`.


CPU = Platform(
    precision="float32",
    kernels="cpu",
    augment_on="host",
    resident_bytes=0,
    feature_batch_size=12,
    inference_views=40,
    inference_pixels=20 * 224**2,
    steps_in_flight=1,
    pixels_per_run=6e7,
    pixels_per_batch=1e6,
    largest_batch=32,
    min_epochs=2,
    flops_per_second=1e11,
    link_bytes_per_second=5e9,
    min_images_per_device=1,
)
GPU = Platform(
    precision="bfloat16",
    kernels="xla",
    augment_on="device",
    resident_bytes=8e9,
    feature_batch_size=64,
    inference_views=320,
    inference_pixels=320 * 224**2,
    steps_in_flight=8,
    pixels_per_run=2e9,
    pixels_per_batch=4e6,
    largest_batch=128,
    min_epochs=10,
    flops_per_second=1e14,
    link_bytes_per_second=1e11,
    min_images_per_device=16,
)


class _Card(NamedTuple):
    capability: float  # NVIDIA's compute capability.
    memory: float  # JAX's share, in bytes.


_weakest_card: _Card | None = None  # Over all processes, which must compile the same programs.
_preferred_precision = ""


def start() -> Platform:
    """Starts JAX, and refuses to fall back from a GPU to the CPU."""
    platform = _detect()
    return dataclasses.replace(platform, precision=_preferred_precision or platform.precision)


def _detect() -> Platform:
    _cache_compiled_programs()
    try:
        device = jax.local_devices()[0]
    except (RuntimeError, AssertionError) as error:
        nvidia.check_no_unused_gpu(str(error))
        raise UserError(f"JAX found no device to run on: {error}\n{nvidia.USE_THE_CPU}") from error
    if jax.process_index() > 0:
        console.mute()
    if device.platform == "cpu":
        nvidia.check_no_unused_gpu()
        # Processes must compile the same programs, and their CPUs may differ.
        return for_cpu(cpu_flags()) if jax.process_count() == 1 else CPU
    own = _card(device)
    nvidia.check_cudnn_version(device.device_kind, own.capability)
    capability, memory = _weakest_card or own
    return dataclasses.replace(
        GPU,
        precision=nvidia.fastest_precision(capability),
        resident_bytes=memory / 2,
        inference_pixels=min(int(memory / 4 / _INFERENCE_BYTES_PER_PIXEL), GPU.inference_pixels),
    )


def cpu_flags() -> set[str]:
    """The names of the CPU's instruction sets. Only Linux lists them."""
    if (given := os.environ.get("PLANTJAX_CPU_FLAGS")) is not None:
        return set(given.split())
    listing = Path("/proc/cpuinfo")
    return set(listing.read_text().split()) if listing.exists() else set()


def for_cpu(flags: Set[str]) -> Platform:
    if "avx512_bf16" in flags:  # XLA can then multiply bfloat16 matrices natively.
        return dataclasses.replace(CPU, precision="bfloat16")
    if "avx2" in flags and "avx512f" not in flags:
        return dataclasses.replace(CPU, kernels="avx2")
    return CPU


def _card(device: Any) -> _Card:
    capability = str(getattr(device, "compute_capability", ""))  # AMD's is a name.
    memory = (device.memory_stats() or {}).get("bytes_limit") or 2 * GPU.resident_bytes
    return _Card(float(capability) if capability[:1].isdigit() else math.inf, memory)


def count_local_devices() -> int:
    start()
    return jax.local_device_count()


def _cache_compiled_programs() -> None:
    """Enables JAX's persistent compilation cache. Failing to write to it is not an error."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # XLA's GPU caches would use the same folder, and a failed write there aborts compilation.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def prefer_precision(precision: str) -> None:
    """Sets what `train.precision=auto` means in this process. "" leaves it to the hardware."""
    global _preferred_precision
    _preferred_precision = precision


def use_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def use_gpus(indices: Iterable[int]) -> None:
    """Restricts JAX to these indices among the visible GPUs. Call it before JAX starts."""
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, indices)))


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins a multi-process run, using the arguments or else the scheduler's environment."""
    global _weakest_card
    hosts.join(coordinator, processes, process_id)
    start()
    hosts.check_equal_device_counts()
    # The first collective waits only 30 s for the others, so run it before the slow decoding.
    hosts.barrier("the start")
    if jax.process_count() > 1:
        _weakest_card = _Card(*hosts.minimum(_card(jax.local_devices()[0])))
