"""Holds out what the data does not: by class, by seed, and never through a group or a copy."""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

from scipy.sparse import coo_array, csgraph

from plantjax.data.index import SPLITS, Sample
from plantjax.errors import UserError

Counts = collections.Counter[str]


def assign(samples: Sequence[Sample], fractions: Mapping[str, float], seed: int) -> list[Sample]:
    """Sets every sample's split. `fractions` are shares of all the photos, for val and test."""
    splits = [sample.given_split or "train" for sample in samples]
    if "train" not in splits:
        raise UserError(
            f"The data has the splits {' and '.join(sorted(set(splits)))}, but no training "
            "photos. Add a train split, or point data.path at plain class folders."
        )
    missing = {split: share for split, share in fractions.items() if share and split not in splits}
    if missing:
        # A training photo that is tied to one of the user's held-out photos stays where it is.
        units = [unit for unit in _units(samples) if all(splits[i] == "train" for i in unit)]
        # Ordered by content, so that neither names nor the order of listing change the split.
        units.sort(key=lambda unit: min(_lot(seed, samples[i]) for i in unit))
        dealer = _Dealer(samples, units, missing)
        for unit, split in zip(units, dealer.deal(), strict=True):
            for i in unit:
                splits[i] = split
    return [dataclasses.replace(s, split=split) for s, split in zip(samples, splits, strict=True)]


def leaked(samples: Sequence[Sample]) -> int:
    """How many photos share a group or their content with one of an earlier split."""
    sides = ([samples[i].split for i in unit] for unit in _units(samples))
    return sum(len(splits) - splits.count(min(splits, key=SPLITS.index)) for splits in sides)


def _lot(seed: int, sample: Sample) -> bytes:
    return hashlib.sha256(f"{seed}:{sample.sha256}".encode()).digest()


def _units(samples: Sequence[Sample]) -> list[list[int]]:
    """Positions of the samples that groups and identical content tie together."""
    first: dict[tuple[str, str], int] = {}
    ties = [
        (i, first.setdefault(tie, i)) for i, sample in enumerate(samples) for tie in sample.ties
    ]
    graph = coo_array(([1] * len(ties), tuple(zip(*ties, strict=True))), shape=(len(samples),) * 2)
    units = collections.defaultdict(list)
    for i, unit in enumerate(csgraph.connected_components(graph, directed=False)[1]):
        units[unit].append(i)
    return list(units.values())


class _Dealer:
    """Moves whole units out of training until each split has its share of each class."""

    def __init__(
        self, samples: Sequence[Sample], units: list[list[int]], fractions: Mapping[str, float]
    ) -> None:
        self._units = [Counts(samples[i].target for i in unit) for unit in units]
        self._places = ["train"] * len(units)
        self._fractions = fractions
        self._totals = Counts(sample.target for sample in samples)
        self._held = {split: Counts() for split in fractions}
        self._train = Counts(s.target for s in samples if s.given_split in ("", "train"))
        self._reserve = self._train.total() / 2

    def deal(self) -> list[str]:
        # First the units that fit within the shares, then any that brings them closer.
        for may_overshoot in (False, True):
            for unit, counts in enumerate(self._units):
                split = max(self._fractions, key=lambda split: self._gain(unit, split))
                fits = all(n <= self._lack(split, name) + 0.5 for name, n in counts.items())
                if (
                    (fits or may_overshoot)
                    and self._gain(unit, split) > 0
                    and self._can_spare(unit)
                ):
                    self._move(unit, split)

        # Rare classes and large groups round to nothing; they get the smallest unit there is.
        smallest_first = sorted(range(len(self._units)), key=lambda u: self._units[u].total())
        for split, held in self._held.items():
            if not held:
                self._move(self._first_spare(smallest_first, split), split)
        for split, held in self._held.items():
            for unit in smallest_first:
                counts = self._units[unit]
                affordable = self._train.total() - counts.total() >= self._reserve
                if affordable and counts.keys() - held.keys() and self._can_spare(unit):
                    self._move(unit, split)
        return self._places

    def _lack(self, split: str, name: str) -> float:
        return self._fractions[split] * self._totals[name] - self._held[split][name]

    def _gain(self, unit: int, split: str) -> float:
        """How far the unit would lower the split's squared distance from its shares."""
        return sum(n * (2 * self._lack(split, name) - n) for name, n in self._units[unit].items())

    def _can_spare(self, unit: int) -> bool:
        """Whether the unit is in training, and each of its classes would still be without it."""
        counts = self._units[unit].items()
        return self._places[unit] == "train" and all(self._train[name] > n for name, n in counts)

    def _first_spare(self, units: list[int], split: str) -> int:
        for unit in filter(self._can_spare, units):
            return unit
        raise UserError(
            f"Too few photos to hold out a {split} split: {self._totals.total():,} photos of "
            f"{len(self._totals)} classes form {len(self._units):,} independent groups, and each "
            "class needs one to train on. Add photos, use finer data.groups, or set "
            "data.test_fraction=0."
        )

    def _move(self, unit: int, split: str) -> None:
        self._places[unit] = split
        self._held[split].update(self._units[unit])
        self._train.subtract(self._units[unit])
