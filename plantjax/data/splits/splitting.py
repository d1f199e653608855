"""Checks the data of a new run, and splits it as its config asks."""

import contextlib
import dataclasses
import functools
from collections import Counter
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
    """Raises if a score on this data would be meaningless. Returns the label conflicts."""
    index = data.index
    if index.refusals:
        raise UserError("\n".join(dict.fromkeys(index.refusals)))
    conflicting = conflicts.find(index, data.photos, data.near_duplicates.copies)
    conflicts.refuse_duplicated_classes(index, conflicting)
    return conflicting


def split_without(
    data: Dataset, options: SplitOptions, conflicting: Sequence[Sequence[Sample]]
) -> Dataset:
    """Splits the data, apart from the `conflicting` photos, which are marked CONFLICT."""
    left_out = {sample.file for duplicates in conflicting for sample in duplicates}
    usable = _split(data.with_index(data.index.filter(lambda s: s.file not in left_out)), options)
    by_file = {sample.file: sample for sample in usable.samples}
    samples = [by_file.get(s.file) or dataclasses.replace(s, split=CONFLICT) for s in data.samples]
    index = dataclasses.replace(data.index, samples=samples, notes=usable.index.notes)
    return data.with_index(index)


def _split(data: Dataset, options: SplitOptions) -> Dataset:
    fractions = {"val": options.val_fraction, "test": options.test_fraction}
    per_class = {"val": options.val_per_class, "test": options.test_per_class}
    # `holdout` and `folds` stratify by `target`, so they get samples whose target is the stratum.
    strata = zip(data.samples, data.target.strata(data.samples), strict=True)
    stratified = [dataclasses.replace(sample, target=stratum) for sample, stratum in strata]
    seed, assigned = options.split_seed, None
    assign = functools.partial(holdout.assign, stratified, fractions, seed, per_class)
    if familiar := {s.file for s in stratified if s.given_split in ("", "train")} & data.familiar:
        # Try to keep groups that an earlier run may have seen in training. If that leaves too few
        # photos, the group names were probably reused for other plants, and a note says so.
        with contextlib.suppress(UserError):
            assigned = assign(data.trained | familiar)
    assigned = assigned or assign(data.trained)
    pairs = [*data.near_duplicates.copies, *leaf_map.neighbours(data.samples)]
    related = dataclasses.replace(data.near_duplicates, copies=pairs)
    assigned = leaks.with_gaps(assigned, related)
    if options.folds:
        assigned = folds.hold_out(assigned, options.fold, options.folds, seed, data.trained)
        assigned = leaks.with_gaps(assigned, related)
    elif options.fold:
        raise UserError(f"data.fold={options.fold} needs data.folds.")
    index = data.index
    for name, count in per_class.items():
        sizes = Counter(s.target for s in assigned if s.split == name and not s.given_split)
        if count and sizes and set(sizes.values()) != {count}:
            index = index.with_note(
                f"The {name} split has {min(sizes.values())} to {max(sizes.values())} photos per "
                f"class, not {count}, because of groups or of an earlier run's training photos."
            )
    both = zip(data.samples, assigned, strict=True)
    samples = [dataclasses.replace(sample, split=result.split) for sample, result in both]
    return data.with_index(index).with_samples(leaks.mark(samples, data.near_duplicates))
