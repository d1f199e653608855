"""Upgrades a format 1 run folder to the current format on reading. No file is rewritten."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plantjax.augment.preprocessing import DecodeOptions
from plantjax.data.images import cache, photos
from plantjax.data.index import AS_GIVEN, Sample
from plantjax.data.splits import leaks, signatures
from plantjax.data.splits.ancestry import NO_SIGNATURES

FORMAT_1_DECODING = DecodeOptions(
    ignores_hot_pixels=False, on_black=False, to_srgb=False, reduces_faithfully=False
)


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] > 1:
        return stored
    # Format 1 gave a score of 1 to an empty prediction for an empty mask.
    constants = {"validates_empty": True} if stored["config"]["task"] == "segment" else {}
    optim = stored["config"]["optim"]
    if optim["name"] == "muon":  # Format 1's took only convolutions.
        optim = optim | {"muon_dense": False}
    return stored | {
        "config": stored["config"] | {"optim": optim},
        "preprocessing": stored["preprocessing"] | {"reading": dict(vars(FORMAT_1_DECODING))},
        "task": stored["task"] | constants,
    }


def result(stored: dict[str, Any]) -> dict[str, Any]:
    """Moves the scores that include leaked photos to `val_as_given` and `test_as_given`.

    Format 1 stored them as `val` and `test`, and the clean scores under `without_leaks`.
    """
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


def recompute_signatures(trained: Sequence[Sample], root: Path) -> np.ndarray:
    """Computes signatures, which format 1 did not store, from the photos that still exist."""
    hashes = {root / sample.file: sample.sha256 for sample in trained}
    try:
        photos_on_disk = photos.scan_photos(
            [path for path in hashes if path.is_file()], FORMAT_1_DECODING
        )
        unchanged = [photo for photo in photos_on_disk if photo.sha256 == hashes[photo.path]]
        return (
            signatures.from_thumbnails(cache.thumbnails(unchanged)) if unchanged else NO_SIGNATURES
        )
    except photos.UnreadablePhotos as error:
        return recompute_signatures([s for s in trained if root / s.file not in error.faults], root)
