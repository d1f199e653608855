"""Splits a run's data as its config asks, and says what came of it."""

import collections
import dataclasses
from collections.abc import Iterator

from plantjax.config.schema import Data
from plantjax.data import folds, leaks, series, split
from plantjax.data.index import GAP, UNUSED, Index, Sample, split_named
from plantjax.dataset import Dataset
from plantjax.errors import UserError
from plantjax.naming import in_a_line, naturally_sorted

_LEAST_UNITS = 10  # Independent photos or groups, for a subset to be split on its own.
LEAKS = {
    "copy": "copies or near-duplicates",
    "group": "of the same group",
    "frame": "neighbouring frames of a series",
}


def split_anew(data: Dataset, settings: Data) -> Dataset:
    fractions = {"val": settings.val_fraction, "test": settings.test_fraction}
    per_class = {"val": settings.val_per_class, "test": settings.test_per_class}
    dealt = split.assign(_strata(data), fractions, settings.split_seed, per_class, data.trained)
    dealt = leaks.with_gaps(dealt, data.look_alikes)
    if settings.folds:
        dealt = folds.hold_out(
            dealt, settings.fold, settings.folds, settings.split_seed, data.trained
        )
        dealt = leaks.with_gaps(dealt, data.look_alikes)
    elif settings.fold:
        raise UserError(f"data.fold={settings.fold} needs data.folds.")
    index = data.index
    for name, count in per_class.items():
        held = collections.Counter(s.target for s in dealt if s.split == name and not s.given_split)
        if count and held and set(held.values()) != {count}:
            index = index.noting(
                f"Groups or an earlier run's photos make the {name} split {min(held.values())} "
                f"to {max(held.values())} per class, not {count}."
            )
    pairs = zip(data.samples, dealt, strict=True)
    samples = [dataclasses.replace(sample, split=own.split) for sample, own in pairs]
    return data.with_index(index).with_samples(leaks.marked(samples, data.look_alikes))


def _strata(data: Dataset) -> list[Sample]:
    """With what a split should have in proportion as the target: labels, or else subsets."""
    if data.index.kind == "label":
        return data.samples
    units = collections.Counter(
        subset for subset, _ in {(s.subset, s.group or s.alike or s.file) for s in data.samples}
    )
    by_subset = min(units.values()) >= _LEAST_UNITS
    return [
        dataclasses.replace(s, target=(by_subset and s.subset) or "the data") for s in data.samples
    ]


def notes(data: Dataset) -> list[str]:
    """What a user should know of the data and its split before believing a score."""
    generated = ["These images are generated, not photos: scores say nothing of real plants."]
    return [
        *data.index.notes,
        *generated * data.index.generated,
        *_on_ancestors(data),
        *_on_parts(data),
        *_on_look_alikes(data),
        *_on_leaks(data),
    ]


def _on_ancestors(data: Dataset) -> Iterator[str]:
    if trained := sum(sample.file in data.trained for sample in data.samples):
        unused = len(data.part(UNUSED))
        yield (
            f"An earlier run trained on {trained:,} of these photos or on their groups, so "
            "none of those is in a validation or test score."
            + (f" {unused:,} that your split holds out are left out." if unused else "")
        )
    if count := sum(sample.sha256 in data.selected for sample in data.part("test")):
        yield f"An earlier run chose its best epoch on {count:,} of the test photos."


def _on_parts(data: Dataset) -> Iterator[str]:
    targets = data.targets()
    for name in filter(targets.get, ("val", "test")):
        if not any(sample.given_split == name for sample in data.part(name)):
            share = len(targets[name]) / len(data.samples)
            usable = "usable " * any(sample.given_split == name for sample in data.samples)
            yield f"The data has no {usable}{name} split, so {share:.0%} was held out for one."
        absent = naturally_sorted(set(targets["train"]) - set(targets[name]))
        if absent and data.index.kind == "label":
            yield f"No {name} photo is of: {in_a_line(absent)}"


def _on_look_alikes(data: Dataset) -> Iterator[str]:
    is_dealt = any(s.split != (s.given_split or "train") for s in data.samples)
    alike = [sample.alike for sample in data.samples if sample.alike]
    frames = sum(map(series.is_block, alike))
    if (copies := len(alike) - frames) and is_dealt:
        yield f"{copies:,} photos have near-duplicates, and are held out only with them."
    if frames:
        gaps, columns = len(data.part(GAP)), " or ".join(_unused_columns(data.index))
        yield (
            f"{frames:,} photos are frames of {len(data.look_alikes.series):,} fixed-camera "
            + "series. "
            + is_dealt * f"They were split in contiguous blocks, with {gaps:,} left out as gaps. "
            + "With one plant on both sides of a split, scores are too high for new plants: set "
            + (f"data.groups, perhaps to the column {columns}." if columns else "data.groups.")
        )


def _on_leaks(data: Dataset) -> Iterator[str]:
    for name in data.parts:
        samples = data.part(name)
        if kinds := collections.Counter(sample.leak for sample in samples if sample.leak):
            causes = ", ".join(f"{kinds[kind]:,} {LEAKS[kind]}" for kind in LEAKS if kinds[kind])
            yield (
                f"Your split is kept as given, but it leaks: {kinds.total():,} of {len(samples):,} "
                f"{name} photos are bound to photos of an earlier split ({causes}). The score is "
                "also given without them, and `plantjax audit` shows them."
            )


def _unused_columns(index: Index) -> list[str]:
    """A table's columns that could serve as groups, the likeliest first."""
    used = [[s.target for s in index.samples], [s.subset for s in index.samples]]
    found = [
        title
        for title, cells in index.columns.items()
        if title and 2 < len(set(cells)) <= len(cells) / 2 and cells not in used
        if not all(map(split_named, set(cells)))
    ]
    likely = ("plant", "plot", "pot", "leaf", "tray", "tree", "field", "site", "camera")
    return sorted(found, key=lambda title: not any(word in title.lower() for word in likely))[:3]
