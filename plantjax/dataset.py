"""A run's data as its config describes it: indexed, grouped, hashed and split."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from plantjax.config.schema import Config, Data
from plantjax.data import cache, files, groups, look_alikes, photos, sources
from plantjax.data.ancestry import Ancestry
from plantjax.data.index import FOLD, GAP, PARTS, SPLITS, Index, Request, Sample
from plantjax.data.look_alikes import LookAlikes
from plantjax.data.masks import deciding, truth
from plantjax.data.masks.meaning import Meaning
from plantjax.data.masks.truth import Truth
from plantjax.data.masks.values import Survey
from plantjax.data.photos import Photo, UnreadablePhotos
from plantjax.errors import UserError, listing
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
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # Each file's fault.

    @property
    def samples(self) -> list[Sample]:
        return self.index.samples

    @property
    def paths(self) -> list[Path]:
        return [photo.path for photo in self.photos_of(self.samples)]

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


def hashed(index: Index, settings: Data, known: Meaning | None = None) -> Dataset:
    """Any masks have the `known` meaning, or the one that they and the `settings` point to."""
    found = photos.survey([index.root / sample.file for sample in index.samples])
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
    samples, found = look_alikes.find(data.index, data.photos_of(data.samples))
    return dataclasses.replace(data, look_alikes=found).with_samples(samples)


def read(config: Config, ancestry: Ancestry | None = None) -> Dataset:
    """The data, not yet split."""
    ancestry, settings = ancestry or Ancestry(), config.data

    def load(unreadable: Collection[Path]) -> Dataset:
        index = ancestry.grouped(groups.assign(read_index(config, unreadable), settings.groups))
        # A photo of another class can tie a group to an ancestor.
        return hashed(index if ancestry.ties else index.of_classes(settings.classes), settings)

    data = readable(load, skip=settings.skip_unreadable, remedy="--config.data.skip_unreadable")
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
