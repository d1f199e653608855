"""A run's data as its config describes it: indexed, grouped, hashed and split."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from plantjax.config.schema import Config, Data
from plantjax.data import groups, photos, sources, split
from plantjax.data.ancestry import Ancestry
from plantjax.data.index import SPLITS, UNUSED, Index, Request, Sample
from plantjax.data.masks import deciding, truth
from plantjax.data.masks.meaning import Meaning
from plantjax.data.masks.truth import Truth
from plantjax.data.photos import Photo
from plantjax.naming import in_a_line, naturally_sorted
from plantjax.tasks import TASKS
from plantjax.tasks.task import Problem

_LEAST_UNITS = 10  # Independent photos or groups, for a subset to be split on its own.
_FACTS = {"sha256": "content", "target_sha256": "mask"}


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    photos: dict[str, Photo]  # By sample's file.
    masks: Truth | None = None  # If they are the targets.
    trained: frozenset[str] = frozenset()  # Files that the run's ancestors have trained on,
    selected: frozenset[str] = frozenset()  # and contents on which they chose their epochs.

    @property
    def samples(self) -> list[Sample]:
        return self.index.samples

    @property
    def paths(self) -> list[Path]:
        return [self.photos[sample.file].path for sample in self.samples]

    def part(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def part_photos(self, name: str) -> list[Photo]:
        return [self.photos[sample.file] for sample in self.part(name)]

    def targets(self) -> dict[str, list[str]]:
        return {name: [sample.target for sample in self.part(name)] for name in SPLITS}

    def counts(self) -> dict[str, int]:
        return {name: len(self.part(name)) for name in SPLITS}

    def problem(self, config: Config) -> Problem:
        masks, train = self.masks, config.train
        pixels = {name: masks.pixels(self.part_photos(name)) for name in SPLITS} if masks else {}
        return Problem(
            self.targets(), pixels, train.mask_loss, train.label_smoothing, train.class_weighting
        )

    def with_index(self, index: Index) -> "Dataset":
        return dataclasses.replace(self, index=index)

    def with_samples(self, samples: Sequence[Sample]) -> "Dataset":
        return self.with_index(dataclasses.replace(self.index, samples=list(samples)))

    def with_new_split(self, config: Config) -> "Dataset":
        data, strata = config.data, self._strata()
        fractions = {"val": data.val_fraction, "test": data.test_fraction}
        per_class = {"val": data.val_per_class, "test": data.test_per_class}
        dealt = split.assign(strata, fractions, data.split_seed, per_class, self.trained)
        index = self.index
        for name, count in per_class.items():
            held = collections.Counter(
                s.target for s in dealt if s.split == name and not s.given_split
            )
            if count and held and set(held.values()) != {count}:
                index = index.noting(
                    f"Groups or an earlier run's photos make the {name} split {min(held.values())} "
                    f"to {max(held.values())} per class, not {count}."
                )
        pairs = zip(self.samples, dealt, strict=True)
        return self.with_index(index).with_samples(
            [dataclasses.replace(s, split=d.split) for s, d in pairs]
        )

    def _strata(self) -> list[Sample]:
        """With what a split should have in proportion as the target: labels, or else subsets."""
        if self.index.kind == "label":
            return self.samples
        units = collections.Counter(
            subset for subset, _ in {(s.subset, s.group or s.file) for s in self.samples}
        )
        by_subset = min(units.values()) >= _LEAST_UNITS
        return [
            dataclasses.replace(s, target=(by_subset and s.subset) or "the data")
            for s in self.samples
        ]

    def notes(self) -> list[str]:
        notes = list(self.index.notes)
        if self.index.generated:
            notes.append(
                "These images are generated, not photos: scores say nothing of real plants."
            )
        if trained := sum(sample.file in self.trained for sample in self.samples):
            unused = len(self.part(UNUSED))
            notes.append(
                f"An earlier run trained on {trained:,} of these photos or on their groups, so "
                "none of those is in a validation or test score."
                + (f" {unused:,} that your split holds out are left out." if unused else "")
            )
        if count := sum(sample.sha256 in self.selected for sample in self.part("test")):
            notes.append(f"An earlier run chose its best epoch on {count:,} of the test photos.")
        targets = self.targets()
        for name in filter(targets.get, ("val", "test")):
            if not any(sample.given_split == name for sample in self.part(name)):
                share = len(targets[name]) / len(self.samples)
                usable = "usable " * any(sample.given_split == name for sample in self.samples)
                notes.append(
                    f"The data has no {usable}{name} split, so {share:.0%} was held out for one."
                )
            absent = naturally_sorted(set(targets["train"]) - set(targets[name]))
            if absent and self.index.kind == "label":
                notes.append(f"No {name} photo is of: {in_a_line(absent)}")
        if leaked := split.leaked(self.samples):
            notes.append(
                f"Your split is kept as given, but {leaked:,} of its held-out photos share a "
                "group or their content with a photo of another split, so scores may be too high."
            )
        return notes

    def fingerprint(self) -> str:
        """Of relative paths, contents and targets, so that a copy has the same one."""
        facts = sorted((s.file, s.sha256, s.target_sha256 or s.target) for s in self.samples)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def changes_since(self, stored: Sequence[Sample]) -> list[str]:
        before, after = ({s.file: vars(s) for s in samples} for samples in (stored, self.samples))
        changes = [f"{file}: missing" for file in before if file not in after]
        for file, now in after.items():
            if not (was := before.get(file)):
                changes.append(f"{file}: new")
                continue
            changes += [
                f"{file}: {name} changed" for fact, name in _FACTS.items() if was[fact] != now[fact]
            ]
            changes += [
                f"{file}: {fact} was {was[fact]!r}, is now {now[fact]!r}"
                for fact in ("target", "group", "given_split")
                if was[fact] != now[fact]
            ]
        return changes


def read_index(config: Config) -> Index:
    data, task = config.data, TASKS[config.task]
    return sources.read(
        Request(
            data.path,
            [data.target_column] if data.target_column else task.target_columns,
            data.table,
            data.file_column,
            data.split_column,
            data.folders,
            task.target_kind,
            data.mask_ignore,
        )
    )


def hashed(index: Index, settings: Data, known: Meaning | None = None) -> Dataset:
    """Any masks have the `known` meaning, or the one that they and the `settings` point to."""
    paths = [index.root / sample.file for sample in index.samples]
    with photos.naming_all_bad(paths):
        found = photos.survey(paths)
    pairs = list(zip(index.samples, found, strict=True))
    samples = [dataclasses.replace(sample, sha256=photo.sha256) for sample, photo in pairs]
    masks = None
    if index.has_masks:
        surveys = truth.survey(
            [index.root / sample.target for sample in samples],
            known.is_smoothed_set if known else None,
        )
        truth.check_sizes(found, surveys)
        kind = index.mask_kind if settings.mask_kind == "auto" else settings.mask_kind
        known = known or deciding.decide(surveys, kind, settings.mask_classes, settings.mask_ignore)
        masks, index = (
            Truth(known, dict(zip(paths, surveys, strict=True))),
            index.noting(str(known)),
        )
        masks.pixels(found)  # Refuses a value that has no class.
        samples = [
            dataclasses.replace(s, target_sha256=m.sha256)
            for s, m in zip(samples, surveys, strict=True)
        ]
    return Dataset(index, {s.file: photo for s, photo in pairs}, masks).with_samples(samples)


def read(config: Config, ancestry: Ancestry | None = None) -> Dataset:
    """The data, not yet split."""
    ancestry, classes = ancestry or Ancestry(), config.data.classes
    index = ancestry.grouped(groups.assign(read_index(config), config.data.groups))
    if not ancestry.ties:
        return hashed(index.of_classes(classes), config.data)
    data = hashed(index, config.data)  # A photo of another class can tie a group to an ancestor.
    trained = ancestry.trained_files(data.index)
    return Dataset(
        data.index.of_classes(classes), data.photos, data.masks, trained, ancestry.selected
    )
