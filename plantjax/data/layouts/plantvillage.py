"""The PlantVillage release (Mohanty, Hughes and Salathé 2016), with its split and leaf IDs."""

import functools
import shutil
import zipfile
from pathlib import Path, PurePosixPath

from plantjax.core import console, storage
from plantjax.core.errors import UserError, first_line
from plantjax.data.index import Index, Sample
from plantjax.data.request import Request

REPOSITORY = "mohanty/PlantVillage"
ARCHIVE = "data.zip"
LEAF_MAP = "leaf_grouping/leaf-map.json"
_SPLIT_FILES = {"train": "splits/color_train.txt", "test": "splits/color_test.txt"}


def is_release(root: Path) -> bool:
    return all((root / name).is_file() for name in (LEAF_MAP, *_SPLIT_FILES.values()))


def read(root: Path, request: Request) -> Index | None:
    if not is_release(root):
        return None
    samples = [
        Sample(file, PurePosixPath(file).parent.name, split)
        for split in _SPLIT_FILES
        for file in _files_in_split(root, split)
    ]
    return Index(root, samples, groups=LEAF_MAP)


def fetch(name: str) -> Path:
    if name != "plantvillage":
        raise UserError(f"There is no release:{name}. Did you mean release:plantvillage?")
    # Kept outside the cache entry, so that an interrupted download can resume.
    downloads = storage.cache_folder() / "downloads" / (name + storage.PARTIAL)
    root = storage.cached(f"data/{name}", functools.partial(_download, downloads))
    shutil.rmtree(downloads, ignore_errors=True)
    return root


def _download(downloads: Path, root: Path) -> None:
    import huggingface_hub  # Slow to import, and needed once.

    console.say(f"Downloading PlantVillage (about 2 GB) from the Hugging Face set {REPOSITORY}.")
    download = functools.partial(
        huggingface_hub.hf_hub_download, REPOSITORY, repo_type="dataset", local_dir=downloads
    )
    try:
        for name in (LEAF_MAP, *_SPLIT_FILES.values()):
            (root / name).parent.mkdir(exist_ok=True)
            shutil.copy(download(name), root / name)
        _unpack(Path(download(ARCHIVE)), root)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise UserError(
            f"Could not fetch PlantVillage: {first_line(error)}\n"
            "Run the command again to retry, or point at a folder of the photos with "
            "--config.data.path=DIR, where DIR holds a folder for each class. To keep the authors' "
            f"split, let DIR hold their {ARCHIVE} unpacked, splits/ and leaf_grouping/, from "
            f"https://huggingface.co/datasets/{REPOSITORY}"
        ) from error


def _unpack(path: Path, root: Path) -> None:
    photos = [file for split in _SPLIT_FILES for file in _files_in_split(root, split)]
    try:
        with zipfile.ZipFile(path) as archive, console.progress("unpacking", len(photos)) as bar:
            for photo in photos:
                archive.extract(photo, root)
                bar.advance()
    except (zipfile.BadZipFile, KeyError):
        path.unlink()  # Otherwise a retry would reuse the corrupt archive.
        raise


def _files_in_split(root: Path, split: str) -> list[str]:
    lines = (root / _SPLIT_FILES[split]).read_text(encoding="utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]
