"""Finds the near-duplicates and the fixed-camera series among a data set's photos."""

import collections
import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plantjax.data import cache, series, ties
from plantjax.data.index import Index, Sample
from plantjax.data.likeness import NEAREST, Likeness, grey
from plantjax.data.photos import Photo

_COPY = 0.88  # The least correlation of a copy with its original.
_MOST_COPIES = 64
_STILL = 0.8  # Copies of one photo typically differ by less than this anywhere,
_EXACT = 0.5  # and those against a background that many photos share, always by less than this.

Pair = tuple[str, str]


class Series(NamedTuple):
    files: tuple[str, ...]  # In order.
    gap: int  # Frames to leave out between two splits.


@dataclasses.dataclass(frozen=True)
class LookAlikes:
    copies: Sequence[Pair] = ()
    series: Sequence[Series] = ()
    neighbours: Sequence[Pair] = ()  # Frames of a series.


def find(index: Index, photos: Sequence[Photo]) -> tuple[list[Sample], LookAlikes]:
    """The samples, each with the name of its set of copies or its block in `alike`."""
    samples = index.samples
    likeness = Likeness(grey(cache.thumbnails(photos)))
    labels = [sample.target if index.kind == "label" else "" for sample in samples]
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    pairs, worst = _alike(likeness, [s.sha256 for s in samples], [s.group for s in samples])
    limits = _copy_limits(likeness, pairs, counts[classes])
    # Within a crowd each photo counts for itself, or a slow series would be one chain of copies.
    originals = ties.components(pairs[np.isinf(limits[pairs[:, 0]])], len(samples))

    names, found, neighbours = [""] * len(samples), [], [pairs[:0]]
    for frames in _series(likeness, samples, pairs, originals, classes):
        limits[frames] = limits[frames].clip(max=_EXACT)
        if _is_grouped(samples[frames[0]]):
            continue
        length = series.block_length(int(counts[classes[frames]].min()))
        gap = series.gap_length(length)
        found.append(Series(tuple(samples[i].file for i in frames), gap))
        neighbours.append(series.neighbours(likeness, frames, gap))
        for block in series.blocks(frames, [samples[i].given_split for i in frames], length):
            for i in block:
                names[i] = series.block_name(samples[block[0]].sha256)
    copies = pairs[worst <= limits[pairs[:, 0]]]
    # Frames are held together by their blocks: through copies, a still series would be one chain.
    is_loose = np.array([not name for name in names])
    for members in ties.members(ties.components(copies[is_loose[copies].all(1)], len(samples))):
        for i in members if len(members) > 1 else ():
            names[i] = f"copies {samples[members[0]].sha256[:16]}"

    def named(rows: np.ndarray) -> list[Pair]:
        return [(samples[i].file, samples[j].file) for i, j in rows.tolist()]

    marked = [
        dataclasses.replace(s, alike=n) if n else s for s, n in zip(samples, names, strict=True)
    ]
    return marked, LookAlikes(named(copies), found, named(np.vstack(neighbours)))


def copies_among(thumbnails: np.ndarray) -> np.ndarray:
    """int [P, 2]: the near-duplicates among grey thumbnails [N, S, S] with no names or labels."""
    likeness, count = Likeness(thumbnails), len(thumbnails)
    pairs, worst = _alike(likeness, [row.tobytes() for row in thumbnails], [""] * count)
    return pairs[worst <= _copy_limits(likeness, pairs, np.full(count, count))[pairs[:, 0]]]


def _alike(
    likeness: Likeness, contents: Sequence[Hashable], own_groups: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs [P, 2] that are identical or correlate as copies do, and their `worst` [P]."""
    first: dict[Hashable, int] = {}
    same = [(j, i) for i, own in enumerate(contents) if (j := first.setdefault(own, i)) != i]
    found, worsts, rows = (
        [np.array(same, int).reshape(-1, 2)],
        [np.zeros(len(same))],
        np.arange(len(contents)),
    )
    # With photos in a row as well, which show where a whole folder shares its background.
    in_a_row = series.lagged(rows, 1)
    extra = in_a_row[likeness.as_they_lie(in_a_row) >= _COPY]
    while True:
        pairs = np.unique(np.vstack([likeness.candidates(rows), extra]), axis=0)
        correlation, worst = likeness.match(pairs)
        # Seedlings can look alike too, so it takes more to join what the user has told apart.
        groups = [{own_groups[i] for i in pair} - {""} for pair in pairs.tolist()]
        is_apart = np.array([len(own) > 1 for own in groups], bool)
        is_alike = (correlation >= _COPY) & ~(is_apart & (worst > _EXACT))
        found.append(pairs[is_alike])
        worsts.append(worst[is_alike])
        # Many close copies fill one another's lists and hide the rest, so go on with one of each.
        if np.bincount(found[-1].ravel()).max(initial=0) < NEAREST:
            return np.vstack(found), np.concatenate(worsts)
        sets = ties.components(np.vstack(found), len(contents))
        rows, extra = np.sort(np.unique(sets, return_index=True)[1]), extra[:0]


def _copy_limits(likeness: Likeness, pairs: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """For each photo [N], how far a copy may differ from it anywhere.

    Photos that share a large background correlate as copies do. Such a crowd shows by its size or
    its variety, and within it a copy must be far closer than its members typically are.
    """
    limits = np.full(len(class_sizes), np.inf)
    for members in ties.members(ties.components(pairs, len(limits))):
        if len(members) >= series.LEAST_FRAMES:
            mixed = np.random.default_rng(0).permutation(members)
            some = series.sampled(np.column_stack([mixed, np.roll(mixed, 1)]))
            typical = float(np.median(likeness.match(some).worst))
            is_many = len(members) > min(_MOST_COPIES, class_sizes[members].max() / 2)
            # A camera does not flip its frames.
            if typical > _STILL or (is_many and np.median(likeness.as_they_lie(some)) >= _COPY):
                limits[members] = min(_EXACT, typical / 4)
    return limits


def _is_grouped(sample: Sample) -> bool:
    """The user's groups go before blocks. An audit's blocks are found anew, with their gaps."""
    return bool(sample.group) and not series.is_block(sample.group)


def _series(
    likeness: Likeness,
    samples: Sequence[Sample],
    alike: np.ndarray,
    originals: np.ndarray,
    classes: np.ndarray,
) -> Iterator[np.ndarray]:
    """Each one's frames in order. They all have groups, or none has."""
    ranks = series.name_ranks([sample.file for sample in samples])
    links = np.vstack([alike, series.successions(likeness, ranks)])
    is_grouped = np.array(list(map(_is_grouped, samples)))
    links = links[is_grouped[links[:, 0]] == is_grouped[links[:, 1]]]
    scenes, by_scene = ties.components(links, len(samples)), collections.defaultdict(list)
    for link in links.tolist():
        by_scene[scenes[link[0]]].append(link)
    for own in map(np.array, by_scene.values()):
        frames = series.in_order(likeness, np.unique(own), own, ranks, originals, classes)
        if frames is not None:
            yield frames
