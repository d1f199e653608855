"""Finds which photos belong together, where the user has not said.

A photo's `source` is certain: its PlantVillage leaf, or the photo of which it is a variant. An
inferred `group` is a guess, which shapes the splits that plantjax makes and no others.
"""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plantjax.core.naming import short_list
from plantjax.data.index import Index, Sample
from plantjax.data.layouts.sheet import FORMULA_ERRORS
from plantjax.data.splits import leaf_map, variants

TURN_OFF = "data.groups=none turns that off."
# The best first, each with the values that a column needs: a few leaves are places on the plant.
_UNITS = {
    **dict.fromkeys(("plot", "plant"), 2),
    **dict.fromkeys(("pot", "tree", "vine", "bush", "seedling", "rosette", "individual"), 3),
    **dict.fromkeys(("specimen", "tray", "sample", "leaf", "fruit", "source"), 10),
}
_UNIT = "|".join(_UNITS)
_TITLE = re.compile(
    rf"(id|sub|field|mother)?({_UNIT})"
    r"(u{0,2}id|idx|index|no|nr|num|number|name|(?:bar)?code|tag|label|(?<=source)(?:image|photo))?"
)
_MISSING = {
    "na",
    "n/a",
    "nan",
    "none",
    "null",
    "unknown",
    "-",
    "?",
    *map(str.lower, FORMULA_ERRORS),
}
_IN_PATH = re.compile(rf"(?<![a-z])({_UNIT})[ _-]?(?:id[ _-]?)?0*(\d+)")
_WORD = re.compile(r"[^\W\d_]{3}|[^\x00-\x7f]")
_ENOUGH_PLOTS = 10  # With fewer, a held-out plot is far more than its share of the photos.
_MOST_MISSING = 0.05
_ENOUGH_IN_PATHS = 5
_MOST_CROPS = 15  # Or the square root of the number of photos, if that is more.


class _Candidate(NamedTuple):
    unit: str
    origin: str  # In words.
    cells: Sequence[str]


def inferred(index: Index) -> Index:
    has_groups = any(sample.group for sample in index.samples)
    index = _with_variants(index if has_groups else _with_best_guess(index))
    return _with_plantvillage_leaves(index)


def across_given_splits(samples: Sequence[Sample]) -> list[Sample]:
    """The photos that the data holds out, although training photos have their guessed group."""
    guessed = [sample for sample in samples if sample.inferred and sample.group != sample.source]
    trained = {sample.group.casefold() for sample in guessed if sample.given_split == "train"}
    return [s for s in guessed if s.given_split != "train" and s.group.casefold() in trained]


def _with_variants(index: Index) -> Index:
    found = variants.sources(index)
    if not any(found):
        return index
    pairs = zip(index.samples, found, strict=True)
    index = dataclasses.replace(index, samples=[dataclasses.replace(s, source=n) for s, n in pairs])
    shared = [count for name, count in collections.Counter(found).items() if name and count > 1]
    note = (
        f"Inferred groups from the file names: {sum(shared):,} photos are variants of "
        f"{len(shared):,} source photos. {TURN_OFF}"
    )
    return index.with_note(note) if shared else index


def _with_plantvillage_leaves(index: Index) -> Index:
    origins = leaf_map.origins(index)
    if not any(origins):
        return index
    samples = []
    for sample, origin in zip(index.samples, origins, strict=True):
        if origin:
            sample = dataclasses.replace(sample, source=origin.leaf)
        if origin and sample.group in ("", origin.leaf, leaf_map.original_photo(sample)):
            # A block is many leaves, so it says nothing of a photo that the data holds out.
            block = origin.block if sample.given_split in ("", "train") else ""
            sample = dataclasses.replace(sample, group=block or origin.leaf, inferred=leaf_map.NAME)
        samples.append(sample)
    known = [origin.leaf for origin in origins if origin and not origin.block]
    unknown = sum(map(bool, origins)) - len(known)
    return dataclasses.replace(index, samples=samples).with_note(
        f"Inferred groups from PlantVillage's leaf map: {len(known):,} photos show "
        f"{len(set(known)):,} leaves. "
        + bool(unknown) * f"It lacks {unknown:,}, which any new split takes in blocks of shots. "
        + TURN_OFF
    )


