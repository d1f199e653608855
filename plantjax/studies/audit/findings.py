"""The contents of audit.json and groups.csv."""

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
_COMMONEST_SIZES = 10


def read(config: Config) -> Dataset:
    """The readable data, as a run would split it."""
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
        noted = data.index.with_note(f"A run could not split this data. {error}")
        return data.with_index(noted).with_samples(given)


def of(data: Dataset) -> Findings:
    samples, has_labels = data.samples, not data.index.has_masks
    parts = [
        name
        for name in dict.fromkeys((*SPLITS, *(s.split for s in samples)))
        if data.samples_in(name)
    ]
    tally = collections.Counter(
        (s.target if has_labels else s.subset or "all", s.split) for s in samples
    )
    names = naturally_sorted({name for name, _ in tally})
    has_classes = any(map(data.target.class_of, samples))
    background = probe.background(samples, data.thumbnails()) if has_classes else None
    return {
        "root": str(data.index.root),
        "images": len(samples),
        "splits": {part: len(data.samples_in(part)) for part in parts},
        "counts": {name: {part: tally[name, part] for part in parts} for name in names},
        "missing_classes": {
            part: absent
            for part in parts
            if part in SPLITS and has_classes
            if (absent := [name for name in names if not tally[name, part]])
        },
        "sizes": _sizes([photo.size for photo in data.photos_of(samples)]),
        "unreadable": [{"file": file, "error": why} for file, why in data.skipped.items()],
        "duplicates": sorted(_duplicates(data), key=_gravity, reverse=True),
        "groups_across_splits": list(_groups_across(samples)),
        "series": [
            {"files": list(own.files), "gap": own.gap} for own in data.near_duplicates.series
        ],
        "leaks": [{"file": s.file, "split": s.split, "cause": s.leak} for s in samples if s.leak],
        "background_probe": background,
        "notes": notes.of(data),
    }


def group_rows(samples: Sequence[Sample]) -> Iterator[tuple[str, str]]:
    """File and group. The user's groups keep their names, joined where they share a copy."""
    # As a group of the user's, a block of PlantVillage's shots would count as one leaf.
    samples = [
        dataclasses.replace(s, group=s.source) if s.inferred == leaf_map.NAME else s
        for s in samples
    ]
    for unit in connected_components.units([sample.links for sample in samples]):
        own = [samples[i] for i in unit]
        # Named by content: a later run takes a group of the same name for the same plant.
        names = (
            sorted(s.group for s in own),
            sorted(s.source for s in own),
            sorted(s.alike for s in own),
            [f"photo {own[0].sha256[:16]}"],
        )
        name = next(name for kind in names for name in kind if name)
        # A name that is not valid UTF-8 would make the whole table unreadable.
        yield from (
            (s.file, name) for s in own if s.file == s.file.encode(errors="ignore").decode()
        )


def _sizes(sizes: Sequence[tuple[int, int]]) -> Findings:
    def described(size: tuple[int, int]) -> dict[str, int]:
        return {"width": size[1], "height": size[0]}

    by_area, counts = sorted(sizes, key=math.prod), collections.Counter(sizes)
    return {
        "distinct": len(counts),
        "smallest": described(by_area[0]),
        "median": described(by_area[len(sizes) // 2]),
        "largest": described(by_area[-1]),
        "commonest": [
            described(s) | {"images": n} for s, n in counts.most_common(_COMMONEST_SIZES)
        ],
    }


def _duplicates(data: Dataset) -> Iterator[Findings]:
    samples = data.samples
    rows = {sample.file: i for i, sample in enumerate(samples)}
    pairs = [(rows[first], rows[second]) for first, second in data.near_duplicates.copies]
    for unit in connected_components.members(
        connected_components.components(np.array(pairs, int).reshape(-1, 2), len(samples))
    ):
        if len(own := [samples[i] for i in unit]) > 1:
            has_labels = not data.index.has_masks
            yield {
                "files": [sample.file for sample in own],
                "splits": [sample.split for sample in own],
                "labels": [sample.target for sample in own] if has_labels else [],
                "identical": len({sample.sha256 for sample in own}) == 1,
                "across_splits": len({_side(sample) for sample in own} & set(ALL_SPLITS)) > 1,
                "conflicting_labels": has_labels and len({sample.target for sample in own}) > 1,
            }


def _side(sample: Sample) -> str:
    return sample.given_split if sample.split == CONFLICT else sample.split


def _gravity(found: Findings) -> tuple[int, int]:
    return found["across_splits"] + found["conflicting_labels"], len(found["files"])


def _groups_across(samples: Sequence[Sample]) -> Iterator[Findings]:
    used = [sample for sample in samples if sample.group and sample.split in ALL_SPLITS]
    for unit in connected_components.units(
        [[("group", sample.group.casefold())] for sample in used]
    ):
        if len(splits := collections.Counter(used[i].split for i in unit)) > 1:
            yield {"group": used[unit[0]].group, "splits": dict(splits)}
