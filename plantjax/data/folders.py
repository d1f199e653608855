"""Class folders: DIR/<class>/*, DIR/{train,val,test}/<class>/*, or a list of them."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from plantjax.data import files
from plantjax.data.index import Index, Request, Sample, split_in_path, split_named
from plantjax.errors import UserError


def read(root: Path, request: Request) -> Index:
    if request.kind == "mask":
        raise UserError(
            f"Found no masks in {root}. Lay the data out as images/x.jpg beside masks/x.png, or "
            "as CVPPP's, or list it in labels.csv with the columns file and mask."
        )
    loose, subfolders = files.contents(root)
    splits = [folder for folder in subfolders if split_named(folder.name)]
    index = Index(root, [])
    if splits:
        for folder in splits:
            _add_classes(index, folder, split_named(folder.name))
        _pass_over(index, loose, f"directly in {root}")
        for folder in subfolders:
            if folder not in splits:
                _pass_over(index, list(files.photos_under(folder)), f"in {folder}, not a split")
    else:
        _add_classes(index, root, "")
    if request.kind == "count" and not any(sample.target.isdecimal() for sample in index.samples):
        raise UserError(
            f"Found no counts in {root}. List them in labels.csv with the columns file and count, "
            "or lay the data out as CVPPP's, or as images/ beside masks/ with a value per leaf."
        )
    if not index.samples:
        raise UserError(
            f"Found no labelled photos in {root}. Lay them out as <class>/photo.jpg or "
            "train/<class>/photo.jpg, or list them in labels.csv or in data.table."
        )
    return index


def read_listed(base: Path, names: Sequence[str]) -> Index:
    """Each folder, given relative to `base` or in full, is a class of that name."""
    folders = [Path(os.path.abspath(base / os.path.expanduser(name))) for name in names]
    for first, second in itertools.permutations(folders, 2):
        if first.name == second.name or second.is_relative_to(first):
            raise UserError(
                f"data.folders has {first} and {second}. Each folder is a class of its name, so "
                "they need different names, and neither may hold the other."
            )
    index = Index(Path(os.path.commonpath(f.parent for f in folders)), [], folders=folders)
    for folder in folders:
        if not (photos := folder.is_dir() and list(files.photos_under(folder))):
            raise UserError(f"data.folders names {folder}, which is not a folder of photos.")
        for photo in photos:
            split = split_in_path(files.relative(photo, folder))
            index.samples.append(Sample(files.relative(photo, index.root), folder.name, split))
    return index


def _add_classes(index: Index, folder: Path, split: str) -> None:
    loose, classes = files.contents(folder)
    _pass_over(index, loose, f"directly in {folder}, with no class folder")
    inner = {tuple(sub.name for sub in files.contents(each)[1]) for each in classes}
    if len(inner) == 1 and len(names := inner.pop()) > 1 and not all(map(split_named, names)):
        index.notes.append(
            f"Each class in {folder} has the same subfolders, such as {names[0]}. If those are "
            "the classes, point data.path one level down."
        )
    for class_folder in classes:
        photos = list(files.photos_under(class_folder))
        if not photos:
            index.notes.append(f"{class_folder} holds no photos.")
        for photo in photos:
            index.samples.append(
                Sample(files.relative(photo, index.root), class_folder.name, split)
            )


def _pass_over(index: Index, photos: list[Path], where: str) -> None:
    if photos:
        index.notes.append(f"Left out {len(photos):,} photos {where}.")
