"""Finds the near-duplicates and the fixed-camera series among a data set's photos."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plantjax.data.images import cache
from plantjax.data.images.photos import Photo
from plantjax.data.index import Index, Sample
from plantjax.data.splits import series
from plantjax.data.splits.connected_components import clusters, components, equal_pairs, members
from plantjax.data.splits.similarity import NUM_NEIGHBOURS, Similarity, grey

_MIN_CORRELATION = 0.88  # Between a copy and its original.
_MAX_COPIES = 64  # More unflipped matches than this are taken to share only their background.
_MAX_TYPICAL_DIFFERENCE = 0.8  # The median `max_difference` among copies of one photo is lower.
_NOISE_DIFFERENCE = 0.5  # Up to this `max_difference`, two photos differ only by noise.
_MAX_PEAK_RATIO = 7  # Re-encoding noise is spread out. A higher peak is a small object.
_LOWE_RATIO = 0.18  # A copy's distance, at most, as a fraction of the next nearest photo's.

Pair = tuple[str, str]


class Series(NamedTuple):
    files: tuple[str, ...]  # In time order.
    gap: int  # Frames to leave out between two splits.


@dataclasses.dataclass(frozen=True)
class NearDuplicates:
    copies: Sequence[Pair] = ()
    series: Sequence[Series] = ()
    neighbours: Sequence[Pair] = ()  # Nearby frames of a series.


class _Comparisons(NamedTuple):
    """Every pair that the search has compared, with the fields of its `Match`."""

    pairs: np.ndarray  # [P, 2]
    correlation: np.ndarray  # [P]
    max_difference: np.ndarray  # [P]
    peak_ratio: np.ndarray  # [P]
    is_similar: np.ndarray  # [P]: whether the photos are identical, or correlate as copies do.


def find(index: Index, photos: Sequence[Photo]) -> tuple[list[Sample], NearDuplicates]:
    """Returns the samples, with `alike` naming each one's set of copies or block, and the pairs."""
    samples = index.samples
    similarity = Similarity(grey(cache.thumbnails(photos)))
    labels = list(map(index.class_of, samples))
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    compared = _compare(similarity, [s.sha256 for s in samples], [s.group for s in samples])
    similar = compared.pairs[compared.is_similar]
    limits = _copy_limits(similarity, similar, np.minimum(class_sizes[classes] / 2, _MAX_COPIES))
    copies = _copies(compared, limits)
    # Photos that share a background are not merged, or a slow series would collapse into one.
    has_own_background = np.isinf(limits)[copies[:, 0]]
    copy_ids = components(copies[has_own_background], len(samples))

    names, all_series, neighbours = [""] * len(samples), [], [similar[:0]]
    for frames in _find_series(similarity, samples, similar, copy_ids, classes):
        limits[frames] = limits[frames].clip(max=_NOISE_DIFFERENCE)
        if _is_grouped(samples[frames[0]]):
            continue
        length = series.block_length(int(class_sizes[classes[frames]].min()))
        gap = series.gap_length(length)
        all_series.append(Series(tuple(samples[i].file for i in frames), gap))
        neighbours.append(series.neighbours(similarity, frames, gap))
        for block in series.blocks(frames, [samples[i].given_split for i in frames], length):
            for i in block:
                names[i] = series.block_name(samples[block[0]].sha256)
    copies = _copies(compared, limits)  # The frames of a series now have stricter limits.
    # Frames are clustered only by block, since copies would chain a static series into one cluster.
    has_no_block = np.array([not name for name in names])
    for cluster in clusters(copies[has_no_block[copies].all(1)], len(samples)):
        if len(cluster) > 1:
            for i in cluster:
                names[i] = f"copies {samples[cluster[0]].sha256[:16]}"

    def file_pairs(pairs: np.ndarray) -> list[Pair]:
        return [(samples[i].file, samples[j].file) for i, j in pairs.tolist()]

    marked = [
        dataclasses.replace(s, alike=n) if n else s for s, n in zip(samples, names, strict=True)
    ]
    return marked, NearDuplicates(file_pairs(copies), all_series, file_pairs(np.vstack(neighbours)))


def copies_among(thumbnails: np.ndarray) -> np.ndarray:
    """int [P, 2]: the near-duplicates among grey thumbnails [N, S, S] with no names or labels."""
    similarity, count = Similarity(thumbnails), len(thumbnails)
    compared = _compare(similarity, [row.tobytes() for row in thumbnails], [""] * count)
    limits = _copy_limits(similarity, compared.pairs[compared.is_similar], np.full(count, np.inf))
    return _copies(compared, limits)


