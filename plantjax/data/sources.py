"""Resolves data.path, detects its layout and reads it into an `Index`."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from plantjax.core import storage
from plantjax.core.errors import UserError
from plantjax.data import generated
from plantjax.data.images import files
from plantjax.data.index import Index, Sample, parse_split_name, split_in_path
from plantjax.data.layouts import class_folders, cvppp, mask_folders, plantvillage, tables, tfds
from plantjax.data.request import Request

# "scheme:name" puts a data set in the cache, from where it is read like any other folder.
SCHEMES: dict[str, Callable[[str], Path]] = {
    "tfds": tfds.fetch,
    "release": plantvillage.fetch,
    "generated": generated.fetch,
}

# Tried in order; a layout returns None for a folder that is not of its kind.
LAYOUTS: dict[str, Callable[[Path, Request], Index | None]] = {
    "table": tables.read,
    "mask folders": mask_folders.read,
    "cvppp": cvppp.read,
    "plantvillage": plantvillage.read,
    "class folders": class_folders.read,
}


def is_fetched(path: str) -> bool:
    scheme, colon, _ = path.partition(":")
    return bool(colon) and scheme in SCHEMES


def read(request: Request) -> Index:
    target = request.target
    index = _read_listed_folders(request) if request.folders else _read_layout(request)
    index = _drop_unreadable(
        dataclasses.replace(index, class_of=target.class_of), request.unreadable
    )
    # Top-level folders that are not classes become subsets, each with metrics of its own.
    if not any(sample.subset or target.class_of(sample) for sample in index.samples):
        index = dataclasses.replace(index, samples=list(map(_with_folder_subset, index.samples)))
    return target.parse(index, request)


def without_masks(folder: Path, images: list[Path]) -> list[Path]:
    """Filters the `images` under `folder`, dropping those that a layout would read as masks."""
    mask_dirs = [masks for _, masks in mask_folders.pairs(folder) if masks]
    stems = (
        str(path).removesuffix(cvppp.PHOTO) for path in images if path.name.endswith(cvppp.PHOTO)
    )
    companions = {stem + ending for stem in stems for ending in cvppp.COMPANIONS}
    return [
        path
        for path in images
        if str(path) not in companions and not any(map(path.is_relative_to, mask_dirs))
    ]


def _drop_unreadable(index: Index, unreadable: Collection[Path]) -> Index:
    if not unreadable:
        return index
    dropped = {files.relative(path, index.root) for path in unreadable}
    kept = index.filter(
        lambda s: s.file not in dropped and not (index.has_masks and s.target in dropped)
    )
    if not kept.samples:
        raise UserError("No photo is left once the unreadable files are skipped.")
    return kept


def _with_folder_subset(sample: Sample) -> Sample:
    """Sets the subset to the first parent folder whose name is not generic, like train/ or img/."""
    parts = sample.file.split("/")[:-1]
    candidates = (
        p
        for p in parts
        if not parse_split_name(p) and p.lower() not in (*mask_folders.IMAGES, "..")
    )
    return dataclasses.replace(sample, subset=next(candidates, ""))


def _read_listed_folders(request: Request) -> Index:
    if request.table:
        raise UserError("data.folders and data.table both give the labels. Set only one.")
    is_folder = request.path and not is_fetched(request.path)  # Ignore a default download.
    return class_folders.read_listed(_locate(request) if is_folder else Path.cwd(), request.folders)


def _read_layout(request: Request) -> Index:
    root = _locate(request)
    if root.is_file():
        request, root = dataclasses.replace(request, table=str(root)), root.parent
    if not request.table:
        root = _skip_wrappers(root)
    index = next(filter(None, (layout(root, request) for layout in LAYOUTS.values())))
    samples = index.samples
    if not any(sample.given_split for sample in samples):
        samples = [dataclasses.replace(s, given_split=split_in_path(s.file)) for s in samples]
    return dataclasses.replace(index, samples=samples, generated=generated.is_generated(root))


def _locate(request: Request) -> Path:
    if is_fetched(request.path):
        if request.table:
            raise UserError(
                f"data.table is set, but data.path is still {request.path}. "
                "Set data.path to the folder that holds the table's photos."
            )
        scheme, _, name = request.path.partition(":")
        return SCHEMES[scheme](name)
    key, path = ("data.path", request.path) if request.path else ("data.table", request.table)
    if not path:
        raise UserError(
            "No data is given. Add --config.data.path=DIR, or --config.data.folders=DIR1,DIR2."
        )
    location = Path(os.path.abspath(os.path.expanduser(path)))
    if not storage.exists(location):
        raise UserError(f"{key}={path} does not exist. Point it at your photos.")
    return location


def _skip_wrappers(root: Path) -> Path:
    """Descends through the single wrapper folders that unpacking an archive often leaves."""
    visited = set()
    while True:
        visited.add(root.resolve())
        photos, subfolders = files.contents(root)
        nonempty = list(itertools.islice(filter(files.has_photos, subfolders), 2))
        if len(nonempty) != 1 or nonempty[0].resolve() in visited:
            return root
        if _is_dataset_root(root, subfolders):
            return root
        inner_photos, inner_folders = files.contents(nonempty[0])
        holds_classes = (
            _is_dataset_root(nonempty[0], inner_folders)
            or sum(map(files.has_photos, inner_folders)) > 1
        )
        if (photos or inner_photos) and not holds_classes:
            return root  # The single subfolder is a class, not a wrapper.
        root = nonempty[0]


def _is_dataset_root(folder: Path, subfolders: Sequence[Path]) -> bool:
    has_splits = any(parse_split_name(subfolder.name) for subfolder in subfolders)
    return has_splits or plantvillage.is_release(folder) or bool(tables.default_table(folder))
