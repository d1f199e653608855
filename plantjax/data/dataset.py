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

_HASH_FIELDS = {"sha256": "content", "target_sha256": "mask"}


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    photos: dict[str, Photo]  # Keyed by `Sample.file`.
    target: Target
    # What was seen by the earlier runs from whose weights this run starts.
    trained: frozenset[str] = frozenset()  # Files that they trained on.
    selected: frozenset[str] = frozenset()  # Hashes of the photos that chose their best epochs.
    familiar: frozenset[str] = frozenset()  # Files that may share a group with their training data.
    near_duplicates: NearDuplicates = dataclasses.field(default_factory=NearDuplicates)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # Unreadable file -> error.
    validates_as_given: bool = False  # Whether validation always includes leaked photos.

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
        """Returns the samples in a split's cached arrays. All folds share one training array."""
        if name == "train":
            return [sample for sample in self.samples if sample.split in (name, FOLD, GAP)]
        samples = self.samples_in(name)
        return samples if self.validates_as_given else leaks.headline(samples)

    def photos_of(self, samples: Sequence[Sample]) -> list[Photo]:
        return [self.photos[sample.file] for sample in samples]

    def signatures(self) -> np.ndarray:
        """Returns the samples' signatures for near-duplicate search: uint8 [N, 32, 32]."""
        return signatures.from_thumbnails(self.thumbnails())

    def thumbnails(self) -> np.ndarray:
        """Returns uint8 [N, 32, 32, 3], taken from the one cache entry that covers all `photos`."""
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
        """Hashes relative paths, contents and targets, so that a copy of the data hashes alike."""
        entries = sorted((s.file, s.sha256, s.target_sha256 or s.target) for s in self.samples)
        return hashlib.sha256(ascii(entries).encode()).hexdigest()

    def changes_since(self, stored: Sequence[Sample], *, in_groups: bool = True) -> list[str]:
        """Describes each difference between the `stored` samples and the current ones."""
        # Inferred groups may differ between versions of plantjax, so they are not compared.
        before, after = (
            {s.file: vars(s) | {"group": "" if s.inferred else s.group} for s in samples}
            for samples in (stored, self.samples)
        )
        fields = ["target", "given_split", "group"] if in_groups else ["target", "given_split"]
        changes = [f"{file}: missing" for file in before if file not in after]
        for file, new in after.items():
            if not (old := before.get(file)):
                changes.append(f"{file}: new")
                continue
            changes += [
                f"{file}: {name} changed"
                for field, name in _HASH_FIELDS.items()
                if old[field] != new[field]
            ]
            changes += [
                f"{file}: {field} was {old[field]!r}, is now {new[field]!r}"
                for field in fields
                if old[field] != new[field]
            ]
        return changes