def _compare(
    similarity: Similarity, contents: Sequence[Hashable], groups: Sequence[str]
) -> _Comparisons:
    """Compares each photo with its nearest neighbours. Equal `contents` mean identical photos."""
    identical, rows = equal_pairs(contents), np.arange(len(contents))
    ones, zeros = np.ones(len(identical)), np.zeros(len(identical))
    rounds = [_Comparisons(identical, ones, zeros, zeros, ones > 0)]
    # Consecutive photos are compared too, which reveals a folder that shares one background.
    consecutive = series.lagged(rows, 1)
    extra = consecutive[similarity.correlation(consecutive) > series.MIN_FRAME_CORRELATION]
    while True:
        pairs = np.unique(np.vstack([similarity.candidates(rows), extra]), axis=0)
        correlation, max_difference, peak_ratio = similarity.match(pairs)
        # Different seedlings can look alike, so photos in different groups must match more closely.
        num_groups = np.array([len({groups[i], groups[j]} - {""}) for i, j in pairs.tolist()])
        is_vetoed = (num_groups > 1) & (max_difference > _NOISE_DIFFERENCE)
        is_similar = (correlation >= _MIN_CORRELATION) & ~is_vetoed
        rounds.append(_Comparisons(pairs, correlation, max_difference, peak_ratio, is_similar))
        compared = _Comparisons(*map(np.concatenate, zip(*rounds, strict=True)))
        if np.bincount(pairs[is_similar].ravel()).max(initial=0) < NUM_NEIGHBOURS:
            return compared
        # Close copies can fill a neighbour list and hide others, so repeat with one per cluster.
        ids = components(compared.pairs[compared.is_similar], len(contents))
        rows, extra = np.sort(np.unique(ids, return_index=True)[1]), extra[:0]


def _copies(compared: _Comparisons, limits: np.ndarray) -> np.ndarray:
    """int [P, 2]: the similar pairs whose similarity is due neither to chance nor to background.

    Among many similar objects on one rig, some two correlate as copies do, but then others come
    nearly as close. So a pair that differs visibly must pass Lowe's ratio test. Photos that share a
    background have finite `limits` [N], and may differ only by a little noise.
    """
    pairs, correlation, max_difference, peak_ratio, is_similar = compared
    ids = components(pairs[is_similar], len(limits))[pairs]
    crosses, runner_up = ids[:, 0] != ids[:, 1], np.zeros(len(limits))
    for ends in ids[crosses].T:
        np.maximum.at(runner_up, ends, correlation[crosses])
    passes_ratio_test = 1 - correlation < _LOWE_RATIO * (1 - runner_up[ids[:, 0]])
    limit = limits[pairs[:, 0]]
    is_copy = np.where(
        np.isinf(limit),
        passes_ratio_test | (max_difference <= _NOISE_DIFFERENCE),
        (max_difference <= limit) & (peak_ratio <= _MAX_PEAK_RATIO),
    )
    return np.unique(pairs[is_similar & is_copy], axis=0)


def _copy_limits(similarity: Similarity, pairs: np.ndarray, max_copies: np.ndarray) -> np.ndarray:
    """The largest `max_difference` [N] that a copy of each photo may have. Usually it is infinite.

    Photos that share a large background correlate as copies do. Such a cluster is recognised by
    its variety, or by having more than `max_copies` [N] photos. Within it, a copy must be far
    closer than a typical pair is.
    """
    limits = np.full(len(max_copies), np.inf)
    for cluster in clusters(pairs, len(limits)):
        if len(cluster) >= series.MIN_FRAMES:
            shuffled = np.random.default_rng(0).permutation(cluster)
            random_pairs = series.sampled(np.column_stack([shuffled, np.roll(shuffled, 1)]))
            _, difference, peak_ratio = map(np.median, similarity.match(random_pairs))
            # A large cluster of flipped photos is augmented copies: a camera does not flip frames.
            is_too_large = (
                len(cluster) > max_copies[cluster].max()
                and np.median(similarity.correlation(random_pairs)) >= _MIN_CORRELATION
            )
            if difference > _MAX_TYPICAL_DIFFERENCE or peak_ratio > _MAX_PEAK_RATIO or is_too_large:
                limits[cluster] = min(_NOISE_DIFFERENCE, difference / 4)
    return limits


def _is_grouped(sample: Sample) -> bool:
    """Groups override blocks. An audit's blocks do not count: they are found anew, with gaps."""
    return bool(sample.group) and not series.is_block(sample.group)


def _find_series(
    similarity: Similarity,
    samples: Sequence[Sample],
    similar: np.ndarray,
    copy_ids: np.ndarray,
    classes: np.ndarray,
) -> Iterator[np.ndarray]:
    """Yields each series' frames [F] in order. Either all of them have a group, or none has."""
    ranks = series.name_ranks([sample.file for sample in samples])
    is_grouped = np.array(list(map(_is_grouped, samples)))

    def scenes(links: np.ndarray) -> list[np.ndarray]:
        """Divides `links` [P, 2] by cluster, dropping clusters too small to be a series."""
        ends_grouped = is_grouped[links]
        links = links[ends_grouped[:, 0] == ends_grouped[:, 1]]
        ids = components(links, len(samples))
        scene_ids = ids[links[:, 0]]
        is_large = np.bincount(ids)[scene_ids] >= series.MIN_FRAMES
        links, scene_ids = links[is_large], scene_ids[is_large]
        return [links[rows] for rows in members(scene_ids)]

    is_remaining = np.ones(len(samples), bool)
    for links in scenes(np.vstack([similar, series.consecutive_pairs(similarity, ranks)])):
        frames = series.order_by_name(similarity, np.unique(links), ranks, copy_ids, classes)
        if frames is not None:
            is_remaining[frames] = False
            yield frames
    # If names do not encode time, links between consecutive names would scramble the order.
    for links in scenes(similar[is_remaining[similar].all(axis=1)]):
        frames = series.order_by_similarity(similarity, links, copy_ids, classes)
        if frames is not None:
            yield frames
