"""Which rows make up each batch: a function of seed and step, so that a resume needs no state."""

import dataclasses
import functools
import math

import numpy as np


@dataclasses.dataclass(frozen=True)
class Shuffled:
    """Every row in each epoch. The last batch is filled up from the epoch's first rows."""

    rows: int
    batch_size: int
    seed: int

    @property
    def steps(self) -> int:
        """Per epoch."""
        return math.ceil(self.rows / self.batch_size)

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        """`rows` and their `positions` in the batch, each int32 [B]."""
        epoch, batch = divmod(step, self.steps)
        positions = np.arange(self.batch_size, dtype=np.int32)
        order = _permutation(self.rows, self.seed, epoch)
        return {
            "rows": order[(batch * self.batch_size + positions) % self.rows],
            "positions": positions,
        }


@dataclasses.dataclass(frozen=True)
class InOrder:
    """Every row once. The last batch is padded with rows of weight 0."""

    rows: int
    batch_size: int

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        """`rows` int32 [B] and their `weight` float32 [B]."""
        rows = step * self.batch_size + np.arange(self.batch_size, dtype=np.int32)
        return {"rows": rows % self.rows, "weight": (rows < self.rows).astype(np.float32)}


@functools.lru_cache(maxsize=4)
def _permutation(rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows).astype(np.int32)
