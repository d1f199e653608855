"""The labelled photos on which a finished run may be scored."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path

from plantjax import console, dataset, split_notes
from plantjax.config.schema import Config
from plantjax.data import conflicts, groups, sources
from plantjax.data.index import Index
from plantjax.dataset import Dataset
from plantjax.errors import UserError, listing
from plantjax.run_folder import Manifest, RunFolder

Location = str | os.PathLike[str]


def as_stored(folder: RunFolder, manifest: Manifest, root: Path | None = None) -> Index:
    """All the run's photos, where they were or under `root`. They need not be there."""
    root = root or Path(folder.read_outcome()["data_root"])
    listed = [root / name for name in manifest.data.get("folders", ())]
    has_masks, table = bool(manifest.mask_meaning), manifest.data.get("table", "")
    return Index(root, folder.read_split(), folders=listed, has_masks=has_masks, table=table)


def own(
    folder: RunFolder, manifest: Manifest, split: str, data: Location | None, most: int = 0
) -> Dataset:
    """One of the run's splits, where it was or in the copy `data`; or at `most` so many of it."""
    config, root = manifest.config, None
    if data is not None:
        root = _root_in(folder, manifest, data)
    elif sources.is_fetched(config.data.path) and not config.data.folders:
        root = dataset.read_index(config).root
    index = as_stored(folder, manifest, root).where(lambda sample: sample.split == split)
    if most:
        drawn = set(sorted(index.samples, key=lambda sample: sample.sha256)[:most])
        index = index.where(drawn.__contains__)
    if not (samples := index.samples):
        raise UserError(f"{folder.name} has no {split} split.")
    if not any((index.root / sample.file).exists() for sample in samples):
        raise UserError(
            f"The run's {split} photos, such as {samples[0].file}, are not in {index.root}. "
            "Say where the data is now with --data DIR"
            + (f" --split {split}." if split != "train" else ".")
        )
    found = dataset.hashed(index, config.data, manifest.decisions)
    if changes := found.changes_since(samples):
        raise UserError(f"These are not the photos that the run was scored on:{listing(changes)}")
    return found


def _root_in(folder: RunFolder, manifest: Manifest, data: Location) -> Path:
    """Where the run's files are, in a copy that may be wrapped or be named by its table."""
    root = Path(data).expanduser().absolute()
    if manifest.config.data.folders or (root / folder.read_split()[0].file).exists():
        return root
    return _read(manifest.config, data).root


def unseen(folder: RunFolder, manifest: Manifest, data: Location, skip_unreadable: bool) -> Dataset:
    """The test split of `data`, or all of it, without what the model has been trained on."""
    config, ancestry = manifest.config, folder.read_trained_on(manifest)
    # Plant and background can be told afresh; a class only by the value that it had in training.
    if known := manifest.mask_meaning:
        known = dataclasses.replace(known, orientation="auto")
    settings = dataclasses.replace(config.data, mask_orientation="auto")
    decided = dataclasses.replace(
        manifest.decisions, meaning=known if known and known.other is None else None
    )
    # The run's own groups come with its ancestry.
    source = groups.NONE if config.data.groups.lower() == groups.NONE else ""

    def load(unreadable: Collection[Path]) -> Dataset:
        index = dataset.grouped(_read(config, data, unreadable), source, ancestry)
        return dataset.hashed(index, settings, decided)

    found = dataset.readable(load, skip=skip_unreadable, remedy="--skip-unreadable")
    if found.masks and found.masks.meaning.classes != tuple(manifest.classes):
        raise UserError(
            f"The masks in {os.fspath(data)} have other classes than the run's:"
            f"{listing(manifest.classes)}"
        )
    found = dataset.with_ancestry(dataset.with_look_alikes(found, settings), ancestry, settings)
    index = found.index
    if index.kind == "label" and (config.data.classes or config.data.folders):
        index = index.of_classes({s.target for s in index.samples} & set(manifest.classes))
    conflicting = set().union(*conflicts.find(index, found.photos, found.look_alikes.copies))
    for note in (*index.notes, *split_notes.on_conflicts(list(conflicting))):
        console.say(note)
    index = index.where(lambda sample: sample not in conflicting)
    if any(sample.given_split == "test" for sample in index.samples):
        console.say(f"Taking the test split of {os.fspath(data)}.")
        index = index.where(lambda sample: sample.given_split == "test")

    left = index.where(lambda sample: sample.file not in found.trained)
    who = "the run or one that it builds on" if manifest.has_ancestors else "the run"
    reason = f"{who} was trained on them, on copies or on their group"
    if not left.samples:
        raise UserError(f"No photo in {os.fspath(data)} can be scored: {reason}. Give others.")
    if count := len(index.samples) - len(left.samples):
        console.say(f"Left out {count:,} photos: {reason}.")
    if count := sum(sample.sha256 in ancestry.selected for sample in left.samples):
        console.say(f"{count:,} of the photos are those on which {who} chose its best epoch.")
    for note in split_notes.on_familiar(sum(s.file in found.familiar for s in left.samples)):
        console.say(note)
    return found.with_index(left)


def _read(config: Config, data: Location, unreadable: Collection[Path] = ()) -> Index:
    """With the run's own column names, and its table's name if that is there."""
    table = Path(config.data.table or config.data.path).name
    settings = dataclasses.replace(
        config.data,
        path=os.fspath(data),
        table=table if Path(data, table).is_file() else "",
        folders=(),
    )
    return dataset.read_index(dataclasses.replace(config, data=settings), unreadable)
