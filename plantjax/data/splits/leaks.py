"""Held-out photos that a model has in effect seen, and the gaps that keep a series from leaking."""

import dataclasses
from collections.abc import Sequence

from plantjax.data.index import ALL_SPLITS, GAP, Sample
from plantjax.data.splits import connected_components
from plantjax.data.splits.near_duplicates import NearDuplicates

# A later part must not leak from an earlier.
_RANKS = {name: rank for rank, name in enumerate(ALL_SPLITS)}
LEAST_PHOTOS = 10  # That a score without the leaks needs.


def headline(samples: Sequence[Sample]) -> list[Sample]:
    """Those of a split that count in its score: all but the leaks, unless that leaves too few."""
    clean = [sample for sample in samples if not sample.leak]
    return clean if len(clean) >= LEAST_PHOTOS else list(samples)


def with_gaps(samples: Sequence[Sample], found: NearDuplicates) -> list[Sample]:
    """Leaves out the frames beside, and the copies of, those that plantjax has held out."""
    by_file = {sample.file: sample for sample in samples if sample.split in _RANKS}
    left_out = set()

    def part(first: Sample, second: Sample) -> None:
        early, late = sorted((first, second), key=lambda sample: _RANKS[sample.split])
        is_ours = late.given_split != late.split and early.given_split in ("", "train")
        if is_ours and early.split != late.split:
            left_out.add(early.file)

    for series in found.series:
        frames = [(i, by_file[file]) for i, file in enumerate(series.files) if file in by_file]
        for cut in range(1, len(frames)):
            (before, first), (after, second) = frames[cut - 1 : cut + 1]
            if first.split != second.split:
                for i, frame in frames[max(cut - series.gap, 0) : cut + series.gap]:
                    if (after - i if i < after else i - before) <= series.gap:
                        part(frame, second if i < after else first)
    for files in found.copies:
        if all(file in by_file for file in files):
            part(by_file[files[0]], by_file[files[1]])
    return [dataclasses.replace(s, split=GAP) if s.file in left_out else s for s in samples]


def marked(samples: Sequence[Sample], found: NearDuplicates) -> list[Sample]:
    """Sets `leak` on each photo that is bound to one of an earlier part, to what binds it."""
    used = [sample for sample in samples if sample.split in _RANKS]
    ranks = {sample.file: _RANKS[sample.split] for sample in used}
    leaks: dict[str, str] = {}
    for kind, pairs in (("frame", found.neighbours), ("copy", found.copies)):
        for pair in pairs:
            if all(file in ranks for file in pair) and ranks[pair[0]] != ranks[pair[1]]:
                leaks[max(pair, key=ranks.__getitem__)] = kind
    # Each pass takes fewer kinds of link, so that the closest bond names the leak.
    for kind, ignored in (("group", ()), ("source", ("group",)), ("copy", ("group", "source"))):
        for unit in connected_components.units(
            [[t for t in s.certain_links if t[0] not in ignored] for s in used]
        ):
            files = [used[i].file for i in unit]
            earliest = min(map(ranks.__getitem__, files))
            leaks |= {file: kind for file in files if ranks[file] > earliest}
    return [dataclasses.replace(s, leak=leaks[s.file]) if s.file in leaks else s for s in samples]
