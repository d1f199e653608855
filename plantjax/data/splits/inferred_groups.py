"""Infers groups from table columns and file names when the user gives none.

A photo's `source` is certain: its PlantVillage leaf, or the original of an augmented copy. An
inferred `group` is a guess, so it shapes plantjax's own splits but marks no leak in the user's.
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
# The kinds of group in order of preference, each with the fewest distinct values that its column
# must have. A "leaf" column with only a few values probably holds positions on the plant.
_KINDS = {
    **dict.fromkeys(("plot", "plant"), 2),
    **dict.fromkeys(("pot", "tree", "vine", "bush", "seedling", "rosette", "individual"), 3),
    **dict.fromkeys(("specimen", "tray", "sample", "leaf", "fruit", "source"), 10),
}
_KIND_PATTERN = "|".join(_KINDS)
_COLUMN_TITLE = re.compile(
    rf"(id|sub|field|mother)?({_KIND_PATTERN})"
    r"(u{0,2}id|idx|index|no|nr|num|number|name|(?:bar)?code|tag|label|(?<=source)(?:image|photo))?"
)
_MISSING = {"na", "n/a", "nan", "none", "null", "unknown", "-", "?"}
_MISSING |= {error.lower() for error in FORMULA_ERRORS}
_ID_IN_PATH = re.compile(rf"(?<![a-z])({_KIND_PATTERN})[ _-]?(?:id[ _-]?)?0*(\d+)")
_WORD = re.compile(r"[^\W\d_]{3}|[^\x00-\x7f]")
_MIN_PLOTS = 10  # With fewer, one held-out plot is far more than the fraction asked for.
_MAX_MISSING_FRACTION = 0.05
_MIN_GROUPS_IN_PATHS = 5
_MAX_CROP_NAMES = 15  # Raised to the square root of the number of photos in a large data set.


class _Candidate(NamedTuple):
    """One way to group the photos."""

    kind: str  # A key of _KINDS.
    origin: str  # For messages, such as "the column plant".
    values: Sequence[str]  # Each photo's group, or "".


def infer(index: Index) -> Index:
    """Sets each sample's `source`, and its `group` if the data has none."""
    has_groups = any(sample.group for sample in index.samples)
    index = _with_variants(index if has_groups else _with_best_guess(index))
    return _with_plantvillage_leaves(index)


def across_given_splits(samples: Sequence[Sample]) -> list[Sample]:
    """The photos in the user's held-out splits that share a guessed group with training photos."""
    guessed = [sample for sample in samples if sample.inferred and sample.group != sample.source]
    trained = {sample.group.casefold() for sample in guessed if sample.given_split == "train"}
    return [s for s in guessed if s.given_split != "train" and s.group.casefold() in trained]


def _with_variants(index: Index) -> Index:
    sources = variants.sources(index)
    if not any(sources):
        return index
    pairs = zip(index.samples, sources, strict=True)
    index = dataclasses.replace(index, samples=[dataclasses.replace(s, source=n) for s, n in pairs])
    sizes = [size for name, size in collections.Counter(sources).items() if name and size > 1]
    note = (
        f"Inferred groups from the file names: {sum(sizes):,} photos are variants of "
        f"{len(sizes):,} source photos. {TURN_OFF}"
    )
    return index.with_note(note) if sizes else index


def _with_plantvillage_leaves(index: Index) -> Index:
    origins = leaf_map.origins(index)
    if not any(origins):
        return index
    samples = []
    for sample, origin in zip(index.samples, origins, strict=True):
        if origin:
            sample = dataclasses.replace(sample, source=origin.leaf)
        if origin and sample.group in ("", origin.leaf, leaf_map.original_photo(sample)):
            # A block spans many leaves, so sharing one does not make a held-out photo a leak.
            block = origin.block if sample.given_split in ("", "train") else ""
            sample = dataclasses.replace(sample, group=block or origin.leaf, inferred=leaf_map.NAME)
        samples.append(sample)
    leaves = [origin.leaf for origin in origins if origin and not origin.block]
    note = (
        f"Inferred groups from PlantVillage's leaf map: {len(leaves):,} photos show "
        f"{len(set(leaves)):,} leaves."
    )
    if unmapped := sum(map(bool, origins)) - len(leaves):
        note += f" The map lacks {unmapped:,} photos, which are split in runs of consecutive shots."
    return dataclasses.replace(index, samples=samples).with_note(f"{note} {TURN_OFF}")


