"""Class folders: DIR/<class>/*, DIR/{train,val,test}/<class>/*, or a list of them."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from plantjax.core.errors import UserError
from plantjax.core.naming import normalise_name, short_list
from plantjax.data.images import files
from plantjax.data.index import Index, Sample, parse_split_name, split_in_path
from plantjax.data.layouts import mask_folders
from plantjax.data.request import Request
from plantjax.data.targets import Format


def read(root: Path, request: Request) -> Index:
    target = request.target
    not_found = UserError(f"Found no {target.name}s in {root}. {target.layout_hint}")
    if Format.TEXT not in target.formats:
        raise not_found
    stray, subfolders = files.contents(root)
    splits = {folder: name for folder in subfolders if (name := parse_split_name(folder.name))}
    others = [folder for folder in subfolders if folder not in splits]
    index = Index(root, [])
    _note_left_out(index, stray, f"directly in {root}, with no class folder")
    if "train" not in splits.values():  # Class folders may have a test folder among them.
        _add_classes(index, root, others, "train" if splits else "")
    else:
        for folder in others:
            _note_left_out(index, list(files.photos_under(folder)), f"in {folder}, not a split")
    held_out = {}
    for folder, split in splits.items():
        stray, classes = _split_contents(folder)
        _note_left_out(index, stray, f"in {folder}, with no class folder")
        if split == "train":
            _add_classes(index, folder, classes, split)
        else:
            held_out[folder] = classes
    known_classes = {normalise_name(sample.target) for sample in index.samples}
    for folder, classes in held_out.items():
        # Some tools need unlabelled photos in a dummy class folder, such as test/unknown/.
        nonempty = list(itertools.islice(filter(files.has_photos, classes), 2))
        if (
            known_classes
            and len(nonempty) == 1
            and normalise_name(nonempty[0].name) not in known_classes
        ):
            _note_left_out(
                index, list(files.photos_under(folder)), f"in {nonempty[0]}, not a class"
            )
        else:
            _add_classes(index, folder, classes, splits[folder])
    if not index.samples:
        raise not_found
    return index


def read_listed(base: Path, names: Sequence[str]) -> Index:
    """Reads each listed folder as one class. The paths are absolute or relative to `base`."""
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


def _split_contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Lists a split's folder, looking inside a lone wrapper like train/train/ or train/images/."""
    photos, subfolders = files.contents(folder)
    if len(subfolders) == 1 and not photos:
        name = subfolders[0].name
        if parse_split_name(name) or name.lower() in mask_folders.IMAGES:
            return files.contents(subfolders[0])
    return photos, subfolders


def _add_classes(index: Index, folder: Path, classes: Sequence[Path], split: str) -> None:
    by_resolved: dict[Path, Path] = {}
    for class_folder in sorted(classes, key=Path.is_symlink):
        if (first := by_resolved.setdefault(class_folder.resolve(), class_folder)) != class_folder:
            index.notes.append(f"Left out {class_folder}, a link to the class {first.name}.")
            if first.is_symlink():  # Both are links, so neither name is clearly the right one.
                index.refusals.append(
                    f"The classes {first.name} and {class_folder.name} hold the same photos: both "
                    f"are links to {first.resolve()}. Remove one."
                )
    # No link is followed into another class or split.
    splits = (sub.resolve() for sub in files.contents(index.root)[1] if parse_split_name(sub.name))
    exclude, subfolders, empty = {*by_resolved, *splits}, [], []
    for class_folder in filter(set(by_resolved.values()).__contains__, classes):
        names = [files.relative(p, index.root) for p in files.photos_under(class_folder, exclude)]
        if not names:
            empty.append(class_folder.name)
        index.samples.extend(
            Sample(name, class_folder.name, split_in_path(name) or split) for name in names
        )
        depth = files.relative(class_folder, index.root).count("/") + 1
        subfolders.append(frozenset(n.split("/")[depth] for n in names if n.count("/") > depth))
    if empty:
        index.notes.append(f"These folders in {folder} hold no photos: {short_list(empty)}")
    if (
        len(set(subfolders)) == 1
        and len(subfolders[0]) > 1
        and not all(map(parse_split_name, subfolders[0]))
    ):
        index.notes.append(
            f"Each class in {folder} has the same subfolders, such as {min(subfolders[0])}. "
            "If those are the classes, point data.path one level down."
        )


def _note_left_out(index: Index, photos: list[Path], where: str) -> None:
    if photos:
        index.notes.append(f"Left out {len(photos):,} photos {where}.")
