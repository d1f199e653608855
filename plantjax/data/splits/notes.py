"""The notes that a run prints about its data and its split."""

import collections
from collections.abc import Iterator, Sequence

from plantjax.core.errors import indented_list
from plantjax.core.naming import naturally_sorted, short_list
from plantjax.data.dataset import Dataset
from plantjax.data.index import CONFLICT, GAP, UNUSED, Index, Sample, parse_split_name
from plantjax.data.splits import inferred_groups, leaks, series

_LEAK_CAUSES = {
    "copy": "copies or near-duplicates",
    "source": "of the same leaf or source photo",
    "group": "of the same group",
    "frame": "neighbouring frames of a series",
}


def collect(data: Dataset) -> list[str]:
    """What a user should know of the data and its split before believing a score."""
    notes = list(data.index.notes)
    if data.index.generated:
        notes.append("These images are generated, not photos: scores say nothing of real plants.")
    return [
        *notes,
        *_on_ancestors(data),
        *on_conflicts(data.samples_in(CONFLICT)),
        *_on_splits(data),
        *_on_near_duplicates(data),
        *_on_inferred_groups(data),
        *_on_leaks(data),
    ]


def on_conflicts(samples: Sequence[Sample]) -> Iterator[str]:
    if samples:
        lines = [
            f"{s.file}: {s.target}"
            for s in sorted(samples, key=lambda s: (s.alike or s.sha256, s.file))
        ]
        yield (
            f"Left out {len(samples):,} files, since each is the same photo as another with a "
            f"conflicting label:{indented_list(lines, 20)}"
        )


def on_familiar(count: int) -> Iterator[str]:
    if count:
        yield (
            f"{count:,} scored photos have the name of an inferred group that was trained on "
            "earlier. If those are the same plants, the score is too high for new ones."
        )


def _on_inferred_groups(data: Dataset) -> Iterator[str]:
    if across := [s for s in inferred_groups.across_given_splits(data.samples) if not s.leak]:
        yield (
            f"Your split is kept as given, but by {across[0].inferred}, {len(across):,} held-out "
            "photos share their group with training photos. That may be intended, as in a split by "
            "date, so they count in the scores. To treat them as leaks, set data.groups."
        )


def _on_ancestors(data: Dataset) -> Iterator[str]:
    if trained := sum(sample.file in data.trained for sample in data.samples):
        unused = len(data.samples_in(UNUSED))
        yield (
            f"An earlier run trained on {trained:,} of these photos or on their groups, so "
            "none of those is in a validation or test score."
            + (f" {unused:,} that your split holds out are left out." if unused else "")
        )
    if count := sum(sample.sha256 in data.selected for sample in data.samples_in("test")):
        yield f"An earlier run chose its best epoch on {count:,} of the test photos."
    held_out = data.samples_in("val") + data.samples_in("test")
    yield from on_familiar(sum(sample.file in data.familiar for sample in held_out))


def _on_splits(data: Dataset) -> Iterator[str]:
    trained_classes = set(map(data.target.class_of, data.samples_in("train")))
    for name in ("val", "test"):
        if not (samples := data.samples_in(name)):
            continue
        if not any(sample.given_split == name for sample in samples):
            fraction = len(samples) / len(data.samples)
            usable = "usable " if any(s.given_split == name for s in data.samples) else ""
            yield f"The data has no {usable}{name} split, so {fraction:.0%} was held out as one."
        if absent := naturally_sorted(trained_classes - set(map(data.target.class_of, samples))):
            yield f"No {name} photo is of: {short_list(absent)}"


def _on_near_duplicates(data: Dataset) -> Iterator[str]:
    has_new_split = any(s.split != (s.given_split or "train") for s in data.samples)
    cluster_names = [sample.alike for sample in data.samples if sample.alike]
    frames = sum(map(series.is_block, cluster_names))
    if (copies := len(cluster_names) - frames) and has_new_split:
        yield f"{copies:,} photos have near-duplicates, and are kept in the same split as them."
    if frames:
        gaps, columns = len(data.samples_in(GAP)), " or ".join(_possible_group_columns(data.index))
        cameras = len(data.near_duplicates.series) or "a"  # A resumed run has not counted them.
        note = f"{frames:,} photos are frames of {cameras} fixed-camera series."
        if has_new_split:
            note += f" They were split in contiguous blocks, with {gaps:,} left out as gaps."
        hint = f", perhaps to the column {columns}" if columns else ""
        yield (
            f"{note} With one plant on both sides of a split, scores are too high for new plants: "
            f"set data.groups{hint}."
        )


def _on_leaks(data: Dataset) -> Iterator[str]:
    for name in data.split_names:
        samples = data.samples_in(name)
        if kinds := collections.Counter(sample.leak for sample in samples if sample.leak):
            causes = ", ".join(f"{kinds[k]:,} {_LEAK_CAUSES[k]}" for k in _LEAK_CAUSES if kinds[k])
            has_clean_score = len(leaks.headline(samples)) < len(samples)
            outcome = (
                f"They are left out of the {name} score, but count in {name}_as_given."
                if has_clean_score
                else f"Too few others are left, so the only score is {name}_as_given, which leaks."
            )
            yield (
                f"Your split is kept as given, but it leaks: {kinds.total():,} of {len(samples):,} "
                f"{name} photos are related to photos in an earlier split ({causes}). "
                f"{outcome} `plantjax audit` shows them."
            )


def _possible_group_columns(index: Index) -> list[str]:
    """A table's columns that could serve as groups: at most three, the likeliest first."""
    used = [[s.target for s in index.samples], [s.subset for s in index.samples]]
    titles = [
        title
        for title, cells in index.columns.items()
        if title and 2 < len(set(cells)) <= len(cells) / 2 and cells not in used
        if not all(map(parse_split_name, set(cells)))
    ]
    keywords = ("plant", "plot", "pot", "leaf", "tray", "tree", "field", "site", "camera")
    return sorted(titles, key=lambda title: not any(word in title.lower() for word in keywords))[:3]
