"""Detects fixed-camera series (time-lapses), orders their frames and cuts them into blocks."""

import collections
import math
import re
from collections.abc import Sequence

import numpy as np
import scipy

from plantjax.core.naming import natural_key
from plantjax.data.splits.similarity import Similarity

MIN_FRAMES = 6
MIN_FRAME_CORRELATION = 0.5  # Between consecutive frames of one scene.
_BLOCKS_PER_CLASS = 40  # So that a tenth of the data is still several blocks.
_SAMPLED_PAIRS = 200
# Consecutive frames may differ by at most this fraction of what distant frames do. An order that
# was itself derived from similarity is biased towards passing, so its limit is stricter.
_MAX_RATIO_BY_NAME, _MAX_RATIO_BY_SIMILARITY = 0.7, 0.4
_SAMPLING_MARGIN = 0.45  # Divided by sqrt(pairs), it lowers those limits for a short series.


def is_block(name: str) -> bool:
    return bool(re.fullmatch(r"block [0-9a-f]{16}", name))


def block_name(first_sha256: str) -> str:
    return f"block {first_sha256[:16]}"


def name_ranks(files: Sequence[str]) -> list[np.ndarray]:
    """Each file's rank [N] in three orders: by path, by file name, and by the path's last word."""
    words = [re.findall(r"[^\W_]+", file.rpartition(".")[0]) for file in files]
    texts = (
        files,
        [file.rpartition("/")[2] for file in files],  # Frames that were sorted into classes.
        [" ".join(parts[-1:] + parts[:-1]) for parts in words],  # As in day03/pot1.jpg.
    )
    sort_keys = (list(map(natural_key, names)) for names in texts)
    return [np.argsort(sorted(range(len(files)), key=keys.__getitem__)) for keys in sort_keys]


def consecutive_pairs(similarity: Similarity, ranks: Sequence[np.ndarray]) -> np.ndarray:
    """int [P, 2]: photos that follow one another by name and show the same scene."""
    orders = [np.argsort(rank) for rank in ranks]
    # A lag of 2 bridges a single dark or blurred frame.
    pairs = np.vstack([lagged(order, lag) for order in orders for lag in (1, 2)])
    return pairs[similarity.correlation(pairs) > MIN_FRAME_CORRELATION]


def order_by_name(
    similarity: Similarity,
    scene: np.ndarray,
    ranks: Sequence[np.ndarray],
    copy_ids: np.ndarray,
    classes: np.ndarray,
) -> np.ndarray | None:
    """Orders the photos of a `scene` [F] by name. Returns None if they form no series that way.

    Copies of one photo have the same id in `copy_ids` [N].
    """
    orders = [scene[np.argsort(rank[scene])] for rank in ranks]
    order = min(orders, key=lambda order: _mean_distance(similarity, lagged(order, 1)))
    return order if _is_gradual(similarity, order, copy_ids, classes, _MAX_RATIO_BY_NAME) else None


def order_by_similarity(
    similarity: Similarity, links: np.ndarray, copy_ids: np.ndarray, classes: np.ndarray
) -> np.ndarray | None:
    """For names that do not encode time: an order that keeps the ends of `links` [P, 2] close."""
    scene = np.unique(links)
    ends = np.searchsorted(scene, links).T
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(ends)), shape=(len(scene),) * 2)
    order = scene[scipy.sparse.csgraph.reverse_cuthill_mckee(graph.tocsr())]
    is_series = _is_gradual(similarity, order, copy_ids, classes, _MAX_RATIO_BY_SIMILARITY)
    return order if is_series else None


def block_length(class_size: int) -> int:
    """The number of frames per block, for a class with that many photos."""
    return max(class_size // _BLOCKS_PER_CLASS, min(class_size // 5, 8), 3)


def gap_length(block: int) -> int:
    """A quarter of a block, but short enough that a block between two gaps keeps a frame."""
    return min((block + 3) // 4, (block - 1) // 2)


def blocks(frames: np.ndarray, given_splits: Sequence[str], length: int) -> list[np.ndarray]:
    """Cuts `frames` [F] into blocks of `length` or more, each within one of the user's splits."""
    by_split = collections.defaultdict(list)
    for frame, split in zip(frames, given_splits, strict=True):
        by_split[split].append(frame)
    runs = by_split.values()
    return [block for run in runs for block in np.array_split(run, max(len(run) // length, 1))]


def neighbours(similarity: Similarity, frames: np.ndarray, gap: int) -> np.ndarray:
    """int [P, 2]: frames within a gap of one another that still show the same scene."""
    lags = {lag for lag in (1, 2, 3, *(gap >> n for n in range(gap.bit_length()))) if lag <= gap}
    pairs = np.vstack([lagged(frames, lag) for lag in sorted(lags)])
    return pairs[similarity.correlation(pairs) > MIN_FRAME_CORRELATION]


def lagged(order: np.ndarray, lag: int) -> np.ndarray:
    """Pairs each element of `order` [N] with the one `lag` places later: [N - lag, 2]."""
    return np.column_stack([order[: max(len(order) - lag, 0)], order[lag:]])


def sampled(pairs: np.ndarray) -> np.ndarray:
    """A reproducible random subset of `pairs` [P, 2], large enough to estimate an average."""
    return np.random.default_rng(0).permutation(pairs)[:_SAMPLED_PAIRS]


def _mean_distance(similarity: Similarity, pairs: np.ndarray) -> float:
    if not len(pairs):
        return 0
    # Not the median: in an order that interleaves two series, half of the pairs may still match.
    return float(np.mean(1 - similarity.match(sampled(pairs)).correlation))


def _is_gradual(
    similarity: Similarity,
    order: np.ndarray,
    copy_ids: np.ndarray,
    classes: np.ndarray,
    max_ratio: float,
) -> bool:
    """Whether consecutive photos differ much less than distant ones, as in a time-lapse.

    Light that drifts over a rig would pass that test too, so each pixel is weighted by how much it
    changes in one step. Where objects are swapped, it changes as much in one step as in many.
    """
    distinct = order[np.sort(np.unique(copy_ids[order], return_index=True)[1])]
    if len(distinct) < MIN_FRAMES:
        return False

    def changes(lag: int) -> np.ndarray:
        pairs = lagged(distinct, lag)
        # Across classes, photos that are merely sorted by class would look like a series.
        same_class = classes[pairs[:, 0]] == classes[pairs[:, 1]]
        return similarity.squared_differences(sampled(pairs[same_class]))

    steps = changes(1)
    long_lags = 3, 8, *(len(distinct) // n for n in (2, 8, 32))
    jumps = [change for change in map(changes, long_lags) if len(change)]
    if not len(steps) or not jumps:
        return False
    weights = steps.mean(axis=0)
    near, *far = (float(np.vdot(change.mean(axis=0), weights)) for change in (steps, *jumps))
    return 0 < near < (max_ratio - _SAMPLING_MARGIN / math.sqrt(len(steps))) * max(far)
