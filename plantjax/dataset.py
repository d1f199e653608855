"""A run's data as its config describes it: indexed, grouped, hashed and split."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from plantjax.config.schema import Config
from plantjax.data import groups, photos, sources, split
from plantjax.data.ancestry import Ancestry
from plantjax.data.index import SPLITS, UNUSED, Index, Request, Sample
from plantjax.data.photos import Photo
from plantjax.naming import in_a_line, naturally_sorted
from plantjax.tasks import TASKS


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    photos: dict[str, Photo]  # By sample's file.
    trained: frozenset[str] = frozenset()  # Files that the run's ancestors have trained on.

    @property
    def samples(self) -> list[Sample]:
        return self.index.samples

    @property
    def paths(self) -> list[Path]:
        return [photo.path for photo in self.photos.values()]

    def part(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def part_photos(self, name: str) -> list[Photo]:
        return [self.photos[sample.file] for sample in self.part(name)]

    def targets(self) -> dict[str, list[str]]:
        return {name: [sample.target for sample in self.part(name)] for name in SPLITS}

    def counts(self) -> dict[str, int]:
        return {name: len(self.part(name)) for name in SPLITS}

    def with_samples(self, samples: Sequence[Sample]) -> "Dataset":
        index = dataclasses.replace(self.index, samples=list(samples))
        return dataclasses.replace(self, index=index)

    def with_new_split(self, config: Config) -> "Dataset":
        data = config.data
        fractions = {"val": data.val_fraction, "test": data.test_fraction}
        per_class = {"val": data.val_per_class, "test": data.test_per_class}
        return self.with_samples(
            split.assign(self.samples, fractions, data.split_seed, per_class, self.trained)
        )

    def notes(self) -> list[str]:
        notes = list(self.index.notes)
        if self.index.generated:
            notes.append(
                "These images are generated, not photos: scores say nothing of real plants."
            )
        if self.trained:
            unused = len(self.part(UNUSED))
            notes.append(
                f"An earlier run trained on {len(self.trained):,} of these photos or on their "
                "groups, so none of those is in a validation or test score."
                + (f" {unused:,} that your split holds out are left out." if unused else "")
            )
        targets = self.targets()
        for name in filter(targets.get, ("val", "test")):
            if not any(sample.given_split == name for sample in self.part(name)):
                share = len(targets[name]) / len(self.samples)
                notes.append(f"The data has no {name} split, so {share:.0%} was held out for one.")
            if absent := naturally_sorted(set(targets["train"]) - set(targets[name])):
                notes.append(f"No {name} photo is of: {in_a_line(absent)}")
        if leaked := split.leaked(self.samples):
            notes.append(
                f"Your split is kept as given, but {leaked:,} of its held-out photos share a "
                "group or their content with a photo of another split, so scores may be too high."
            )
        return notes

    def fingerprint(self) -> str:
        """Of relative paths, contents and targets, so that a copy has the same one."""
        facts = sorted((sample.file, sample.sha256, sample.target) for sample in self.samples)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def changes_since(self, stored: Sequence[Sample]) -> list[str]:
        before, after = ({s.file: s for s in samples} for samples in (stored, self.samples))
        changes = [f"{file}: missing" for file in before if file not in after]
        for file, now in after.items():
            if file not in before:
                changes.append(f"{file}: new")
            elif before[file].sha256 != now.sha256:
                changes.append(f"{file}: content changed")
            else:
                changes += [
                    f"{file}: {fact} was {was!r}, is now {getattr(now, fact)!r}"
                    for fact in ("target", "group", "given_split")
                    if (was := getattr(before[file], fact)) != getattr(now, fact)
                ]
        return changes


def read_index(config: Config) -> Index:
    data = config.data
    columns = [data.target_column] if data.target_column else TASKS[config.task].target_columns
    return sources.read(
        Request(
            data.path,
            columns,
            data.table,
            data.file_column,
            data.split_column,
            data.folders,
            data.classes,
        )
    )


def hashed(index: Index) -> Dataset:
    paths = [index.root / sample.file for sample in index.samples]
    with photos.naming_all_bad(paths):
        found = photos.survey(paths)
    pairs = list(zip(index.samples, found, strict=True))
    dataset = Dataset(index, {sample.file: photo for sample, photo in pairs})
    return dataset.with_samples([dataclasses.replace(s, sha256=photo.sha256) for s, photo in pairs])


def read(config: Config, ancestry: Ancestry | None = None) -> Dataset:
    """The data, not yet split."""
    ancestry = ancestry or Ancestry()
    data = hashed(ancestry.grouped(groups.assign(read_index(config), config.data.groups)))
    return dataclasses.replace(data, trained=ancestry.trained_files(data.index))
