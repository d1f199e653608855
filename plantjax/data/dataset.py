"""A data set as a run sees it: its photos, their targets and their splits."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plantjax.augment.preprocessing import DecodeOptions
from plantjax.data.images import cache
from plantjax.data.images.photos import Photo
from plantjax.data.index import ALL_SPLITS, FOLD, GAP, SPLITS, Index, Sample
from plantjax.data.splits import leaks, signatures
from plantjax.data.splits.near_duplicates import NearDuplicates
from plantjax.data.targets import Labelled, Target

_FACTS = {"sha256": "content", "target_sha256": "mask"}


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    photos: dict[str, Photo]  # By sample's file.
    target: Target
    trained: frozenset[str] = frozenset()  # Files that the run's ancestors have trained on,
    selected: frozenset[str] = frozenset()  # and contents on which they chose their epochs.
    familiar: frozenset[str] = frozenset()  # Files that may be of groups that they trained on.
    near_duplicates: NearDuplicates = dataclasses.field(default_factory=NearDuplicates)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # Each file's fault.
    validates_as_given: bool = False  # Whether epochs are judged on leaked photos in any case.

    @property
    def samples(self) -> list[Sample]:
        return self.index.samples

    @property
    def paths(self) -> list[Path]:
        return [photo.path for photo in self.photos_of(self.samples)]

    @property
    def reading(self) -> DecodeOptions:
        return next(iter(self.photos.values())).reading

    @property
    def validation_leaks(self) -> bool:
        return any(sample.leak for sample in self.array_samples("val"))

    def samples_in(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    @property
    def split_names(self) -> list[str]:
        return [name for name in ALL_SPLITS if name in SPLITS or self.samples_in(name)]

    def array_samples(self, name: str) -> list[Sample]:
        """The rows of a split's arrays. Training's are the same in every fold, which share them."""
        if name == "train":
            return [sample for sample in self.samples if sample.split in (name, FOLD, GAP)]
        return (
            self.samples_in(name)
            if self.validates_as_given
            else leaks.headline(self.samples_in(name))
        )

    def photos_of(self, samples: Sequence[Sample]) -> list[Photo]:
        return [self.photos[sample.file] for sample in samples]

    def signatures(self) -> np.ndarray:
        """uint8 [N, 32, 32], by which near-duplicates of the samples are known."""
        return signatures.of(self.thumbnails())

    def thumbnails(self) -> np.ndarray:
        """uint8 [N, 32, 32, 3] of the samples, from the one cache entry of all that was read."""
        rows = {file: row for row, file in enumerate(self.photos)}
        return cache.thumbnails(list(self.photos.values()))[[rows[s.file] for s in self.samples]]

    def labelled(self, samples: Sequence[Sample], classes: Sequence[str]) -> Labelled:
        return Labelled(samples, self.photos_of(samples), classes)

    def counts(self) -> dict[str, int]:
        return {name: len(self.samples_in(name)) for name in self.split_names}

    def with_index(self, index: Index) -> "Dataset":
        return dataclasses.replace(self, index=index)

    def with_samples(self, samples: Sequence[Sample]) -> "Dataset":
        return self.with_index(dataclasses.replace(self.index, samples=list(samples)))

    def fingerprint(self) -> str:
        """Of relative paths, contents and targets, so that a copy has the same one."""
        facts = sorted((s.file, s.sha256, s.target_sha256 or s.target) for s in self.samples)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def changes_since(self, stored: Sequence[Sample], *, in_groups: bool = True) -> list[str]:
        # What is inferred may differ between versions, and is no change to the data.
        before, after = (
            {s.file: vars(s) | {"group": "" if s.inferred else s.group} for s in samples}
            for samples in (stored, self.samples)
        )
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
                for fact in ("target", "given_split", *["group"] * in_groups)
                if was[fact] != now[fact]
            ]
        return changes