def _with_best_guess(index: Index) -> Index:
    candidates = []
    for candidate in _column_candidates(index):
        if _holds_crop_names(candidate):
            index = index.with_note(
                f"The values of {candidate.origin} look like kinds of plant, not individuals, so "
                f"they are not used as groups: {short_list(sorted(set(candidate.values) - {''}))}. "
                "If they are individuals, set data.groups to that column."
            )
        else:
            candidates.append(candidate)
    if not (best := min(candidates or _path_candidates(index), key=_sort_key, default=None)):
        return index
    samples = [
        dataclasses.replace(sample, group=cell, inferred=best.origin) if cell else sample
        for sample, cell in zip(index.samples, best.values, strict=True)
    ]
    return dataclasses.replace(index, samples=samples).with_note(
        f"Inferred groups from {best.origin}: {sum(map(bool, best.values)):,} photos in "
        f"{_num_groups(best.values):,} groups. {TURN_OFF}"
    )


def _column_candidates(index: Index) -> Iterator[_Candidate]:
    targets = [sample.target for sample in index.samples]
    for title, column in index.columns.items():
        if not (match := _COLUMN_TITLE.fullmatch(re.sub(r"[\W_]", "", title).casefold())):
            continue
        values = ["" if cell.lower() in _MISSING else cell for cell in column]
        # A column that maps one-to-one onto the targets holds classes, not groups.
        is_class = (
            len(set(zip(values, targets, strict=True))) == len(set(values)) == len(set(targets))
        )
        if not is_class and _KINDS[match[2]] <= _num_groups(values) < sum(map(bool, values)):
            yield _Candidate(match[2], f"the column {title}", values)


def _path_candidates(index: Index) -> Iterator[_Candidate]:
    """Finds ids such as plant12 in rust/plant12_day3.jpg, if most of them repeat within a class."""
    numbers = [dict(_ID_IN_PATH.findall(sample.file.lower())) for sample in index.samples]
    for kind in set().union(*numbers):
        values = [f"{kind} {by_kind[kind]}" if kind in by_kind else "" for by_kind in numbers]
        sizes = collections.Counter(
            (cell, index.class_of(sample), sample.subset, sample.given_split)
            for sample, cell in zip(index.samples, values, strict=True)
            if cell
        )
        repeated = sum(size for size in sizes.values() if size > 1)
        if 2 * repeated > len(values) and _num_groups(values) >= _MIN_GROUPS_IN_PATHS:
            yield _Candidate(kind, f"the {kind} numbers in the paths", values)


def _holds_crop_names(candidate: _Candidate) -> bool:
    """Whether the values are a few words, such as tomato. Individuals have numbers or codes."""
    names = set(candidate.values) - {""}
    are_words = all(_WORD.search(name) and not re.search(r"\d", name) for name in names)
    are_ids = all(name.casefold().startswith(candidate.kind) for name in names)  # As in "Plant A".
    are_few = len(names) <= max(_MAX_CROP_NAMES, len(candidate.values) ** 0.5)
    return candidate.kind != "plot" and are_words and are_few and not are_ids


def _sort_key(candidate: _Candidate) -> tuple[bool, bool, float]:
    """A sort key that prefers nearly full coverage, then enough groups to split, then the kind."""
    count, order = _num_groups(candidate.values), list(_KINDS)
    has_few_plots = candidate.kind == "plot" and count < _MIN_PLOTS
    preference = order.index("tray") - 0.5 if has_few_plots else order.index(candidate.kind)
    is_sparse = candidate.values.count("") > _MAX_MISSING_FRACTION * len(candidate.values)
    return is_sparse, count < 3, preference


def _num_groups(values: Sequence[str]) -> int:
    return len(set(values) - {""})
