"""Data parallelism: a one-axis mesh over which batches are sharded and all else is replicated."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from plantjax.core import hosts
from plantjax.core.errors import Diverged, UserError
from plantjax.core.hardware import Platform


class Devices:
    def __init__(self, devices: Sequence[Any]) -> None:
        # Sorted by process, so that each host's rows of a batch are contiguous.
        ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
        mesh = Mesh(np.array(ordered), ("batch",), axis_types=(AxisType.Auto,))
        self.count = len(ordered)
        self.processes = len({device.process_index for device in ordered})
        self._rank = jax.process_index() if self.processes > 1 else 0
        self.kind: str = ordered[0].device_kind
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.sharded = NamedSharding(mesh, PartitionSpec("batch"))

    def __str__(self) -> str:
        suffix = f" in {self.processes} processes" if self.processes > 1 else ""
        return f"{self.count} x {self.kind}{suffix}"

    @classmethod
    def first_local(cls) -> "Devices":
        """Returns one device of this process, for work that needs no other process."""
        return cls(jax.local_devices()[:1])

    def jit(
        self, function: Callable[..., Any], options: Mapping[str, Any], *, donate: bool = False
    ) -> Any:
        """Compiles `function` with replicated outputs. `donate` donates its first argument."""
        return jax.jit(
            function,
            out_shardings=self.replicated,
            donate_argnums=(0,) if donate else (),
            compiler_options=dict(options),
        )

    def local_rows(self, batch_size: int) -> slice:
        """Returns this process's slice of a global batch."""
        local_size = batch_size // self.processes
        return slice(self._rank * local_size, (self._rank + 1) * local_size)

    def shard(self, local_batch: Any) -> Any:
        """Builds a sharded global batch from each process's local rows."""
        if self.processes == 1:
            return jax.device_put(local_batch, self.sharded)
        return jax.make_array_from_process_local_data(self.sharded, jax.device_get(local_batch))

    def replicate(self, tree: Any) -> Any:
        """Copies host arrays to every device. All processes must pass the same values."""
        return jax.tree.map(
            # device_put would first compare the hosts' copies over the network.
            lambda x: jax.make_array_from_callback(x.shape, self.replicated, lambda _: x),
            jax.tree.map(np.asarray, tree),
        )


@jax.jit
def copied(tree: Any) -> Any:
    """Copies arrays into new buffers on their devices, so that either set can be donated."""
    return jax.tree.map(jnp.copy, tree)


def choose(
    requested: int, batch_size: int, is_worthwhile: Callable[[int], bool]
) -> tuple[Devices, str]:
    """Returns the devices for a run and, if there was a choice, a sentence that explains it."""
    available = jax.devices()
    if requested > len(available):
        raise UserError(
            f"train.devices={requested}, but JAX sees {len(available)}. Lower it, or set it to 0."
        )
    if jax.process_count() > 1:
        if requested not in (0, len(available)):
            raise UserError("A multi-process run uses all its devices. Set train.devices=0.")
        requested = len(available)
    if requested:
        if batch_size % requested:
            lower = batch_size - batch_size % requested
            nearest = " or ".join(str(size) for size in (lower, lower + requested) if size)
            raise UserError(
                f"train.batch_size={batch_size} does not divide over {requested} devices; "
                f"use {nearest}."
            )
        return Devices(available[:requested]), ""

    if len(available) == 1:
        return Devices(available), ""
    divisors = [n for n in range(1, len(available) + 1) if batch_size % n == 0]
    count = max(n for n in divisors if n == 1 or is_worthwhile(n))
    if count == len(available):
        reason = "each has enough work"
    elif count == divisors[-1]:
        reason = f"more devices do not divide train.batch_size={batch_size}"
    else:
        reason = f"at train.batch_size={batch_size}, more are not worth their communication"
    return Devices(available[:count]), (
        f"Using {count} of {len(available)} devices: {reason}. "
        "Override with --config.train.devices=N."
    )


def is_worthwhile(
    count: int, platform: Platform, batch_size: int, flops_per_image: int, parameters: int
) -> bool:
    """Whether each of `count` devices would compute for longer than it exchanges gradients."""
    images = batch_size // count
    compute_seconds = images * flops_per_image / platform.flops_per_second
    all_reduce_bytes = 2 * (count - 1) / count * 4 * parameters
    exchange_seconds = all_reduce_bytes / platform.link_bytes_per_second
    return images >= platform.min_images_per_device and compute_seconds >= exchange_seconds


def is_main_process() -> bool:
    """Whether this is the one process that writes the run folder."""
    return jax.process_index() == 0


@contextlib.contextmanager
def synchronised() -> Iterator[None]:
    """Ends in a barrier over all processes. If one fails, `hosts.fail` ends the others."""
    try:
        yield
    except Diverged:  # Every process raises this, and process 0 needs time to save the best epoch.
        hosts.barrier("a diverged loss")
        raise
    hosts.barrier("the end of a phase")
