"""Holds out what the data does not: by class, by seed, and never through a group or a copy."""

import collections
import dataclasses
import hashlib
from collections.abc import Collection, Mapping, Sequence

from plantjax.core.errors import UserError
from plantjax.data.index import SPLITS, UNUSED, Sample
from plantjax.data.splits import connected_components

Counts = collections.Counter[str]
_NEAR_DUPLICATES = (
    " Near-duplicates count as one; `plantjax audit` shows them, and data.find_copies=false "
    "ignores them."
)
_INFERRED = " The groups were inferred from {}; data.groups=none splits photo by photo."


def assign(
    samples: Sequence[Sample],
    fractions: Mapping[str, float],
    seed: int,
    per_class: Mapping[str, int] | None = None,
    trained: Collection[str] = (),
) -> list[Sample]:
    """Sets every sample's split. Files that an earlier run `trained` on are never held out.

    For val and test, a count `per_class` goes before `fractions`, which are shares of the rest.
    """
    splits = [sample.given_split or "train" for sample in samples]
    splits = [
        UNUSED if split != "train" and sample.file in trained else split
        for sample, split in zip(samples, splits, strict=True)
    ]
    if "train" not in splits:
        raise UserError(
            f"The data has the splits {' and '.join(sorted(set(splits)))}, but no training "
            "photos. Add a train split, or point data.path at plain class folders."
        )
    counts = {split: n for split, n in (per_class or {}).items() if n and split not in splits}
    shares = {split: share for split, share in fractions.items() if share and split not in splits}
    if wanted := _wanted(samples, counts, shares):
        free = _free_units(samples, splits, trained)
        # Ordered by content, so that neither names nor the order of listing change the split.
        free.sort(key=lambda unit: min(lot(seed, samples[i]) for i in unit))
        dealer = _Dealer(samples, free, wanted, len(trained))
        for unit, split in zip(free, dealer.deal(), strict=True):
            for i in unit:
                splits[i] = split
    return [dataclasses.replace(s, split=split) for s, split in zip(samples, splits, strict=True)]


def _free_units(
    samples: Sequence[Sample], splits: Sequence[str], trained: Collection[str]
) -> list[list[int]]:
    """A training photo that is tied to one of the user's held-out ones stays, unless all are."""
    pairs = zip(samples, splits, strict=True)
    units = connected_components.units(
        [s.links if split == "train" else s.certain_links for s, split in pairs]
    )
    units = [unit for unit in units if all(samples[i].file not in trained for i in unit)]
    free = [unit for unit in units if all(splits[i] == "train" for i in unit)]
    return free or [own for unit in units if (own := [i for i in unit if splits[i] == "train"])]


def _wanted(
    samples: Sequence[Sample], counts: Mapping[str, int], shares: Mapping[str, float]
) -> dict[str, dict[str, float]]:
    """How many photos of each class each split should get."""
    totals, counted = Counts(sample.target for sample in samples), sum(counts.values())
    available = Counts(s.target for s in samples if s.given_split in ("", "train"))
    for name, size in available.items():
        if size <= counted:
            keys = " and ".join(f"data.{split}_per_class={n}" for split, n in counts.items())
            raise UserError(
                f"{keys} would leave {name}, with {size} photos, none to train on. "
                "Lower that, or set it to 0 to hold out a fraction."
            )
    return {
        split: {
            name: counts.get(split) or shares[split] * (total - counted)
            for name, total in totals.items()
        }
        for split in SPLITS
        if split in counts or split in shares
    }


def lot(seed: int, sample: Sample) -> bytes:
    return hashlib.sha256(f"{seed}:{sample.sha256}".encode()).digest()


class _Dealer:
    """Moves whole units out of training until each split has its share of each class."""

    def __init__(
        self,
        samples: Sequence[Sample],
        units: list[list[int]],
        wanted: Mapping[str, Mapping[str, float]],
        trained: int,
    ) -> None:
        self._units = [Counts(samples[i].target for i in unit) for unit in units]
        self._places = ["train"] * len(units)
        self._trained = trained
        self._has_near_duplicates = any(sample.alike for sample in samples)
        self._inferred = next((sample.inferred for sample in samples if sample.inferred), "")
        self._totals = Counts(sample.target for sample in samples)
        # Where too few photos are free to be held out, the splits share them in proportion.
        free = Counts(samples[i].target for unit in units for i in unit)
        asked = {name: sum(own[name] for own in wanted.values()) for name in self._totals}
        self._wanted = {
            split: {
                name: n * min(free[name] / asked[name], 1) if trained else n
                for name, n in own.items()
            }
            for split, own in wanted.items()
        }
        self._held = {split: Counts() for split in wanted}
        self._train = Counts(s.target for s in samples if s.given_split in ("", "train"))
        self._reserve = self._train.total() / 2

    def deal(self) -> list[str]:
        # First the units that fit within the shares, then any that brings them closer.
        for may_overshoot in (False, True):
            for unit, counts in enumerate(self._units):
                split = max(self._wanted, key=lambda split: self._gain(unit, split))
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
        return self._wanted[split][name] - self._held[split][name]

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
        if self._trained:
            raise UserError(
                f"Too few photos to hold out a {split} split: an earlier run that this one builds "
                f"on has trained on {self._trained:,} of these {self._totals.total():,} or on "
                "groups of the same names. Add new photos, or give unrelated groups other names."
            )
        raise UserError(
            f"Too few photos to hold out a {split} split: {self._totals.total():,} photos of "
            f"{len(self._totals)} classes form {len(self._units):,} independent groups, and each "
            "class needs one to train on. Add photos, use finer data.groups, or set "
            "data.test_fraction and data.test_per_class to 0."
            + _NEAR_DUPLICATES * self._has_near_duplicates
            + _INFERRED.format(self._inferred) * bool(self._inferred)
        )

    def _move(self, unit: int, split: str) -> None:
        self._places[unit] = split
        self._held[split].update(self._units[unit])
        self._train.subtract(self._units[unit])
