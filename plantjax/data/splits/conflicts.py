"""Finds label conflicts: photos that appear in the data under more than one label."""

import collections
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from PIL import Image

from plantjax.core.errors import UserError
from plantjax.data.images.photos import Photo, for_each
from plantjax.data.index import Index, Sample
from plantjax.data.splits.connected_components import clusters, equal_pairs
from plantjax.data.splits.near_duplicates import Pair

_MAX_SIDE, _DOWNSCALE = 512, 4
_MAX_NOISE = 20  # Grey levels by which re-encoding or resizing can change a downscaled pixel.


def find(index: Index, photos: Mapping[str, Photo], copies: Sequence[Pair]) -> list[list[Sample]]:
    """Returns each set of files that hold the same photo but differ in their label or count."""
    if index.has_masks:
        return []
    samples = index.samples
    rows = {sample.file: i for i, sample in enumerate(samples)}
    similar = [(rows[a], rows[b]) for a, b in copies if a in rows and b in rows]
    suspects = [
        (i, j)
        for i, j in similar
        # Only classes are compared: time-lapse frames can look the same and differ in their count.
        if index.class_of(samples[i]) != index.class_of(samples[j])
        if samples[i].sha256 != samples[j].sha256
    ]
    first, second = ([photos[samples[pair[end]].file] for pair in suspects] for end in (0, 1))
    is_same = for_each("comparing", [photo.path for photo in first], _is_same_photo, first, second)
    edges = np.vstack([equal_pairs([s.sha256 for s in samples]), *compress(suspects, is_same)])
    duplicate_sets = ([samples[i] for i in cluster] for cluster in clusters(edges, len(samples)))
    return [duplicates for duplicates in duplicate_sets if len({s.target for s in duplicates}) > 1]


def refuse_duplicated_classes(index: Index, conflicts: Sequence[Sequence[Sample]]) -> None:
    """Raises if most of a class is also in another, since dropping those photos would empty it."""
    sizes = collections.Counter(map(index.class_of, index.samples))
    shared = collections.Counter(
        (label, other)
        for duplicates in conflicts
        for label in map(index.class_of, duplicates)
        for other in set(map(index.class_of, duplicates)) - {label}
    )
    for (label, other), count in sorted(shared.items()):
        if count > 1 and 2 * count > sizes[label]:
            raise UserError(
                f"The classes {label} and {other} hold the same photos: {count:,} of the "
                f"{sizes[label]:,} in {label} are in {other} too. Remove the duplicate class, or "
                "name the classes to use in data.classes."
            )


def _is_same_photo(first: Photo, second: Photo) -> bool:
    """Compares finely, because thumbnails miss a small lesion that may change the label."""
    side = max(min(max(first.size) // _DOWNSCALE, max(second.size) // _DOWNSCALE, _MAX_SIDE), 1)

    def downscaled(photo: Photo) -> np.ndarray:
        image = photo.with_short_side(_DOWNSCALE * side)
        return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), np.int16)

    a, b = downscaled(first), downscaled(second)
    symmetries = (np.rot90(flipped, k) for flipped in (b, b[::-1]) for k in range(4))
    return any(np.abs(a - transformed).max() <= _MAX_NOISE for transformed in symmetries)
