"""Brings batches to the devices: as row numbers if the data is resident, otherwise as pixels."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import grain
import jax
import numpy as np

from plantjax.core.devices import Devices
from plantjax.core.parallel import THREADS, prefetched
from plantjax.data.images import cache
from plantjax.training.batch_order import InOrder, Shuffled

Batch = dict[str, Any]
_MAX_STEPS = 2**31 - 1  # The step is an int32.


class Feed:
    """`arrays` have a row per photo. `order` samples the rows in `subset`, or all of them.

    `on_host(step, batch)` augments a streamed batch.
    """

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray],
        order: Shuffled | InOrder,
        devices: Devices,
        *,
        resident: bool,
        subset: np.ndarray | None = None,
        on_host: Callable[[int, Batch], Batch] | None = None,
    ) -> None:
        self.order = order
        # Replicated, so that every device finds any row without asking another.
        self.resident: Batch = devices.replicate(dict(arrays)) if resident else {}
        self._streamed = {} if resident else dict(arrays)
        self._devices, self._subset = devices, subset
        self._on_host = on_host

    def pipeline(self) -> grain.MapDataset:
        """A batch for every step, on the devices. A resumed run skips to its step by index."""
        batches = grain.MapDataset.range(_MAX_STEPS).map(self.rows)
        batches = batches.map(functools.partial(gather, self._streamed))
        if self._on_host:
            batches = batches.map(self._released).map_with_index(self._on_host)
        return batches.map(self._devices.shard)

    def rows(self, step: int) -> Batch:
        """This process's part of the order at `step`, with `rows` as those of the arrays."""
        own = self._devices.local_rows(self.order.batch_size)
        batch = {name: rows[own] for name, rows in self.order(step).items()}
        return batch if self._subset is None else batch | {"rows": self._subset[batch["rows"]]}

    def _released(self, batch: Batch) -> Batch:
        """Mapping the pages again in the next epoch costs little beside augmenting them."""
        cache.release_pages(self._streamed["images"])
        return batch

    def load(self, step: int) -> Batch:
        return self.pipeline()[step]

    def batches(self, steps: range) -> AbstractContextManager[Iterator[Batch]]:
        # XLA spreads one batch's augmentation over the cores; copying pixels takes threads.
        threads = min(THREADS, 4) if self._streamed and not self._on_host else 1
        return prefetched(self.pipeline()[steps.start : steps.stop], threads)


def gather(arrays: Batch, batch: Batch) -> Batch:
    """Adds the batch's rows of `arrays`, on the host or within a step."""
    # By row, never by flat position: PlantVillage has more elements than an int32 can index.
    return batch | jax.tree.map(lambda array: array[batch["rows"]], arrays)
