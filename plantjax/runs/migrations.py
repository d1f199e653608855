"""Brings a run folder of format 1 to today's form as it is read. Nothing in it is rewritten."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plantjax.augment.preprocessing import DecodeOptions
from plantjax.data.images import cache, photos
from plantjax.data.index import AS_GIVEN, Sample
from plantjax.data.splits import leaks, signatures
from plantjax.data.splits.ancestry import NO_SIGNATURES

READING = DecodeOptions(ignores_hot_pixels=False, on_black=False, to_srgb=False)


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] > 1:
        return stored
    # Its segmenters scored an empty mask with nothing found as 1.
    facts = {"validates_empty": True} if stored["config"]["task"] == "segment" else {}
    return stored | {
        "preprocessing": stored["preprocessing"] | {"reading": dict(vars(READING))},
        "task": stored["task"] | facts,
    }


def result(stored: dict[str, Any]) -> dict[str, Any]:
    """Its `val` and `test` had the leaked photos, and `without_leaks` the scores without them."""
    if (without_leaks := stored.pop("without_leaks", None)) is None:
        return stored
    for split, clean in without_leaks.items():
        for by_split in (stored, stored["images"], stored["intervals"], stored["subsets"]):
            by_split[split + AS_GIVEN] = by_split.pop(split)
        stored[split] = {}
        if clean["images"] >= leaks.LEAST_PHOTOS:
            stored[split], stored["images"][split] = clean["metrics"], clean["images"]
            stored["intervals"][split] = clean["intervals"]
    return stored | {"validation_leaks": "val" in without_leaks}


def signatures_of(trained: Sequence[Sample], root: Path) -> np.ndarray:
    """It kept none, so they are taken from those of its photos that are still in place."""
    by_path = {root / sample.file: sample.sha256 for sample in trained}
    try:
        found = photos.survey([path for path in by_path if path.is_file()], READING)
        same = [photo for photo in found if photo.sha256 == by_path[photo.path]]
        return signatures.of(cache.thumbnails(same)) if same else NO_SIGNATURES
    except photos.UnreadablePhotos as error:
        return signatures_of([s for s in trained if root / s.file not in error.faults], root)
