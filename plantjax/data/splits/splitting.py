"""Checks the data of a new run, and splits it as its config asks."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence

from plantjax.core.errors import UserError
from plantjax.data.dataset import Dataset
from plantjax.data.index import CONFLICT, Sample
from plantjax.data.splits import conflicts, folds, holdout, leaf_map, leaks


@dataclasses.dataclass(frozen=True)
class SplitOptions:
    """The config's `data` keys of these names."""

    val_fraction: float
    test_fraction: float
    val_per_class: int
    test_per_class: int
    split_seed: int
    folds: int
    fold: int


def make_split(data: Dataset, options: SplitOptions) -> Dataset:
    return split_without(data, options, checked_conflicts(data))


def checked_conflicts(data: Dataset) -> list[list[Sample]]:
    """Refuses data on which a score would mean nothing. Returns the photos with several labels."""
    index = data.index
    if index.refusals:
        raise UserError("\n".join(dict.fromkeys(index.refusals)))
    found = conflicts.find(index, data.photos, data.near_duplicates.copies)
    conflicts.refuse_duplicated_classes(index, found)
    return found


def split_without(
    data: Dataset, options: SplitOptions, found: Sequence[Sequence[Sample]]
) -> Dataset:
    """Splits all but the conflicts that were `found`."""
    index = data.index
    left_out = {sample.file for own in found for sample in own}
    usable = _split(data.with_index(index.where(lambda s: s.file not in left_out)), options)
    by_file = {sample.file: sample for sample in usable.samples}
    samples = [by_file.get(s.file) or dataclasses.replace(s, split=CONFLICT) for s in data.samples]
    return data.with_index(dataclasses.replace(index, samples=samples, notes=usable.index.notes))


def _split(data: Dataset, options: SplitOptions) -> Dataset:
    fractions = {"val": options.val_fraction, "test": options.test_fraction}
    per_class = {"val": options.val_per_class, "test": options.test_per_class}
    # `holdout` and `folds` stratify by a sample's target.
    pairs_with_strata = zip(data.samples, data.target.strata(data.samples), strict=True)
    strata = [dataclasses.replace(sample, target=name) for sample, name in pairs_with_strata]
    seed, dealt = options.split_seed, None
    if familiar := {s.file for s in strata if s.given_split in ("", "train")} & data.familiar:
        # If too few others are left, the names more likely recur for other plants. A note says so.
        with contextlib.suppress(UserError):
            dealt = holdout.assign(strata, fractions, seed, per_class, data.trained | familiar)
    dealt = dealt or holdout.assign(strata, fractions, seed, per_class, data.trained)
    pairs = [*data.near_duplicates.copies, *leaf_map.neighbours(data.samples)]
    apart = dataclasses.replace(data.near_duplicates, copies=pairs)
    dealt = leaks.with_gaps(dealt, apart)
    if options.folds:
        dealt = folds.hold_out(dealt, options.fold, options.folds, options.split_seed, data.trained)
        dealt = leaks.with_gaps(dealt, apart)
    elif options.fold:
        raise UserError(f"data.fold={options.fold} needs data.folds.")
    index = data.index
    for name, count in per_class.items():
        held = collections.Counter(s.target for s in dealt if s.split == name and not s.given_split)
        if count and held and set(held.values()) != {count}:
            index = index.with_note(
                f"Groups or an earlier run's photos make the {name} split {min(held.values())} "
                f"to {max(held.values())} per class, not {count}."
            )
    both = zip(data.samples, dealt, strict=True)
    samples = [dataclasses.replace(sample, split=own.split) for sample, own in both]
    return data.with_index(index).with_samples(leaks.marked(samples, data.near_duplicates))