def _with_best_guess(index: Index) -> Index:
    candidates = []
    for candidate in _columns(index):
        if _names_crops(candidate):
            index = index.with_note(
                f"The values of {candidate.origin} look like kinds of plant, not individuals, so "
                f"they are no groups: {short_list(sorted(set(candidate.cells) - {''}))}. If they "
                "are individuals, set data.groups to that column."
            )
        else:
            candidates.append(candidate)
    if not (best := min(candidates or _paths(index), key=_rank, default=None)):
        return index
    samples = [
        dataclasses.replace(sample, group=cell, inferred=best.origin) if cell else sample
        for sample, cell in zip(index.samples, best.cells, strict=True)
    ]
    return dataclasses.replace(index, samples=samples).with_note(
        f"Inferred groups from {best.origin}: {sum(map(bool, best.cells)):,} photos in "
        f"{_count(best.cells):,} groups. {TURN_OFF}"
    )


def _columns(index: Index) -> Iterator[_Candidate]:
    targets = [sample.target for sample in index.samples]
    for title, column in index.columns.items():
        if not (match := _TITLE.fullmatch(re.sub(r"[\W_]", "", title).casefold())):
            continue
        cells = ["" if cell.lower() in _MISSING else cell for cell in column]
        # A column of which each class has a value of its own, such as the target, names classes.
        is_class = (
            len(set(zip(cells, targets, strict=True))) == len(set(cells)) == len(set(targets))
        )
        if not is_class and _UNITS[match[2]] <= _count(cells) < sum(map(bool, cells)):
            yield _Candidate(match[2], f"the column {title}", cells)


def _paths(index: Index) -> Iterator[_Candidate]:
    """Such as plant12 in rust/plant12_day3.jpg, unless that only numbers a folder's photos."""
    numbers = [dict(_IN_PATH.findall(sample.file.lower())) for sample in index.samples]
    for unit in set().union(*numbers):
        cells = [f"{unit} {own[unit]}" if unit in own else "" for own in numbers]
        sizes = collections.Counter(
            (cell, index.class_of(sample), sample.subset, sample.given_split)
            for sample, cell in zip(index.samples, cells, strict=True)
            if cell
        )
        repeated = sum(size for size in sizes.values() if size > 1)
        if 2 * repeated > len(cells) and _count(cells) >= _ENOUGH_IN_PATHS:
            yield _Candidate(unit, f"the {unit} numbers in the paths", cells)


def _names_crops(candidate: _Candidate) -> bool:
    """Whether it holds a few words, such as tomato, where individuals have numbers or codes."""
    names = set(candidate.cells) - {""}
    are_words = all(_WORD.search(name) and not re.search(r"\d", name) for name in names)
    are_numbered = all(name.casefold().startswith(candidate.unit) for name in names)  # Plant A.
    are_few = len(names) <= max(_MOST_CROPS, len(candidate.cells) ** 0.5)
    return candidate.unit != "plot" and are_words and are_few and not are_numbered


def _rank(candidate: _Candidate) -> tuple[bool, bool, float]:
    """First come those that have a value for nearly every photo, and enough for three splits."""
    count, order = _count(candidate.cells), list(_UNITS)
    is_small = candidate.unit == "plot" and count < _ENOUGH_PLOTS
    place = order.index("tray") - 0.5 if is_small else order.index(candidate.unit)
    return candidate.cells.count("") > _MOST_MISSING * len(candidate.cells), count < 3, place


def _count(cells: Sequence[str]) -> int:
    return len(set(cells) - {""})
