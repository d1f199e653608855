"""A run's data as its config describes it: indexed, grouped, hashed and split."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from plantjax.config.schema import Config, Data
from plantjax.data import groups, look_alikes, photos, sources
from plantjax.data.ancestry import Ancestry
from plantjax.data.index import FOLD, GAP, PARTS, SPLITS, Index, Request, Sample
from plantjax.data.look_alikes import LookAlikes
from plantjax.data.masks import deciding, truth
from plantjax.data.masks.meaning import Meaning
from plantjax.data.masks.truth import Truth
from plantjax.data.photos import Photo
from plantjax.tasks import TASKS
from plantjax.tasks.task import Problem

_FACTS = {"sha256": "content", "target_sha256": "mask"}


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    photos: dict[str, Photo]  # By sample's file.
    masks: Truth | None = None  # If they are the targets.
    trained: frozenset[str] = frozenset()  # Files that the run's ancestors have trained on,
    selected: frozenset[str] = frozenset()  # and contents on which they chose their epochs.
    look_alikes: LookAlikes = dataclasses.field(default_factory=LookAlikes)

    @property
    def samples(self) -> list[Sample]:
        return self.index.samples

    @property
    def paths(self) -> list[Path]:
        return [self.photos[sample.file].path for sample in self.samples]

    def part(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    @property
    def parts(self) -> list[str]:
        return [name for name in PARTS if name in SPLITS or self.part(name)]

    def stored(self, name: str) -> list[Sample]:
        """The rows of a split's arrays. Training's are the same in every fold, which share them."""
        names = (name, FOLD, GAP) if name == "train" else (name,)
        return [sample for sample in self.samples if sample.split in names]

    def photos_of(self, samples: Sequence[Sample]) -> list[Photo]:
        return [self.photos[sample.file] for sample in samples]

    def targets(self) -> dict[str, list[str]]:
        return {name: [sample.target for sample in self.part(name)] for name in self.parts}

    def counts(self) -> dict[str, int]:
        return {name: len(self.part(name)) for name in self.parts}

    def problem(self, config: Config) -> Problem:
        masks, train = self.masks, config.train
        pixels = (
            {n: masks.pixels(self.photos_of(self.part(n))) for n in self.parts} if masks else {}
        )
        return Problem(
            self.targets(), pixels, train.mask_loss, train.label_smoothing, train.class_weighting
        )

    def with_index(self, index: Index) -> "Dataset":
        return dataclasses.replace(self, index=index)

    def with_samples(self, samples: Sequence[Sample]) -> "Dataset":
        return self.with_index(dataclasses.replace(self.index, samples=list(samples)))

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


def with_look_alikes(data: Dataset, settings: Data) -> Dataset:
    if not settings.find_copies:
        return data
    samples, found = look_alikes.find(data.index, data.photos_of(data.samples))
    return dataclasses.replace(data, look_alikes=found).with_samples(samples)


def read(config: Config, ancestry: Ancestry | None = None) -> Dataset:
    """The data, not yet split."""
    ancestry, settings = ancestry or Ancestry(), config.data
    index = ancestry.grouped(groups.assign(read_index(config), settings.groups))
    # A photo of another class can tie a group to an ancestor.
    data = hashed(index if ancestry.ties else index.of_classes(settings.classes), settings)
    data = with_look_alikes(data, settings)
    return dataclasses.replace(
        data,
        index=data.index.of_classes(settings.classes),
        trained=ancestry.trained_files(data.index),
        selected=ancestry.selected,
    )


class RememberingReader:
    """Like `read`, for runs in a row on the same data, which is then hashed once."""

    def __init__(self) -> None:
        self._last: tuple[object, Dataset] | None = None

    def __call__(self, config: Config, ancestry: Ancestry) -> Dataset:
        key = config.task, dataclasses.replace(config.data, fold=0), ancestry
        if not self._last or self._last[0] != key:
            self._last = key, read(config, ancestry)
        return self._last[1]
