"""Class folders: DIR/<class>/*, DIR/{train,val,test}/<class>/*, or a list of them."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from plantjax.core.errors import UserError
from plantjax.core.naming import loose_name
from plantjax.data.images import files
from plantjax.data.index import Index, Sample, split_in_path, split_named
from plantjax.data.layouts import mask_folders
from plantjax.data.request import Request
from plantjax.data.targets import Format


def read(root: Path, request: Request) -> Index:
    target = request.target
    not_found = UserError(f"Found no {target.name}s in {root}. {target.layout_hint}")
    if Format.TEXT not in target.formats:
        raise not_found
    loose, subfolders = files.contents(root)
    splits = {folder: name for folder in subfolders if (name := split_named(folder.name))}
    others = [folder for folder in subfolders if folder not in splits]
    index = Index(root, [])
    _pass_over(index, loose, f"directly in {root}, with no class folder")
    if "train" not in splits.values():  # Class folders may have a test folder among them.
        _add_classes(index, root, others, "train" if splits else "")
    else:
        for folder in others:
            _pass_over(index, list(files.photos_under(folder)), f"in {folder}, not a split")
    held_out = {}
    for folder, split in splits.items():
        loose, classes = _split_contents(folder)
        _pass_over(index, loose, f"in {folder}, with no class folder")
        if split == "train":
            _add_classes(index, folder, classes, split)
        else:
            held_out[folder] = classes
    known = {loose_name(sample.target) for sample in index.samples}
    for folder, classes in held_out.items():
        # Other tools want even unlabelled photos in a class folder, such as test/unknown/.
        filled = list(itertools.islice(filter(files.has_photos, classes), 2))
        if known and len(filled) == 1 and loose_name(filled[0].name) not in known:
            _pass_over(index, list(files.photos_under(folder)), f"in {filled[0]}, not a class")
        else:
            _add_classes(index, folder, classes, splits[folder])
    if not index.samples:
        raise not_found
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


def _split_contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Within any lone folder such as train/train/, as unpacking leaves it, or train/images/."""
    loose, subfolders = files.contents(folder)
    if len(subfolders) == 1 and not loose:
        name = subfolders[0].name
        if split_named(name) or name.lower() in mask_folders.IMAGES:
            return files.contents(subfolders[0])
    return loose, subfolders


def _add_classes(index: Index, folder: Path, classes: Sequence[Path], split: str) -> None:
    by_real: dict[Path, Path] = {}
    for class_folder in sorted(classes, key=Path.is_symlink):
        if (first := by_real.setdefault(class_folder.resolve(), class_folder)) != class_folder:
            index.notes.append(f"Left out {class_folder}, a link to the class {first.name}.")
            if first.is_symlink():  # Then neither name is the folder's own.
                index.refusals.append(
                    f"The classes {first.name} and {class_folder.name} hold the same photos: both "
                    f"are links to {first.resolve()}. Remove one."
                )
    # No link is followed into another class or split.
    splits = (sub.resolve() for sub in files.contents(index.root)[1] if split_named(sub.name))
    others, inner = {*by_real, *splits}, []
    for class_folder in filter(set(by_real.values()).__contains__, classes):
        names = [files.relative(p, index.root) for p in files.photos_under(class_folder, others)]
        if not names:
            index.notes.append(f"{class_folder} holds no photos.")
        index.samples.extend(
            Sample(name, class_folder.name, split_in_path(name) or split) for name in names
        )
        depth = files.relative(class_folder, index.root).count("/") + 1
        inner.append(frozenset(n.split("/")[depth] for n in names if n.count("/") > depth))
    if len(set(inner)) == 1 and len(inner[0]) > 1 and not all(map(split_named, inner[0])):
        index.notes.append(
            f"Each class in {folder} has the same subfolders, such as {min(inner[0])}. If those "
            "are the classes, point data.path one level down."
        )


def _pass_over(index: Index, photos: list[Path], where: str) -> None:
    if photos:
        index.notes.append(f"Left out {len(photos):,} photos {where}.")
