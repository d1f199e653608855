"""Brings batches to the devices: as row numbers if the data is resident, otherwise as pixels."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from plantjax.data.order import InOrder, Shuffled
from plantjax.data.photos import THREADS
from plantjax.data.prefetch import prefetched
from plantjax.devices import Devices

Batch = dict[str, Any]


class Feed:
    """`arrays` have a row per photo, and `order` counts through those `among` them, or all.

    `on_host(batch, step)` may change a streamed batch.
    """

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray],
        order: Shuffled | InOrder,
        devices: Devices,
        *,
        resident: bool,
        among: np.ndarray | None = None,
        on_host: Callable[[Batch, int], Batch] | None = None,
    ) -> None:
        self.order = order
        # Replicated, so that every device finds any row without asking another.
        self.resident: Batch = devices.replicate(dict(arrays)) if resident else {}
        self._streamed = {} if resident else dict(arrays)
        self._devices, self._among = devices, among
        self._on_host = on_host

    def rows(self, step: int) -> Batch:
        """This process's part of the order at `step`, with `rows` as those of the arrays."""
        own = self._devices.own_rows(self.order.batch_size)
        batch = {name: rows[own] for name, rows in self.order(step).items()}
        return batch if self._among is None else batch | {"rows": self._among[batch["rows"]]}

    def load(self, step: int) -> Batch:
        batch = gather(self._streamed, self.rows(step))
        if self._on_host:
            batch = self._on_host(batch, step)
        return self._devices.shard(batch)

    def batches(self, steps: range) -> AbstractContextManager[Iterator[Batch]]:
        # XLA spreads one batch's augmentation over the cores; copying pixels takes threads.
        threads = min(THREADS, 4) if self._streamed and not self._on_host else 1
        return prefetched(self.load, steps, threads)


def gather(arrays: Batch, batch: Batch) -> Batch:
    """Adds the batch's rows of `arrays`, on the host or within a step."""
    # By row, never by flat position: PlantVillage has more elements than an int32 can index.
    return batch | jax.tree.map(lambda array: array[batch["rows"]], arrays)
