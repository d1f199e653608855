"""Class folders: DIR/<class>/*, or DIR/{train,val,test}/<class>/*."""

from pathlib import Path

from plantjax.data import files
from plantjax.data.index import SPLIT_SPELLINGS, Index, Request, Sample
from plantjax.errors import UserError


def read(root: Path, request: Request) -> Index:
    loose, subfolders = files.contents(root)
    splits = list(filter(is_split, subfolders))
    index = Index(root, [])
    if splits:
        for folder in splits:
            _add_classes(index, folder, SPLIT_SPELLINGS[folder.name.lower()])
        _pass_over(index, loose, f"directly in {root}")
        for folder in subfolders:
            if folder not in splits:
                _pass_over(index, list(files.photos_under(folder)), f"in {folder}, not a split")
    else:
        _add_classes(index, root, "")
    if not index.samples:
        raise UserError(
            f"Found no labelled photos in {root}. Lay them out as <class>/photo.jpg or "
            "train/<class>/photo.jpg, or list them in labels.csv or in data.table."
        )
    return index


def is_split(folder: Path) -> bool:
    return folder.name.lower() in SPLIT_SPELLINGS


def _add_classes(index: Index, folder: Path, split: str) -> None:
    loose, classes = files.contents(folder)
    _pass_over(index, loose, f"directly in {folder}, with no class folder")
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
