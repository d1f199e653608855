"""Photos that lie in the data under more than one label."""

import collections
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from plantjax.core.errors import UserError
from plantjax.data.images.photos import Photo, for_each
from plantjax.data.index import Index, Sample
from plantjax.data.splits import connected_components
from plantjax.data.splits.near_duplicates import Pair

_LONG_SIDE, _REDUCTION = 512, 4
_NOISE = 20  # In grey levels: the most by which re-encoding or resizing changes a reduced pixel.


def find(index: Index, photos: Mapping[str, Photo], copies: Sequence[Pair]) -> list[list[Sample]]:
    """Each set of files that are one photo, and whose labels or counts differ."""
    if index.has_masks:
        return []
    samples = index.samples
    rows = {sample.file: i for i, sample in enumerate(samples)}
    first: dict[str, int] = {}
    same = [(first.setdefault(sample.sha256, i), i) for i, sample in enumerate(samples)]
    alike = [(rows[a], rows[b]) for a, b in copies if a in rows and b in rows]
    doubtful = [
        (i, j)
        for i, j in alike
        # Frames of a time-lapse can look the same and rightly differ in their count.
        if index.class_of(samples[i]) != index.class_of(samples[j])
        if samples[i].sha256 != samples[j].sha256
    ]
    pairs = [(photos[samples[i].file], photos[samples[j].file]) for i, j in doubtful]
    agree = for_each("comparing", [a.path for a, _ in pairs], lambda i: _are_one(*pairs[i]))
    edges = np.array([*same, *itertools.compress(doubtful, agree)], int)
    sets = (
        [samples[i] for i in own]
        for own in connected_components.members(
            connected_components.components(edges, len(samples))
        )
    )
    return [own for own in sets if len({sample.target for sample in own}) > 1]


def refuse_duplicated_classes(index: Index, found: Sequence[Sequence[Sample]]) -> None:
    """Where most of a class lies in another too, leaving those photos out would be no cure."""
    sizes = collections.Counter(map(index.class_of, index.samples))
    shared = collections.Counter(
        (label, other)
        for own in found
        for label in map(index.class_of, own)
        for other in set(map(index.class_of, own)) - {label}
    )
    for (label, other), count in sorted(shared.items()):
        if count > 1 and 2 * count > sizes[label]:
            raise UserError(
                f"The classes {label} and {other} hold the same photos: {count:,} of the "
                f"{sizes[label]:,} in {label} are in {other} too. Remove the duplicate class, or "
                "name the classes to use in data.classes."
            )


def _are_one(first: Photo, second: Photo) -> bool:
    """Thumbnails match even where one photo has a small lesion, which may well change its label."""
    long_side = max(
        min(max(first.size) // _REDUCTION, max(second.size) // _REDUCTION, _LONG_SIDE), 1
    )

    def reduced(photo: Photo) -> np.ndarray:
        image = photo.with_short_side(_REDUCTION * long_side)
        return np.asarray(image.resize((long_side, long_side), Image.Resampling.BILINEAR), np.int16)

    ours, theirs = reduced(first), reduced(second)
    turns = (np.rot90(side, k) for side in (theirs, theirs[::-1]) for k in range(4))
    return any(np.abs(ours - turned).max() <= _NOISE for turned in turns)
