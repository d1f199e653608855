"""Loads the labelled photos on which a finished run is evaluated."""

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


def stored_index(folder: RunFolder, manifest: Manifest, root: Path | None = None) -> Index:
    """Builds an index from the run's split.csv, without checking that the photos exist.

    `root` defaults to where the data was during training.
    """
    root = root or Path(folder.read_outcome()["data_root"])
    listed = [root / name for name in manifest.data.get("folders", ())]
    samples, table = folder.read_split(), manifest.data.get("table", "")
    has_masks = any(sample.target_sha256 for sample in samples)
    return Index(root, samples, folders=listed, has_masks=has_masks, table=table)


def load_split(
    folder: RunFolder, manifest: Manifest, split: str, data: Location | None, limit: int = 0
) -> Dataset:
    """Loads one of the run's own splits, and checks that its photos are unchanged.

    `data` is a copy of the run's data, in case that has moved. A nonzero `limit` takes a fixed
    pseudo-random subset of that size.
    """
    request, root = manifest.request(), None
    if data is not None:
        root = _find_root(folder, manifest, data)
    elif sources.is_fetched(request.path) and not request.folders:
        root = sources.read(request).root
    index = stored_index(folder, manifest, root).filter(lambda sample: sample.split == split)
    if limit:
        subset = set(sorted(index.samples, key=lambda sample: sample.sha256)[:limit])
        index = index.filter(subset.__contains__)
    if not (samples := index.samples):
        raise UserError(f"{folder.name} has no {split} split.")
    if not any((index.root / sample.file).exists() for sample in samples):
        raise UserError(
            f"The run's {split} photos, such as {samples[0].file}, are not in {index.root}. "
            "Say where the data is now with --data DIR"
            + (f" --split {split}." if split != "train" else ".")
        )
    dataset = loading.scan_files(index, request)
    if changes := dataset.changes_since(samples):
        raise UserError(
            f"These are not the photos that the run was scored on:{indented_list(changes)}"
        )
    return dataset


def _find_root(folder: RunFolder, manifest: Manifest, data: Location) -> Path:
    """Finds the root of a copy of the run's data. `data` may be an outer folder or a table."""
    root = Path(data).expanduser().absolute()
    if manifest.config.data.folders or (root / folder.read_split()[0].file).exists():
        return root
    return sources.read(_redirected(manifest.request(), data)).root


def load_unseen(
    folder: RunFolder, manifest: Manifest, data: Location, skip_unreadable: bool
) -> Dataset:
    """Loads the test split of `data`, or all of it, leaving out photos seen in training."""
    original, ancestry = manifest.request(), folder.read_full_ancestry(manifest)
    request = dataclasses.replace(
        _redirected(original, data),
        target=original.target.for_new_data(),
        classes=(),
        # The groups that the run was trained with are applied through `ancestry`.
        groups=groups.NONE if original.groups.lower() == groups.NONE else "",
        mask_orientation="auto",
        skip_unreadable=skip_unreadable,
    )

    def read(request: Request) -> Dataset:
        return loading.scan_files(
            loading.assign_groups(sources.read(request), request, ancestry), request
        )

    dataset = loading.require_readable(read, request, remedy="--skip-unreadable")
    dataset = loading.with_near_duplicates(dataset) if request.find_copies else dataset
    dataset = loading.with_ancestry(dataset, ancestry, find_copies=request.find_copies)
    index = dataset.index
    if original.classes or original.folders:  # The run was trained on a subset of the classes.
        index = index.only_classes(set(map(index.class_of, index.samples)) & set(manifest.classes))
    conflicting = set().union(
        *conflicts.find(index, dataset.photos, dataset.near_duplicates.copies)
    )
    for note in (*index.notes, *notes.on_conflicts(list(conflicting))):
        console.say(note)
    index = index.filter(lambda sample: sample not in conflicting)
    if any(sample.given_split == "test" for sample in index.samples):
        console.say(f"Taking the test split of {os.fspath(data)}.")
        index = index.filter(lambda sample: sample.given_split == "test")

    unseen = index.filter(lambda sample: sample.file not in dataset.trained)
    subject = "the run or one that it builds on" if manifest.has_ancestors else "the run"
    reason = f"{subject} was trained on them, on copies or on their group"
    if not unseen.samples:
        raise UserError(f"No photo in {os.fspath(data)} can be scored: {reason}. Give others.")
    if count := len(index.samples) - len(unseen.samples):
        console.say(f"Left out {count:,} photos: {reason}.")
    if count := sum(sample.sha256 in ancestry.selected for sample in unseen.samples):
        console.say(f"{count:,} of the photos are those on which {subject} chose its best epoch.")
    for note in notes.on_familiar(sum(s.file in dataset.familiar for s in unseen.samples)):
        console.say(note)
    return dataset.with_index(unseen)


def _redirected(request: Request, data: Location) -> Request:
    """Points `request` at `data`. The run's table name is kept only if `data` has that file."""
    table = Path(request.table or request.path).name
    table = table if Path(data, table).is_file() else ""
    return dataclasses.replace(request, path=os.fspath(data), table=table, folders=())
