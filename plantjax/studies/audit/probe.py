"""How well the background alone gives the class away, after Noyan (2022)."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from plantjax.core import intervals
from plantjax.core.parallel import THREADS
from plantjax.data.index import Sample
from plantjax.data.splits import connected_components

_MOST_PHOTOS_PER_TREE = 10_000  # These two bound the forest's time
_MOST_LEAVES_BY_CLASSES = 150_000  # and its memory.


def background(samples: Sequence[Sample], thumbnails: np.ndarray) -> dict[str, Any] | None:
    """A random forest on eight border pixels, fitted on training photos and scored on the rest.

    None if there are too few photos or classes to tell.
    """
    from sklearn.ensemble import RandomForestClassifier  # Slow to import.

    fitted = [i for i, sample in enumerate(samples) if sample.split == "train"]
    # A leaked photo would show the leak once more, and not the background.
    scored = [i for i, s in enumerate(samples) if s.split in ("val", "test") and not s.leak]
    names, targets = np.unique([sample.target for sample in samples], return_inverse=True)
    if not scored or not 2 <= len(set(targets[fitted])) <= len(fitted) / 2:
        return None
    pixels = _border(thumbnails)
    forest = RandomForestClassifier(
        max_samples=min(len(fitted), _MOST_PHOTOS_PER_TREE),
        max_leaf_nodes=max(_MOST_LEAVES_BY_CLASSES // len(names), 64),
        n_jobs=THREADS,
        random_state=0,
    ).fit(pixels[fitted], targets[fitted])
    truth = targets[scored]
    ((commonest, _),) = collections.Counter(truth.tolist()).most_common(1)
    shares = {
        "probe": 1.0 * (forest.predict(pixels[scored]) == truth),
        "chance": 1.0 * (truth == commonest),
        "images": np.ones(len(truth)),
    }
    found = intervals.scores(
        shares,
        connected_components.numbered([samples[i].links for i in scored]),
        lambda sums: {name: sums[name] / sums["images"].clip(1) for name in ("probe", "chance")},
    )
    accuracy = intervals.mean([found["probe"]], intervals.RATE)
    lead = intervals.difference([found["probe"]], [found["chance"]], intervals.RATE)
    return {
        "accuracy": accuracy.value,
        "interval": accuracy.interval,
        "chance": found["chance"].value,  # Always guessing the commonest class.
        "uniform_chance": 1 / len(names),
        "above_chance": bool(lead.interval and lead.interval[0] > 0),
        "images": len(scored),
    }


def _border(thumbnails: np.ndarray) -> np.ndarray:
    """The corners and the middle of each side: uint8 [N, S, S, 3] -> [N, 24]."""
    places = (0, thumbnails.shape[1] // 2, -1)
    rows, columns = zip(
        *((y, x) for y in places for x in places if {y, x} != {places[1]}), strict=True
    )
    return thumbnails[:, rows, columns].reshape(len(thumbnails), -1)
