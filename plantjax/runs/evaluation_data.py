"""The labelled photos on which a finished run may be scored."""

import dataclasses
import os
from pathlib import Path

from plantjax.core import console
from plantjax.core.errors import UserError, indented_list
from plantjax.data import loading, sources
from plantjax.data.dataset import Dataset
from plantjax.data.index import Index
from plantjax.data.request import Request
from plantjax.data.splits import conflicts, groups, notes
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest

Location = str | os.PathLike[str]


def as_stored(folder: RunFolder, manifest: Manifest, root: Path | None = None) -> Index:
    """All the run's photos, where they were or under `root`. They need not be there."""
    root = root or Path(folder.read_outcome()["data_root"])
    listed = [root / name for name in manifest.data.get("folders", ())]
    samples, table = folder.read_split(), manifest.data.get("table", "")
    has_masks = any(sample.target_sha256 for sample in samples)
    return Index(root, samples, folders=listed, has_masks=has_masks, table=table)


def own_split(
    folder: RunFolder, manifest: Manifest, split: str, data: Location | None, most: int = 0
) -> Dataset:
    """One of the run's splits, where it was or in the copy `data`; or at `most` so many of it."""
    request, root = manifest.request(), None
    if data is not None:
        root = _root_in(folder, manifest, data)
    elif sources.is_fetched(request.path) and not request.folders:
        root = sources.read(request).root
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
    found = loading.opened(index, request)
    if changes := found.changes_since(samples):
        raise UserError(
            f"These are not the photos that the run was scored on:{indented_list(changes)}"
        )
    return found


def _root_in(folder: RunFolder, manifest: Manifest, data: Location) -> Path:
    """Where the run's files are, in a copy that may be wrapped or be named by its table."""
    root = Path(data).expanduser().absolute()
    if manifest.config.data.folders or (root / folder.read_split()[0].file).exists():
        return root
    return sources.read(_elsewhere(manifest.request(), data)).root


def unseen_data(
    folder: RunFolder, manifest: Manifest, data: Location, skip_unreadable: bool
) -> Dataset:
    """The test split of `data`, or all of it, without what the model has been trained on."""
    original, ancestry = manifest.request(), folder.read_trained_on(manifest)
    request = dataclasses.replace(
        _elsewhere(original, data),
        target=original.target.for_new_data(),
        classes=(),
        # The run's own groups come with its ancestry.
        groups=groups.NONE if original.groups.lower() == groups.NONE else "",
        mask_orientation="auto",
        skip_unreadable=skip_unreadable,
    )

    def read(request: Request) -> Dataset:
        return loading.opened(loading.grouped(sources.read(request), request, ancestry), request)

    found = loading.readable(read, request, remedy="--skip-unreadable")
    found = loading.with_near_duplicates(found) if request.find_copies else found
    found = loading.with_ancestry(found, ancestry, find_copies=request.find_copies)
    index = found.index
    if original.classes or original.folders:  # The run was trained on a choice of classes.
        index = index.only_classes(set(map(index.class_of, index.samples)) & set(manifest.classes))
    conflicting = set().union(*conflicts.find(index, found.photos, found.near_duplicates.copies))
    for note in (*index.notes, *notes.on_conflicts(list(conflicting))):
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
    for note in notes.on_familiar(sum(s.file in found.familiar for s in left.samples)):
        console.say(note)
    return found.with_index(left)


def _elsewhere(request: Request, data: Location) -> Request:
    """For other data, with the run's own column names, and its table's name if that is there."""
    table = Path(request.table or request.path).name
    table = table if Path(data, table).is_file() else ""
    return dataclasses.replace(request, path=os.fspath(data), table=table, folders=())
