"""Multi-process runs: initialisation, barriers and a coordinated exit."""

from collections.abc import Sequence

import jax
import numpy as np
from jax._src import distributed  # JAX has no public name for its key-value store.
from jax.experimental import multihost_utils

from plantjax.core import launchers, stopping
from plantjax.core.errors import UserError
from plantjax.core.watchdog import Watchdog

_HEARTBEAT_SECONDS = 20  # If a process is silent for this long, JAX ends all the others.
_watchdog: Watchdog | None = None


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Initialises `jax.distributed` from the arguments, Slurm or MPI. Call it before JAX starts."""
    global _watchdog
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    # XLA divides GPU autotuning among the processes. One with a cache hit would skip its part, and
    # the others would hang. Even a shared cache folder can hit for some and miss for others, and
    # autotuning separately can order their collectives differently.
    jax.config.update("jax_enable_compilation_cache", False)
    on_loopback = (coordinator or "").startswith(("127.", "localhost:"))
    try:
        with stopping.immediate():
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                local_device_ids=None if coordinator else launchers.local_gpu_indices(),
                coordinator_bind_address=coordinator if on_loopback else None,
                cluster_detection_method="deactivate" if coordinator else None,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            )
    except ValueError as error:
        raise UserError(
            f"Cannot join the other processes: {error}\nOutside Slurm or MPI, give each process "
            "--coordinator HOST:PORT, --processes N and its own --process-id."
        ) from error
    state = distributed.global_state
    if state.num_processes > 1:
        _watchdog = Watchdog(state.client, state.process_id, state.num_processes)


def check_equal_device_counts() -> None:
    """Requires equal device counts, because each process loads an equal part of every batch."""
    counts = np.bincount([device.process_index for device in jax.devices()]).tolist()
    if len(set(counts)) > 1:
        raise UserError(
            f"Every process needs the same number of devices, but they have {counts}. "
            "Start a process for each GPU."
        )


def barrier(name: str) -> None:
    """Waits for every process, and checks that all have reached the barrier of this `name`."""
    if distributed.global_state.num_processes == 1:
        return
    try:
        with jax.transfer_guard("allow"):
            multihost_utils.sync_global_devices(name)
    except AssertionError as error:
        raise UserError(
            f"The processes are out of step: process {jax.process_index()} is at {name}, and "
            "another is not. Give them all the same command, and a --workdir that they share."
        ) from error


def minimum(values: Sequence[float]) -> list[float]:
    """The least of each value over all processes. Every process must call this."""
    with jax.transfer_guard("allow"):
        return multihost_utils.process_allgather(np.array(values, np.float32)).min(0).tolist()


def any_process(is_true_here: bool) -> bool:
    """Whether the flag is true in any process. Every process must call this."""
    return is_true_here if jax.process_count() == 1 else not minimum([not is_true_here])[0]


def leave() -> None:
    """Waits until the command has succeeded in every process, and then stops the watchdog."""
    if _watchdog:
        barrier("the end of the command")
        _watchdog.stop()


def fail(status: int, message: str) -> None:
    """In a multi-process run, ends every process with this exit status and message."""
    if _watchdog:
        _watchdog.fail(status, message)
