"""Finds the near-duplicates and the fixed-camera series among a data set's photos."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plantjax.data.images import cache
from plantjax.data.images.photos import Photo
from plantjax.data.index import Index, Sample
from plantjax.data.splits import connected_components, series
from plantjax.data.splits.similarity import NEAREST, Similarity, grey

_COPY = 0.88  # The least correlation of a copy with its original.
_MOST_COPIES = 64
_STILL = 0.8  # Copies of one photo typically differ by less than this anywhere,
_EXACT = 0.5  # and those against a background that many photos share, always by less than this.
_SPOT = 7  # Re-encoding spreads its noise. A higher peak is a small object that differs.
_STANDS_OUT = 0.18  # A copy is at most this share as far from a photo as the next nearest is.

Pair = tuple[str, str]


class Series(NamedTuple):
    files: tuple[str, ...]  # In order.
    gap: int  # Frames to leave out between two splits.


@dataclasses.dataclass(frozen=True)
class NearDuplicates:
    copies: Sequence[Pair] = ()
    series: Sequence[Series] = ()
    neighbours: Sequence[Pair] = ()  # Frames of a series.


class _Compared(NamedTuple):
    """Every pair that the search has looked at."""

    pairs: np.ndarray  # [P, 2]
    correlation: np.ndarray  # [P]
    worst: np.ndarray  # [P]
    peak: np.ndarray  # [P]
    is_alike: np.ndarray  # [P]: whether they are identical, or correlate as copies do.


def find(index: Index, photos: Sequence[Photo]) -> tuple[list[Sample], NearDuplicates]:
    """The samples, each with the name of its set of copies or its block in `alike`."""
    samples = index.samples
    similarity = Similarity(grey(cache.thumbnails(photos)))
    labels = list(map(index.class_of, samples))
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    compared = _compare(similarity, [s.sha256 for s in samples], [s.group for s in samples])
    alike = compared.pairs[compared.is_alike]
    limits = _copy_limits(similarity, alike, np.minimum(counts[classes] / 2, _MOST_COPIES))
    copies = _copies(compared, limits)
    # Within a crowd each photo counts for itself, or a slow series would be one chain of copies.
    originals = connected_components.components(
        copies[np.isinf(limits[copies[:, 0]])], len(samples)
    )

    names, found, neighbours = [""] * len(samples), [], [alike[:0]]
    for frames in _series(similarity, samples, alike, originals, classes):
        limits[frames] = limits[frames].clip(max=_EXACT)
        if _is_grouped(samples[frames[0]]):
            continue
        length = series.block_length(int(counts[classes[frames]].min()))
        gap = series.gap_length(length)
        found.append(Series(tuple(samples[i].file for i in frames), gap))
        neighbours.append(series.neighbours(similarity, frames, gap))
        for block in series.blocks(frames, [samples[i].given_split for i in frames], length):
            for i in block:
                names[i] = series.block_name(samples[block[0]].sha256)
    copies = _copies(compared, limits)  # Again, now that each series is a crowd.
    # Frames are held together by their blocks: through copies, a still series would be one chain.
    is_loose = np.array([not name for name in names])
    for members in connected_components.members(
        connected_components.components(copies[is_loose[copies].all(1)], len(samples))
    ):
        for i in members if len(members) > 1 else ():
            names[i] = f"copies {samples[members[0]].sha256[:16]}"

    def named(rows: np.ndarray) -> list[Pair]:
        return [(samples[i].file, samples[j].file) for i, j in rows.tolist()]

    marked = [
        dataclasses.replace(s, alike=n) if n else s for s, n in zip(samples, names, strict=True)
    ]
    return marked, NearDuplicates(named(copies), found, named(np.vstack(neighbours)))


def copies_among(thumbnails: np.ndarray) -> np.ndarray:
    """int [P, 2]: the near-duplicates among grey thumbnails [N, S, S] with no names or labels."""
    similarity, count = Similarity(thumbnails), len(thumbnails)
    compared = _compare(similarity, [row.tobytes() for row in thumbnails], [""] * count)
    limits = _copy_limits(similarity, compared.pairs[compared.is_alike], np.full(count, np.inf))
    return _copies(compared, limits)


def _compare(
    similarity: Similarity, contents: Sequence[Hashable], groups: Sequence[str]
) -> _Compared:
    """Each photo with those nearest to it. Photos with equal `contents` are identical."""
    first: dict[Hashable, int] = {}
    same = [(j, i) for i, own in enumerate(contents) if (j := first.setdefault(own, i)) != i]
    ones, rows = np.ones(len(same)), np.arange(len(contents))
    rounds = [_Compared(np.array(same, int).reshape(-1, 2), ones, 1 - ones, 1 - ones, ones > 0)]
    # With photos in a row as well, which show where a whole folder shares its background.
    in_a_row = series.lagged(rows, 1)
    extra = in_a_row[similarity.as_they_lie(in_a_row) > series.NEXT_FRAME]
    while True:
        pairs = np.unique(np.vstack([similarity.candidates(rows), extra]), axis=0)
        correlation, worst, peak = similarity.match(pairs)
        # Seedlings can look alike too, so it takes more to join what the user has told apart.
        is_apart = np.array(
            [len({groups[i], groups[j]} - {""}) > 1 for i, j in pairs.tolist()], bool
        )
        is_alike = (correlation >= _COPY) & ~(is_apart & (worst > _EXACT))
        rounds.append(_Compared(pairs, correlation, worst, peak, is_alike))
        compared = _Compared(*map(np.concatenate, zip(*rounds, strict=True)))
        # Many close copies fill one another's lists and hide the rest, so go on with one of each.
        if np.bincount(pairs[is_alike].ravel()).max(initial=0) < NEAREST:
            return compared
        sets = connected_components.components(compared.pairs[compared.is_alike], len(contents))
        rows, extra = np.sort(np.unique(sets, return_index=True)[1]), extra[:0]


def _copies(compared: _Compared, limits: np.ndarray) -> np.ndarray:
    """int [P, 2]: the alike pairs that owe it neither to chance nor to their background.

    Among many similar objects on one rig, some two correlate as copies do. But then others come
    nearly as close, so a pair that differs visibly must pass Lowe's ratio test. In a crowd, where
    `limits` [N] are finite, a pair may differ only by a little noise.
    """
    pairs, correlation, worst, peak, is_alike = compared
    sets = connected_components.components(pairs[is_alike], len(limits))[pairs]
    is_between, runner_up = sets[:, 0] != sets[:, 1], np.zeros(len(limits))
    for own in sets[is_between].T:
        np.maximum.at(runner_up, own, correlation[is_between])
    stands_out = 1 - correlation < _STANDS_OUT * (1 - runner_up[sets[:, 0]])
    limit = limits[pairs[:, 0]]
    is_close = np.where(
        np.isinf(limit), stands_out | (worst <= _EXACT), (worst <= limit) & (peak <= _SPOT)
    )
    return np.unique(pairs[is_alike & is_close], axis=0)


def _copy_limits(similarity: Similarity, pairs: np.ndarray, most_copies: np.ndarray) -> np.ndarray:
    """For each photo [N], how far a copy may differ from it anywhere.

    Photos that share a large background correlate as copies do. Such a crowd shows by its variety
    or by being larger than `most_copies` [N]. Within it, a copy must be far closer than its
    members typically are.
    """
    limits = np.full(len(most_copies), np.inf)
    for members in connected_components.members(
        connected_components.components(pairs, len(limits))
    ):
        if len(members) >= series.LEAST_FRAMES:
            mixed = np.random.default_rng(0).permutation(members)
            some = series.sampled(np.column_stack([mixed, np.roll(mixed, 1)]))
            _, typical, peak = map(np.median, similarity.match(some))
            # A camera does not flip its frames.
            is_many = (
                len(members) > most_copies[members].max()
                and np.median(similarity.as_they_lie(some)) >= _COPY
            )
            if typical > _STILL or peak > _SPOT or is_many:
                limits[members] = min(_EXACT, typical / 4)
    return limits


def _is_grouped(sample: Sample) -> bool:
    """The user's groups go before blocks. An audit's blocks are found anew, with their gaps."""
    return bool(sample.group) and not series.is_block(sample.group)


def _series(
    similarity: Similarity,
    samples: Sequence[Sample],
    alike: np.ndarray,
    originals: np.ndarray,
    classes: np.ndarray,
) -> Iterator[np.ndarray]:
    """Each one's frames in order. They all have groups, or none has."""
    ranks = series.name_ranks([sample.file for sample in samples])
    is_grouped = np.array(list(map(_is_grouped, samples)))

    def scenes(links: np.ndarray) -> list[np.ndarray]:
        """The links [P, 2] of each set of photos that they join, if it is large enough."""
        links = links[is_grouped[links[:, 0]] == is_grouped[links[:, 1]]]
        numbers = connected_components.components(links, len(samples))
        links = links[np.bincount(numbers)[numbers[links[:, 0]]] >= series.LEAST_FRAMES]
        return [links[rows] for rows in connected_components.members(numbers[links[:, 0]])]

    is_free = np.ones(len(samples), bool)
    successions = series.successions(similarity, ranks)
    for own in scenes(np.vstack([alike, successions])):
        frames = series.by_name(similarity, np.unique(own), ranks, originals, classes)
        if frames is not None:
            is_free[frames] = False
            yield frames
    # Without the successions, which are shortcuts through time if the names mean nothing.
    for own in scenes(alike[is_free[alike].all(axis=1)]):
        frames = series.by_similarity(similarity, own, originals, classes)
        if frames is not None:
            yield frames
