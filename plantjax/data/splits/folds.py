"""Folds of the training photos: stratified, and never through a group or a copy."""

import collections
import dataclasses
from collections.abc import Collection, Sequence

from plantjax.core.errors import UserError
from plantjax.data.index import FOLD, Sample
from plantjax.data.splits import connected_components, holdout


def hold_out(
    samples: Sequence[Sample], fold: int, folds: int, seed: int, trained: Collection[str] = ()
) -> list[Sample]:
    """Moves one fold out of training. Files that an earlier run `trained` on stay there."""
    if folds < 2 or fold >= folds:
        raise UserError(
            f"data.folds={folds} and data.fold={fold} do not fit: use 2 folds or more, and count "
            "the fold from 0."
        )
    rows = [i for i, sample in enumerate(samples) if sample.split == "train"]
    units = [
        [rows[i] for i in unit]
        for unit in connected_components.units([samples[i].links for i in rows])
    ]
    units.sort(key=lambda unit: (-len(unit), min(holdout.lot(seed, samples[i]) for i in unit)))
    classes = [collections.Counter(samples[i].target for i in unit) for unit in units]
    places = _dealt(classes, folds)

    # A class that lies wholly in this fold keeps a unit to train on.
    taught = {
        name for own, place in zip(classes, places, strict=True) if place != fold for name in own
    }
    held: set[int] = set()
    for unit, own, place in zip(units, classes, places, strict=True):
        if place == fold and own.keys() <= taught:
            held.update(unit if all(samples[i].file not in trained for i in unit) else ())
        taught.update(own)
    if not held:
        raise UserError(
            f"Fold {fold} of {folds} would be empty: the training photos form {len(units):,} "
            "independent groups"
            + (f", and an earlier run has trained on {len(trained):,} photos" if trained else "")
            + ". Use fewer folds."
        )
    return [dataclasses.replace(s, split=FOLD) if i in held else s for i, s in enumerate(samples)]


def _dealt(units: Sequence[collections.Counter[str]], folds: int) -> list[int]:
    """Each unit goes to the fold that has the least of its classes so far, or else the smallest."""
    held = [collections.Counter[str]() for _ in range(folds)]
    sizes, places = [0] * folds, []
    for unit in units:
        crowding = [sum(n * own[name] for name, n in unit.items()) for own in held]
        *_, place = min(zip(crowding, sizes, range(folds), strict=True))
        held[place].update(unit)
        sizes[place] += unit.total()
        places.append(place)
    return places
