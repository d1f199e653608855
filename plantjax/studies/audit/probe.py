"""Measures background bias: how well the background alone predicts the class (Noyan, 2022)."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from plantjax.core import intervals
from plantjax.core.parallel import THREADS
from plantjax.data.index import Sample
from plantjax.data.splits import connected_components

_MAX_PHOTOS_PER_TREE = 10_000  # Bounds the forest's training time.
_MAX_LEAVES_TIMES_CLASSES = 150_000  # Bounds its memory: each leaf node stores a value per class.


def background(samples: Sequence[Sample], thumbnails: np.ndarray) -> dict[str, Any] | None:
    """Fits a random forest on eight border pixels, and scores it on the held-out photos.

    `thumbnails` are uint8 [N, S, S, 3]. Returns None if there are too few photos or classes.
    """
    from sklearn.ensemble import RandomForestClassifier  # Slow to import.

    train = [i for i, sample in enumerate(samples) if sample.split == "train"]
    # Leaked photos are left out: they would raise the score even without background bias.
    held_out = [i for i, s in enumerate(samples) if s.split in ("val", "test") and not s.leak]
    classes, targets = np.unique([sample.target for sample in samples], return_inverse=True)
    if not held_out or not 2 <= len(set(targets[train])) <= len(train) / 2:
        return None
    pixels = _border_pixels(thumbnails)
    forest = RandomForestClassifier(
        max_samples=min(len(train), _MAX_PHOTOS_PER_TREE),
        max_leaf_nodes=max(_MAX_LEAVES_TIMES_CLASSES // len(classes), 64),
        n_jobs=THREADS,
        random_state=0,
    ).fit(pixels[train], targets[train])
    truth = targets[held_out]
    ((commonest, _),) = collections.Counter(truth.tolist()).most_common(1)
    per_photo = {
        "probe": 1.0 * (forest.predict(pixels[held_out]) == truth),
        "chance": 1.0 * (truth == commonest),
        "images": np.ones(len(truth)),
    }
    scores = intervals.scores(
        per_photo,
        connected_components.linked_ids([samples[i].links for i in held_out]),
        lambda sums: {name: sums[name] / sums["images"].clip(1) for name in ("probe", "chance")},
    )
    accuracy = intervals.mean([scores["probe"]], intervals.RATE)
    margin = intervals.difference([scores["probe"]], [scores["chance"]], intervals.RATE)
    return {
        "accuracy": accuracy.value,
        "interval": accuracy.interval,
        "chance": scores["chance"].value,  # Always guessing the commonest class.
        "uniform_chance": 1 / len(classes),
        "above_chance": bool(margin.interval and margin.interval[0] > 0),
        "images": len(held_out),
    }


def _border_pixels(thumbnails: np.ndarray) -> np.ndarray:
    """Takes the four corners and the middle of each side: uint8 [N, S, S, 3] -> [N, 24]."""
    positions = (0, thumbnails.shape[1] // 2, -1)
    grid = thumbnails[:, positions][:, :, positions].reshape(len(thumbnails), 9, -1)
    return np.delete(grid, 4, axis=1).reshape(len(thumbnails), -1)  # 4 is the centre.
