"""The grey thumbnails that a run stores, to recognise copies of its training photos later."""

import numpy as np

from plantjax.data.splits import near_duplicates, similarity
from plantjax.data.splits.connected_components import components


def from_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """uint8 [N, 32, 32, 3] -> uint8 [N, 32, 32], in grey. Runs store these: keep the format."""
    return similarity.grey(thumbnails)


def copies(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """bool [M]: which of `new` [M, 32, 32] are near-duplicates of any of `known` [N, 32, 32]."""
    if not len(known) or not len(new):
        return np.zeros(len(new), bool)
    both = np.concatenate([known, new])
    clusters = components(near_duplicates.copies_among(both), len(both))
    return np.isin(clusters[len(known) :], clusters[: len(known)])
