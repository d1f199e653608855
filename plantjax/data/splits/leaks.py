"""Marks held-out photos that leak from an earlier split, and leaves gaps that prevent leaks."""

import dataclasses
from collections.abc import Sequence

from plantjax.data.index import ALL_SPLITS, GAP, Sample
from plantjax.data.splits import connected_components
from plantjax.data.splits.near_duplicates import NearDuplicates

# When related photos are in two splits, the one in the higher-ranked split is the leak.
_RANKS = {name: rank for rank, name in enumerate(ALL_SPLITS)}
LEAST_PHOTOS = 10  # The fewest leak-free photos on which a split is scored.


def headline(samples: Sequence[Sample]) -> list[Sample]:
    """The samples that count in a split's score: all but the leaks, unless that leaves too few."""
    clean = [sample for sample in samples if not sample.leak]
    return clean if len(clean) >= LEAST_PHOTOS else list(samples)


def with_gaps(samples: Sequence[Sample], duplicates: NearDuplicates) -> list[Sample]:
    """Moves to GAP the neighbouring frames and copies of the photos that plantjax held out."""
    by_file = {sample.file: sample for sample in samples if sample.split in _RANKS}
    left_out = set()

    def separate(first: Sample, second: Sample) -> None:
        early, late = sorted((first, second), key=lambda sample: _RANKS[sample.split])
        # The user's own split is kept as given, even if it leaks.
        may_change = late.given_split != late.split and early.given_split in ("", "train")
        if may_change and early.split != late.split:
            left_out.add(early.file)

    for series in duplicates.series:
        frames = [(i, by_file[file]) for i, file in enumerate(series.files) if file in by_file]
        for cut in range(1, len(frames)):
            (before, first), (after, second) = frames[cut - 1 : cut + 1]
            if first.split != second.split:
                for i, frame in frames[max(cut - series.gap, 0) : cut + series.gap]:
                    distance, across = (after - i, second) if i < after else (i - before, first)
                    if distance <= series.gap:
                        separate(frame, across)
    for files in duplicates.copies:
        if all(file in by_file for file in files):
            separate(by_file[files[0]], by_file[files[1]])
    return [dataclasses.replace(s, split=GAP) if s.file in left_out else s for s in samples]


def mark(samples: Sequence[Sample], duplicates: NearDuplicates) -> list[Sample]:
    """Sets `leak` on each photo that is related to one in an earlier split, naming the relation."""
    used = [sample for sample in samples if sample.split in _RANKS]
    ranks = {sample.file: _RANKS[sample.split] for sample in used}
    leaks: dict[str, str] = {}
    for kind, pairs in (("frame", duplicates.neighbours), ("copy", duplicates.copies)):
        for pair in pairs:
            if all(file in ranks for file in pair) and ranks[pair[0]] != ranks[pair[1]]:
                leaks[max(pair, key=ranks.__getitem__)] = kind
    # Each pass follows fewer kinds of link and overwrites the last, so the closest relation wins.
    for kind, ignored in (("group", ()), ("source", ("group",)), ("copy", ("group", "source"))):
        links = [[link for link in s.certain_links if link[0] not in ignored] for s in used]
        for cluster in connected_components.linked_clusters(links):
            files = [used[i].file for i in cluster]
            earliest = min(map(ranks.__getitem__, files))
            leaks |= {file: kind for file in files if ranks[file] > earliest}
    return [dataclasses.replace(s, leak=leaks[s.file]) if s.file in leaks else s for s in samples]
