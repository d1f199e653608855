"""Checks the data of a new run, and splits it as its config asks."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence

from plantjax.config.schema import Data
from plantjax.data import conflicts, folds, labels, leaf_map, leaks, split
from plantjax.data.index import CONFLICT, Sample
from plantjax.dataset import Dataset
from plantjax.errors import UserError

_LEAST_UNITS = 10  # Independent photos or groups, for a subset to be split on its own.


def split_anew(data: Dataset, settings: Data) -> Dataset:
    return split_without(data, settings, checked_conflicts(data, settings))


def checked_conflicts(data: Dataset, settings: Data) -> list[list[Sample]]:
    """Refuses data on which a score would mean nothing. Gives the photos with several labels."""
    index = data.index
    if index.refusals:
        raise UserError("\n".join(dict.fromkeys(index.refusals)))
    if index.kind == "label" and not (settings.classes or settings.folders):
        labels.check_are_classes([sample.target for sample in data.samples])
    found = conflicts.find(index, data.photos, data.look_alikes.copies)
    conflicts.refuse_duplicated_classes(index, found)
    return found


def split_without(data: Dataset, settings: Data, found: Sequence[Sequence[Sample]]) -> Dataset:
    """Splits all but the conflicts that were `found`."""
    index = data.index
    left_out = {sample.file for own in found for sample in own}
    usable = _split(data.with_index(index.where(lambda s: s.file not in left_out)), settings)
    by_file = {sample.file: sample for sample in usable.samples}
    samples = [by_file.get(s.file) or dataclasses.replace(s, split=CONFLICT) for s in data.samples]
    return data.with_index(dataclasses.replace(index, samples=samples, notes=usable.index.notes))


def _split(data: Dataset, settings: Data) -> Dataset:
    fractions = {"val": settings.val_fraction, "test": settings.test_fraction}
    per_class = {"val": settings.val_per_class, "test": settings.test_per_class}
    strata, seed, dealt = _strata(data), settings.split_seed, None
    if familiar := {s.file for s in strata if s.given_split in ("", "train")} & data.familiar:
        # If too few others are left, the names more likely recur for other plants. A note says so.
        with contextlib.suppress(UserError):
            dealt = split.assign(strata, fractions, seed, per_class, data.trained | familiar)
    dealt = dealt or split.assign(strata, fractions, seed, per_class, data.trained)
    pairs = [*data.look_alikes.copies, *leaf_map.neighbours(data.samples)]
    apart = dataclasses.replace(data.look_alikes, copies=pairs)
    dealt = leaks.with_gaps(dealt, apart)
    if settings.folds:
        dealt = folds.hold_out(
            dealt, settings.fold, settings.folds, settings.split_seed, data.trained
        )
        dealt = leaks.with_gaps(dealt, apart)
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
    both = zip(data.samples, dealt, strict=True)
    samples = [dataclasses.replace(sample, split=own.split) for sample, own in both]
    return data.with_index(index).with_samples(leaks.marked(samples, data.look_alikes))


def _strata(data: Dataset) -> list[Sample]:
    """With what a split should have in proportion as the target: labels, or else subsets."""
    if data.index.kind == "label":
        return data.samples
    units = collections.Counter(
        subset
        for subset, _ in {
            (s.subset, s.group or s.source or s.alike or s.file) for s in data.samples
        }
    )
    by_subset = min(units.values()) >= _LEAST_UNITS
    return [
        dataclasses.replace(s, target=(by_subset and s.subset) or "the data") for s in data.samples
    ]
