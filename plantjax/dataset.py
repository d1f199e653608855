"""A run's data as its config describes it: indexed, grouped, hashed and split."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from plantjax.config.schema import Config, Data
from plantjax.data import (
    cache,
    files,
    groups,
    inferred_groups,
    leaks,
    look_alikes,
    photos,
    signatures,
    sources,
)
from plantjax.data.ancestry import Ancestry
from plantjax.data.index import FOLD, GAP, PARTS, SPLITS, Index, Request, Sample
from plantjax.data.look_alikes import LookAlikes
from plantjax.data.masks import deciding, truth
from plantjax.data.masks.meaning import Meaning
from plantjax.data.masks.truth import Truth
from plantjax.data.masks.values import Survey
from plantjax.data.photos import Photo, UnreadablePhotos
from plantjax.errors import UserError, listing
from plantjax.preprocessing import Reading
from plantjax.tasks import TASKS
from plantjax.tasks.task import Problem

_FACTS = {"sha256": "content", "target_sha256": "mask"}


@dataclasses.dataclass(frozen=True)
class Decisions:
    """What a run decided about its data when it began."""

    reading: Reading
    meaning: Meaning | None


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    photos: dict[str, Photo]  # By sample's file.
    masks: Truth | None = None  # If they are the targets.
    trained: frozenset[str] = frozenset()  # Files that the run's ancestors have trained on,
    selected: frozenset[str] = frozenset()  # and contents on which they chose their epochs.
    familiar: frozenset[str] = frozenset()  # Files that may be of groups that they trained on.
    look_alikes: LookAlikes = dataclasses.field(default_factory=LookAlikes)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # Each file's fault.
    validates_as_given: bool = False  # Whether epochs are judged on leaked photos in any case.

    @property
    def samples(self) -> list[Sample]:
        return self.index.samples

    @property
    def paths(self) -> list[Path]:
        return [photo.path for photo in self.photos_of(self.samples)]

    @property
    def reading(self) -> Reading:
        return next(iter(self.photos.values())).reading

    @property
    def validation_leaks(self) -> bool:
        return any(sample.leak for sample in self.stored("val"))

    def part(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    @property
    def parts(self) -> list[str]:
        return [name for name in PARTS if name in SPLITS or self.part(name)]

    def stored(self, name: str) -> list[Sample]:
        """The rows of a split's arrays. Training's are the same in every fold, which share them."""
        if name == "train":
            return [sample for sample in self.samples if sample.split in (name, FOLD, GAP)]
        return self.part(name) if self.validates_as_given else leaks.headline(self.part(name))

    def photos_of(self, samples: Sequence[Sample]) -> list[Photo]:
        return [self.photos[sample.file] for sample in samples]

    def signatures(self) -> np.ndarray:
        """uint8 [N, 32, 32], by which near-duplicates of the samples are known."""
        return signatures.of(self.thumbnails())

    def thumbnails(self) -> np.ndarray:
        """uint8 [N, 32, 32, 3] of the samples, from the one cache entry of all that was read."""
        rows = {file: row for row, file in enumerate(self.photos)}
        return cache.thumbnails(list(self.photos.values()))[[rows[s.file] for s in self.samples]]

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


def read_index(config: Config, unreadable: Collection[Path] = ()) -> Index:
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
            unreadable,
        )
    )


def grouped(index: Index, source: str, ancestry: Ancestry, classes: Sequence[str] = ()) -> Index:
    """By `source`, which is data.groups; or else as an earlier run was, or as can be inferred."""
    index = groups.assign(index, source)
    if source.lower() == groups.NONE:
        return index
    refusals = [*index.refusals, *groups.too_few_matched(index.of_classes(classes), source)]
    return inferred_groups.inferred(ancestry.grouped(dataclasses.replace(index, refusals=refusals)))


def hashed(index: Index, settings: Data, decided: Decisions | None = None) -> Dataset:
    """Read as a run has `decided`, or as the files and the `settings` point to."""
    known = decided.meaning if decided else None
    paths = [index.root / sample.file for sample in index.samples]
    found = photos.survey(paths, decided.reading if decided else None)
    if not decided and (bits := found[0].reading.bits):
        index = index.noting(
            f"The 16-bit photos use {bits} bits, and are read so in prediction too: "
            f"{2**bits - 1:,} is white."
        )
    pairs = list(zip(index.samples, found, strict=True))
    data = Dataset(index, {sample.file: photo for sample, photo in pairs})
    if not index.has_masks:
        return data.with_samples([dataclasses.replace(s, sha256=p.sha256) for s, p in pairs])

    def decide(surveys: Sequence[Survey]) -> Meaning:
        kind = index.mask_kind if settings.mask_kind == "auto" else settings.mask_kind
        meaning = deciding.decide(surveys, kind, settings.mask_classes, settings.mask_ignore)
        return dataclasses.replace(meaning, orientation=settings.mask_orientation)

    masks = truth.of(found, [index.root / s.target for s in index.samples], known, decide)
    samples = [
        dataclasses.replace(s, sha256=p.sha256, target_sha256=masks.surveys[p.path].sha256)
        for s, p in pairs
    ]
    noted = index.noting(str(masks.meaning))
    return dataclasses.replace(data, index=noted, masks=masks).with_samples(samples)


def readable(load: Callable[[Collection[Path]], Dataset], *, skip: bool, remedy: str) -> Dataset:
    """What `load` gives without certain files, once every photo and mask in it can be decoded.

    Each pass over the files meets faults of its own, so it goes on until it knows them all.
    """
    faults: dict[Path, str] = {}
    while True:
        try:
            data = load(faults.keys())
            cache.thumbnails(data.photos_of(data.samples))
            break
        except UnreadablePhotos as error:
            if error.faults.keys() <= faults.keys():
                raise
            faults = dict(sorted((faults | error.faults).items()))
        except UserError as error:
            if not faults:
                raise
            raise UnreadablePhotos(faults, f"\nWithout them: {error}") from error
    if not faults:
        return data
    if not skip:
        raise UnreadablePhotos(faults, f"\nReplace or remove them, or skip them with {remedy}.")
    lines = [f"{path}: {fault}" for path, fault in faults.items()]
    return dataclasses.replace(
        data,
        index=data.index.noting(f"Skipped {len(faults):,} unreadable files:{listing(lines, 5)}"),
        skipped={files.relative(path, data.index.root): why for path, why in faults.items()},
    )


def with_look_alikes(data: Dataset, settings: Data) -> Dataset:
    if not settings.find_copies:
        return data
    own = data.photos_of(data.samples)
    samples, found = look_alikes.find(data.index, own)
    if any(guessed_groups_across(samples)):
        # A group hides its series. If that is a guess, frames on two sides must still be found.
        plain = [dataclasses.replace(s, group="") if s.inferred else s for s in data.samples]
        _, ungrouped = look_alikes.find(data.with_samples(plain).index, own)
        found = dataclasses.replace(found, neighbours=ungrouped.neighbours)
    return dataclasses.replace(data, look_alikes=found).with_samples(samples)


def guessed_groups_across(samples: Sequence[Sample]) -> list[Sample]:
    """Photos that the data holds out, though its training photos have their guessed group."""
    guessed = [sample for sample in samples if sample.inferred and sample.group != sample.source]
    trained = {sample.group.casefold() for sample in guessed if sample.given_split == "train"}
    return [s for s in guessed if s.given_split != "train" and s.group.casefold() in trained]


def with_ancestry(data: Dataset, ancestry: Ancestry, settings: Data) -> Dataset:
    """Knowing which of its photos earlier runs have seen."""
    copies: set[str] = set()
    if settings.find_copies and len(ancestry.signatures):
        are_copies = signatures.copies(ancestry.signatures, data.signatures())
        copies = {sample.file for sample in itertools.compress(data.samples, are_copies)}
    trained = ancestry.trained_files(data.index, copies)
    familiar = ancestry.familiar_files(data.index) - trained
    return dataclasses.replace(data, trained=trained, familiar=familiar, selected=ancestry.selected)


def read(
    config: Config, ancestry: Ancestry | None = None, decided: Decisions | None = None
) -> Dataset:
    """The data, not yet split. A run that has `decided` has its split, and seeks no copies."""
    ancestry, settings = ancestry or Ancestry(), config.data

    def load(unreadable: Collection[Path]) -> Dataset:
        index = grouped(read_index(config, unreadable), settings.groups, ancestry, settings.classes)
        # A photo of another class can tie a group to an ancestor.
        index = index if ancestry.ties else index.of_classes(settings.classes)
        return hashed(index, settings, decided)

    data = readable(load, skip=settings.skip_unreadable, remedy="--config.data.skip_unreadable")
    data = with_ancestry(data if decided else with_look_alikes(data, settings), ancestry, settings)
    return data.with_index(data.index.of_classes(settings.classes))


class RememberingReader:
    """Like `read`, for runs in a row on the same data, which is then hashed once."""

    def __init__(self) -> None:
        self._last: tuple[object, Dataset] | None = None

    def __call__(self, config: Config, ancestry: Ancestry, decided: Decisions | None) -> Dataset:
        key = config.task, dataclasses.replace(config.data, fold=0), ancestry, decided
        if not self._last or self._last[0] != key:
            self._last = key, read(config, ancestry, decided)
        return self._last[1]
