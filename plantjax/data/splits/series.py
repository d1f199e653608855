"""Fixed-camera series: which photos are frames of one, in what order, and in which blocks."""

import collections
import math
import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from plantjax.core.naming import natural_key
from plantjax.data.splits.similarity import Similarity

LEAST_FRAMES = 6
NEXT_FRAME = 0.5  # The correlation that a frame has with the next, at the least.
_BLOCKS_PER_CLASS = 40  # So that a tenth of the data is still several blocks.
_SAMPLED_PAIRS = 200
# Frames in a row differ by at most this share of what distant ones do. An order that was itself
# made from similarity has to show more.
_BY_NAME, _BY_LIKENESS = 0.7, 0.4
_CHANCE = 0.45  # Over the root of the number of steps, what luck can take off that share.


def is_block(name: str) -> bool:
    return bool(re.fullmatch(r"block [0-9a-f]{16}", name))


def block_name(first_sha256: str) -> str:
    return f"block {first_sha256[:16]}"


def name_ranks(files: Sequence[str]) -> list[np.ndarray]:
    """Each file's place [N] in the orders that names can give: by path, by name, by last word."""
    words = [re.findall(r"[^\W_]+", file.rpartition(".")[0]) for file in files]
    texts = (
        files,
        [file.rpartition("/")[2] for file in files],  # Frames that were sorted into classes.
        [" ".join(own[-1:] + own[:-1]) for own in words],  # As in day03/pot1.jpg.
    )
    keys = (list(map(natural_key, own)) for own in texts)
    return [np.argsort(sorted(range(len(files)), key=own.__getitem__)) for own in keys]


def successions(similarity: Similarity, ranks: Sequence[np.ndarray]) -> np.ndarray:
    """int [P, 2]: photos that follow one another by name and show the same scene."""
    orders = [np.argsort(own) for own in ranks]
    # Two apart as well, past a frame that is dark or blurred.
    pairs = np.vstack([lagged(order, lag) for order in orders for lag in (1, 2)])
    return pairs[similarity.as_they_lie(pairs) > NEXT_FRAME]


def by_name(
    similarity: Similarity,
    scene: np.ndarray,
    ranks: Sequence[np.ndarray],
    originals: np.ndarray,
    classes: np.ndarray,
) -> np.ndarray | None:
    """The photos of a `scene` [F] in the order of their names, if they change by degrees in it.

    Copies share their number in `originals` [N].
    """
    orders = [scene[np.argsort(own[scene])] for own in ranks]
    order = min(orders, key=lambda order: _difference(similarity, lagged(order, 1)))
    return order if _is_gradual(similarity, order, originals, classes, _BY_NAME) else None


def by_similarity(
    similarity: Similarity, links: np.ndarray, originals: np.ndarray, classes: np.ndarray
) -> np.ndarray | None:
    """For names that say nothing of time: in the order that keeps `links` [P, 2] shortest."""
    scene = np.unique(links)
    ends = np.searchsorted(scene, links).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(scene),) * 2)
    order = scene[csgraph.reverse_cuthill_mckee(graph.tocsr())]
    return order if _is_gradual(similarity, order, originals, classes, _BY_LIKENESS) else None


def block_length(photos: int) -> int:
    """Frames to a block, for a class of that many photos."""
    return max(photos // _BLOCKS_PER_CLASS, min(photos // 5, 8), 3)


def gap_length(block: int) -> int:
    """A block between two gaps keeps a frame."""
    return min((block + 3) // 4, (block - 1) // 2)


def blocks(frames: np.ndarray, sides: Sequence[str], length: int) -> list[np.ndarray]:
    """Runs of `length` frames or more. None joins two `sides` of a split that the data gives."""
    by_side = collections.defaultdict(list)
    for frame, side in zip(frames, sides, strict=True):
        by_side[side].append(frame)
    return [b for own in by_side.values() for b in np.array_split(own, max(len(own) // length, 1))]


def neighbours(similarity: Similarity, frames: np.ndarray, gap: int) -> np.ndarray:
    """int [P, 2]: frames within a gap of one another that still show the same scene."""
    lags = {lag for lag in (1, 2, 3, *(gap >> n for n in range(gap.bit_length()))) if lag <= gap}
    pairs = np.vstack([lagged(frames, lag) for lag in sorted(lags)])
    return pairs[similarity.as_they_lie(pairs) > NEXT_FRAME]


def lagged(order: np.ndarray, lag: int) -> np.ndarray:
    """Each of `order` [N] with the one `lag` after it: [N - lag, 2]."""
    return np.column_stack([order[: max(len(order) - lag, 0)], order[lag:]])


def sampled(pairs: np.ndarray) -> np.ndarray:
    """Enough of `pairs` [P, 2] for a median."""
    return np.random.default_rng(0).permutation(pairs)[:_SAMPLED_PAIRS]


def _difference(similarity: Similarity, pairs: np.ndarray) -> float:
    # The mean, for in an order that mixes two series every other pair may still match.
    return float(np.mean(1 - similarity.match(sampled(pairs)).correlation)) if len(pairs) else 0


def _is_gradual(
    similarity: Similarity,
    order: np.ndarray,
    originals: np.ndarray,
    classes: np.ndarray,
    limit: float,
) -> bool:
    """Whether the subject stays from one photo to the next, and changes only over many.

    Light that drifts over a rig also makes photos in a row more alike than distant ones. So each
    place is weighted by how much it changes in one step: where objects are swapped, it changes as
    much in one step as in many.
    """
    distinct = order[np.sort(np.unique(originals[order], return_index=True)[1])]
    if len(distinct) < LEAST_FRAMES:
        return False

    def changes(lag: int) -> np.ndarray:
        pairs = lagged(distinct, lag)
        # Or classes in a row, each of photos that are alike, would pass for a series.
        return similarity.changes(sampled(pairs[classes[pairs[:, 0]] == classes[pairs[:, 1]]]))

    steps = changes(1)
    far = [c for c in map(changes, (3, 8, *(len(distinct) // n for n in (2, 8, 32)))) if len(c)]
    if not len(steps) or not far:
        return False
    weights = steps.mean(axis=0)
    near, *distant = (float(np.vdot(own.mean(axis=0), weights)) for own in (steps, *far))
    return 0 < near < (limit - _CHANCE / math.sqrt(len(steps))) * max(distant)
