"""From a `Request` to a `Dataset`: index, group, hash and check the photos. It is not yet split."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path

from plantjax.core.errors import UserError, indented_list
from plantjax.data import sources
from plantjax.data.dataset import Dataset
from plantjax.data.images import cache, files, photos
from plantjax.data.images.photos import UnreadablePhotos
from plantjax.data.index import Index
from plantjax.data.request import Request
from plantjax.data.splits import groups, inferred_groups, near_duplicates, signatures
from plantjax.data.splits.ancestry import Ancestry

Loader = Callable[[Request, Ancestry, bool], Dataset]  # `load`, or a `CachingLoader`.


def load(request: Request, ancestry: Ancestry | None = None, has_split: bool = False) -> Dataset:
    """A run that `has_split` its data already skips the search for near-duplicates."""
    ancestry = ancestry or Ancestry()

    def read(request: Request) -> Dataset:
        index = assign_groups(sources.read(request), request, ancestry)
        # A photo of another class can link a group to what an earlier run trained on.
        return scan_files(index if ancestry.links else index.only_classes(request.classes), request)

    data = require_readable(read, request, remedy="--config.data.skip_unreadable")
    if request.find_copies and not has_split:
        data = with_near_duplicates(data)
    data = with_ancestry(data, ancestry, find_copies=request.find_copies)
    index = data.index.only_classes(request.classes)
    refusals = index.refusals or data.target.refusals(index.samples, request)
    return data.with_index(dataclasses.replace(index, refusals=refusals))


class CachingLoader:
    """Like `load`, for several runs in a row on the same data, which is then hashed once."""

    def __init__(self) -> None:
        self._last: tuple[object, Dataset] | None = None

    def __call__(self, request: Request, ancestry: Ancestry, has_split: bool) -> Dataset:
        key = request, ancestry, has_split
        if not self._last or self._last[0] != key:
            self._last = key, load(*key)
        return self._last[1]


def assign_groups(index: Index, request: Request, ancestry: Ancestry) -> Index:
    """With the request's groups; or else an earlier run's, or those that can be inferred."""
    index = groups.assign(index, request.groups)
    if request.groups.lower() == groups.NONE:
        return index
    too_few = groups.too_few_matched(index.only_classes(request.classes), request.groups)
    index = dataclasses.replace(index, refusals=[*index.refusals, *too_few])
    return inferred_groups.infer(ancestry.grouped(index))


def scan_files(index: Index, request: Request) -> Dataset:
    """Hashes each photo, and lets the target look through its own files."""
    paths = [index.root / sample.file for sample in index.samples]
    found = photos.scan_photos(paths, request.reading)
    if not request.reading and (bits := found[0].reading.bits):
        index = index.with_note(
            f"The 16-bit photos use {bits} bits, and are read so in prediction too: "
            f"{2**bits - 1:,} is white."
        )
    pairs = list(zip(index.samples, found, strict=True))
    samples = [dataclasses.replace(sample, sha256=photo.sha256) for sample, photo in pairs]
    target, index = request.target.open(dataclasses.replace(index, samples=samples), found, request)
    return Dataset(index, {sample.file: photo for sample, photo in pairs}, target)


def require_readable(
    read: Callable[[Request], Dataset], request: Request, *, remedy: str
) -> Dataset:
    """What `read` returns, once every photo and mask in it can be decoded.

    Each pass over the files can meet new faults, so it repeats until it knows them all.
    """
    faults: dict[Path, str] = {}
    while True:
        try:
            data = read(dataclasses.replace(request, unreadable=faults.keys()))
            cache.thumbnails(data.photos_of(data.samples))
            break
        except UnreadablePhotos as error:
            if error.faults.keys() <= faults.keys():
                raise
            faults = dict(sorted((faults | error.faults).items()))
        except UserError as error:
            if not faults:
                raise
            raise UnreadablePhotos(faults, f"\nWithout them: {error}") from error
    if not faults:
        return data
    if not request.skip_unreadable:
        raise UnreadablePhotos(faults, f"\nReplace or remove them, or skip them with {remedy}.")
    lines = indented_list([f"{path}: {fault}" for path, fault in faults.items()], 5)
    return dataclasses.replace(
        data,
        index=data.index.with_note(f"Skipped {len(faults):,} unreadable files:{lines}"),
        skipped={files.relative(path, data.index.root): why for path, why in faults.items()},
    )


def with_near_duplicates(data: Dataset) -> Dataset:
    all_photos = data.photos_of(data.samples)
    samples, found = near_duplicates.find(data.index, all_photos)
    if inferred_groups.across_given_splits(samples):
        # A group hides its series. If it is only a guess, leaking frames must still be found.
        plain = [dataclasses.replace(s, group="") if s.inferred else s for s in data.samples]
        _, ungrouped = near_duplicates.find(data.with_samples(plain).index, all_photos)
        found = dataclasses.replace(found, neighbours=ungrouped.neighbours)
    return dataclasses.replace(data, near_duplicates=found).with_samples(samples)


def with_ancestry(data: Dataset, ancestry: Ancestry, *, find_copies: bool) -> Dataset:
    """Marks the photos that earlier runs have trained or validated on."""
    copies: set[str] = set()
    if find_copies and len(ancestry.signatures):
        are_copies = signatures.copies(ancestry.signatures, data.signatures())
        copies = {sample.file for sample in itertools.compress(data.samples, are_copies)}
    trained = ancestry.trained_files(data.index, copies)
    familiar = ancestry.familiar_files(data.index) - trained
    return dataclasses.replace(data, trained=trained, familiar=familiar, selected=ancestry.selected)
