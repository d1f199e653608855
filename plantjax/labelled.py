"""The labelled photos on which a finished run may be scored."""

import dataclasses
import os
from pathlib import Path

from plantjax import console, dataset
from plantjax.config.schema import Config
from plantjax.data import groups, sources
from plantjax.data.index import Index
from plantjax.errors import UserError, listing
from plantjax.run_folder import Manifest, RunFolder

Location = str | os.PathLike[str]


def as_stored(folder: RunFolder, config: Config, root: Path | None = None) -> Index:
    """All the run's photos, where they were or under `root`. They need not be there."""
    root, samples = root or Path(folder.read_result()["data_root"]), folder.read_split()
    listed = {"".join(f"/{s.file}".partition(f"/{s.target}/")[:2])[1:] for s in samples}
    folders = [root / name for name in sorted(listed)] if config.data.folders else []
    return Index(root, samples, folders=folders)


def own(folder: RunFolder, config: Config, split: str, data: Location | None) -> Index:
    """One of the run's splits, where it was or in the copy `data`."""
    root = None
    if data is not None:
        root = Path(data).absolute() if config.data.folders else _read(config, data).root
    elif sources.is_fetched(config.data.path):
        root = dataset.read_index(config).root
    index = as_stored(folder, config, root).where(lambda sample: sample.split == split)
    if not (samples := index.samples):
        raise UserError(f"{folder.name} has no {split} split.")
    if not any((index.root / sample.file).exists() for sample in samples):
        raise UserError(
            f"The run's {split} photos, such as {samples[0].file}, are not in {index.root}. "
            f"Say where they are now with --data DIR --split {split}."
        )
    if changes := dataset.hashed(index).changes_since(samples):
        raise UserError(f"These are not the photos that the run was scored on:{listing(changes)}")
    return index


def unseen(folder: RunFolder, manifest: Manifest, data: Location) -> Index:
    """The test split of `data`, or all of it, without what the model has been trained on."""
    config, ancestry = manifest.config, folder.read_trained_on(manifest)
    index = _read(config, data)
    if config.data.classes or config.data.folders:
        index = index.of_classes({s.target for s in index.samples} & set(manifest.classes))
        if not index.samples:
            raise UserError(
                f"{os.fspath(data)} has none of the classes:{listing(manifest.classes)}"
            )
    index = dataset.hashed(ancestry.grouped(groups.assign(index, ""))).index
    trained = ancestry.trained_files(index)
    for note in index.notes:
        console.say(note)
    if any(sample.given_split == "test" for sample in index.samples):
        console.say(f"Taking the test split of {os.fspath(data)}.")
        index = index.where(lambda sample: sample.given_split == "test")

    left = index.where(lambda sample: sample.file not in trained)
    who = "the run or one that it started from" if manifest.has_ancestors else "the run"
    reason = f"{who} was trained on them or on their group"
    if not left.samples:
        raise UserError(f"No photo in {os.fspath(data)} can be scored: {reason}. Give others.")
    if count := len(index.samples) - len(left.samples):
        console.say(f"Left out {count:,} photos: {reason}.")
    selected = {sample.sha256 for sample in folder.read_split() if sample.split == "val"}
    if count := sum(sample.sha256 in selected for sample in left.samples):
        console.say(f"{count:,} of the photos are those on which the run chose its best epoch.")
    return left


def _read(config: Config, data: Location) -> Index:
    """With the run's own column names, and its table's name if that is there."""
    table = Path(config.data.table or config.data.path).name
    settings = dataclasses.replace(
        config.data,
        path=os.fspath(data),
        table=table if Path(data, table).is_file() else "",
        folders=(),
        classes=(),
    )
    return dataset.read_index(dataclasses.replace(config, data=settings))
