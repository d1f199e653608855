"""Data parallelism: a mesh with one axis, over which batches are split and all else repeated."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from plantjax.core import hosts
from plantjax.core.errors import Diverged, UserError
from plantjax.core.hardware import Platform


class Devices:
    def __init__(self, devices: Sequence[Any]) -> None:
        # By process, so that each host's rows of a batch are one slice.
        ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
        mesh = Mesh(np.array(ordered), ("batch",), axis_types=(AxisType.Auto,))
        self.count = len(ordered)
        self.processes = len({device.process_index for device in ordered})
        self._rank = jax.process_index() if self.processes > 1 else 0
        self.kind: str = ordered[0].device_kind
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.sharded = NamedSharding(mesh, PartitionSpec("batch"))

    def __str__(self) -> str:
        spread = f" in {self.processes} processes" if self.processes > 1 else ""
        return f"{self.count} x {self.kind}{spread}"

    @classmethod
    def first_local(cls) -> "Devices":
        """One device of this process, for work on which processes need not wait for each other."""
        return cls(jax.local_devices()[:1])

    def jit(
        self, function: Callable[..., Any], options: Mapping[str, Any], *, donate: bool = False
    ) -> Any:
        """`function` over the mesh, with replicated results. It may `donate` its first argument."""
        return jax.jit(
            function,
            out_shardings=self.replicated,
            donate_argnums=(0,) if donate else (),
            compiler_options=dict(options),
        )

    def own_rows(self, batch_size: int) -> slice:
        """This process's part of a global batch."""
        share = batch_size // self.processes
        return slice(self._rank * share, (self._rank + 1) * share)

    def shard(self, own_rows: Any) -> Any:
        """A global batch from each process's own rows of it."""
        if self.processes == 1:
            return jax.device_put(own_rows, self.sharded)
        return jax.make_array_from_process_local_data(self.sharded, jax.device_get(own_rows))

    def replicate(self, tree: Any) -> Any:
        """Host arrays that every process has, on every device."""
        return jax.tree.map(
            # device_put would first compare the hosts' copies over the network.
            lambda x: jax.make_array_from_callback(x.shape, self.replicated, lambda _: x),
            jax.tree.map(np.asarray, tree),
        )


def choose(
    requested: int, batch_size: int, is_worthwhile: Callable[[int], bool]
) -> tuple[Devices, str]:
    """The devices for a run, and a sentence on why if there was a choice."""
    available = jax.devices()
    if requested > len(available):
        raise UserError(
            f"train.devices={requested}, but JAX sees {len(available)}. Lower it, or set it to 0."
        )
    if jax.process_count() > 1:
        if requested not in (0, len(available)):
            raise UserError("Several processes use all their devices. Set train.devices=0.")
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

    dividing = [n for n in range(1, len(available) + 1) if batch_size % n == 0]
    count = max(n for n in dividing if n == 1 or is_worthwhile(n))
    if len(available) == 1:
        return Devices(available), ""
    if count == len(available):
        reason = "each has enough work"
    elif count == dividing[-1]:
        reason = f"more do not divide train.batch_size={batch_size}"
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
    return images >= platform.least_images_per_device and compute_seconds >= exchange_seconds


def is_main_process() -> bool:
    """Whether this is the one process that writes the run folder."""
    return jax.process_index() == 0


def any_process(is_true_here: bool) -> bool:
    """Whether it holds in any process. All must ask."""
    if jax.process_count() == 1:
        return is_true_here
    with jax.transfer_guard("allow"):
        return bool(multihost_utils.process_allgather(np.array(is_true_here)).any())


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Every process waits for the others at the end. One that fails ends them through `hosts`."""
    try:
        yield
    except Diverged:  # All see the same loss, and the leader needs time to keep the best epoch.
        hosts.barrier("a diverged loss")
        raise
    hosts.barrier("the end of a phase")
