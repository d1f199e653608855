"""Computes the contents of audit.json and groups.csv."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plantjax.config import build
from plantjax.config.schema import Config
from plantjax.core.errors import UserError
from plantjax.core.naming import naturally_sorted
from plantjax.data import loading
from plantjax.data.dataset import Dataset
from plantjax.data.index import ALL_SPLITS, CONFLICT, SPLITS, Sample
from plantjax.data.splits import connected_components, leaf_map, notes, splitting
from plantjax.studies.audit import probe

Findings = dict[str, Any]
_NUM_COMMON_SIZES = 10


def read(config: Config) -> Dataset:
    """Loads and splits the readable photos as a run would. Errors in splitting become notes."""
    request = dataclasses.replace(build.request(config), find_copies=True, skip_unreadable=True)
    options = dataclasses.replace(build.split_options(config), folds=0, fold=0)
    data = loading.load(request)
    try:
        conflicts = splitting.checked_conflicts(data)
    except UserError as error:
        conflicts, data = [], data.with_index(data.index.with_note(f"A run would stop. {error}"))
    try:
        return splitting.split_without(data, options, conflicts)
    except UserError as error:
        given = [dataclasses.replace(s, split=s.given_split or "train") for s in data.samples]
        index = data.index.with_note(f"A run could not split this data. {error}")
        return data.with_index(index).with_samples(given)


def collect(data: Dataset) -> Findings:
    """Returns the contents of audit.json."""
    samples = data.samples
    splits = list(filter(data.samples_in, dict.fromkeys((*SPLITS, *(s.split for s in samples)))))
    counts = collections.Counter((data.target.category(s), s.split) for s in samples)
    names = naturally_sorted({name for name, _ in counts})
    has_classes = any(map(data.target.class_of, samples))
    background = probe.background(samples, data.thumbnails()) if has_classes else None
    return {
        "root": str(data.index.root),
        "images": len(samples),
        "splits": {split: len(data.samples_in(split)) for split in splits},
        "counts": {name: {split: counts[name, split] for split in splits} for name in names},
        "missing_classes": {
            split: absent
            for split in splits
            if split in SPLITS and has_classes
            if (absent := [name for name in names if not counts[name, split]])
        },
        "sizes": _size_statistics([photo.size for photo in data.photos_of(samples)]),
        "unreadable": [{"file": file, "error": error} for file, error in data.skipped.items()],
        "duplicates": sorted(_duplicates(data), key=_severity, reverse=True),
        "groups_across_splits": list(_groups_across_splits(samples)),
        "series": [
            {"files": list(series.files), "gap": series.gap}
            for series in data.near_duplicates.series
        ],
        "leaks": [{"file": s.file, "split": s.split, "cause": s.leak} for s in samples if s.leak],
        "background_probe": background,
        "notes": notes.collect(data),
    }


def group_rows(samples: Sequence[Sample]) -> Iterator[tuple[str, str]]:
    """Yields (file, group). The user's groups keep their names, but merge if they share a copy."""
    # Leave out groups guessed from PlantVillage's shot order: a later run would take each of
    # them for one leaf.
    samples = [
        dataclasses.replace(s, group=s.source) if s.inferred == leaf_map.NAME else s
        for s in samples
    ]
    for component in connected_components.linked_clusters([sample.links for sample in samples]):
        members = [samples[i] for i in component]
        # The fallback name is a content hash, because later runs match groups by name.
        names = (
            sorted(s.group for s in members),
            sorted(s.source for s in members),
            sorted(s.alike for s in members),
            [f"photo {members[0].sha256[:16]}"],
        )
        name = next(name for candidates in names for name in candidates if name)
        # A name that is not valid UTF-8 would make the whole table unreadable.
        yield from (
            (s.file, name) for s in members if s.file == s.file.encode(errors="ignore").decode()
        )


def _size_statistics(sizes: Sequence[tuple[int, int]]) -> Findings:
    def as_dict(size: tuple[int, int]) -> dict[str, int]:
        return {"width": size[1], "height": size[0]}

    by_area, counts = sorted(sizes, key=math.prod), collections.Counter(sizes)
    return {
        "distinct": len(counts),
        "smallest": as_dict(by_area[0]),
        "median": as_dict(by_area[len(sizes) // 2]),
        "largest": as_dict(by_area[-1]),
        "commonest": [
            as_dict(size) | {"images": count}
            for size, count in counts.most_common(_NUM_COMMON_SIZES)
        ],
    }


def _duplicates(data: Dataset) -> Iterator[Findings]:
    samples = data.samples
    positions = {sample.file: i for i, sample in enumerate(samples)}
    pairs = [(positions[first], positions[second]) for first, second in data.near_duplicates.copies]
    edges = np.array(pairs, int).reshape(-1, 2)
    for cluster in connected_components.clusters(edges, len(samples)):
        if len(members := [samples[i] for i in cluster]) > 1:
            labels = [] if data.index.has_masks else [sample.target for sample in members]
            yield {
                "files": [sample.file for sample in members],
                "splits": [sample.split for sample in members],
                "labels": labels,
                "identical": len({sample.sha256 for sample in members}) == 1,
                "across_splits": len(
                    {_effective_split(sample) for sample in members} & set(ALL_SPLITS)
                )
                > 1,
                "conflicting_labels": len(set(labels)) > 1,
            }


def _effective_split(sample: Sample) -> str:
    """Returns the sample's split, or its given split if a label conflict has excluded it."""
    return sample.given_split if sample.split == CONFLICT else sample.split


def _severity(duplicates: Findings) -> tuple[int, int]:
    return duplicates["across_splits"] + duplicates["conflicting_labels"], len(duplicates["files"])


def _groups_across_splits(samples: Sequence[Sample]) -> Iterator[Findings]:
    used = [sample for sample in samples if sample.group and sample.split in ALL_SPLITS]
    links = [[("group", sample.group.casefold())] for sample in used]
    for component in connected_components.linked_clusters(links):
        if len(splits := collections.Counter(used[i].split for i in component)) > 1:
            yield {"group": used[component[0]].group, "splits": dict(splits)}
