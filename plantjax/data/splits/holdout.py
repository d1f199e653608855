"""Holds out the validation and test splits that the data does not provide.

The split is seeded and stratified by class. It moves whole clusters: photos that are connected by
a group or by being near-duplicates.
"""

import collections
import dataclasses
import hashlib
from collections.abc import Collection, Mapping, Sequence

from plantjax.core.errors import UserError
from plantjax.data.index import SPLITS, UNUSED, Sample
from plantjax.data.splits import connected_components

ClassCounts = collections.Counter[str]


def assign(
    samples: Sequence[Sample],
    fractions: Mapping[str, float],
    seed: int,
    per_class: Mapping[str, int] | None = None,
    trained: Collection[str] = (),
) -> list[Sample]:
    """Sets every sample's split. Files that an earlier run `trained` on are never held out.

    A split's count in `per_class` overrides its fraction, and `fractions` then apply to the rest.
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
    per_class = {split: n for split, n in (per_class or {}).items() if n and split not in splits}
    fractions = {split: f for split, f in fractions.items() if f and split not in splits}
    if quotas := _quotas(samples, per_class, fractions):
        clusters = _eligible_clusters(samples, splits, trained)
        clusters.sort(key=lambda cluster: shuffle_key(seed, samples, cluster))
        splitter = _GreedySplitter(samples, clusters, quotas, len(trained))
        for cluster, split in zip(clusters, splitter.split(), strict=True):
            for i in cluster:
                splits[i] = split
    return [dataclasses.replace(s, split=split) for s, split in zip(samples, splits, strict=True)]


def _eligible_clusters(
    samples: Sequence[Sample], splits: Sequence[str], trained: Collection[str]
) -> list[list[int]]:
    """The clusters of training photos that may be held out.

    A cluster that reaches into one of the user's held-out splits is eligible only if all do.
    """
    pairs = zip(samples, splits, strict=True)
    links = [s.links if split == "train" else s.certain_links for s, split in pairs]
    clusters = connected_components.linked_clusters(links)
    unseen = [rows for rows in clusters if all(samples[i].file not in trained for i in rows)]
    train_only = [rows for rows in unseen if all(splits[i] == "train" for i in rows)]
    train_parts = ([i for i in rows if splits[i] == "train"] for rows in unseen)
    return train_only or list(filter(None, train_parts))


def _quotas(
    samples: Sequence[Sample], per_class: Mapping[str, int], fractions: Mapping[str, float]
) -> dict[str, dict[str, float]]:
    """How many photos of each class each split should get."""
    totals, num_fixed = ClassCounts(sample.target for sample in samples), sum(per_class.values())
    available = ClassCounts(s.target for s in samples if s.given_split in ("", "train"))
    for name, size in available.items():
        if size <= num_fixed:
            keys = " and ".join(f"data.{split}_per_class={n}" for split, n in per_class.items())
            raise UserError(
                f"{keys} would leave {name}, with {size} photos, none to train on. "
                "Lower that, or set it to 0 to hold out a fraction."
            )
    return {
        split: {
            name: per_class.get(split) or fractions[split] * (total - num_fixed)
            for name, total in totals.items()
        }
        for split in SPLITS
        if split in per_class or split in fractions
    }


def shuffle_key(seed: int, samples: Sequence[Sample], cluster: Sequence[int]) -> bytes:
    """A random sort key from content alone, so file names and order cannot change a split."""
    return min(hashlib.sha256(f"{seed}:{samples[i].sha256}".encode()).digest() for i in cluster)


class _GreedySplitter:
    """Moves whole clusters out of training until each split has its quota of each class."""

    def __init__(
        self,
        samples: Sequence[Sample],
        clusters: list[list[int]],
        quotas: Mapping[str, Mapping[str, float]],
        num_trained: int,
    ) -> None:
        self._samples, self._num_trained = samples, num_trained
        self._clusters = [ClassCounts(samples[i].target for i in cluster) for cluster in clusters]
        self._splits = ["train"] * len(clusters)
        self._totals = ClassCounts(sample.target for sample in samples)
        # If an earlier run has left too few eligible photos, all quotas shrink in proportion.
        eligible = ClassCounts(samples[i].target for cluster in clusters for i in cluster)
        needed = {name: sum(quota[name] for quota in quotas.values()) for name in self._totals}
        self._quotas = {
            split: {
                name: n * min(eligible[name] / needed[name], 1) if num_trained else n
                for name, n in quota.items()
            }
            for split, quota in quotas.items()
        }
        self._held_out = {split: ClassCounts() for split in quotas}
        self._train = ClassCounts(s.target for s in samples if s.given_split in ("", "train"))
        self._min_train_size = self._train.total() / 2

    def split(self) -> list[str]:
        """Returns each cluster's split."""
        # The first pass takes clusters that fit within a quota, the second any that gets nearer.
        for may_overshoot in (False, True):
            for cluster, counts in enumerate(self._clusters):
                split = max(self._quotas, key=lambda split: self._gain(cluster, split))
                fits = all(n <= self._deficit(split, name) + 0.5 for name, n in counts.items())
                is_useful = (fits or may_overshoot) and self._gain(cluster, split) > 0
                if is_useful and self._can_spare(cluster):
                    self._move(cluster, split)

        # Rounding can leave a split empty or without a rare class. The smallest clusters fill in.
        smallest_first = sorted(range(len(self._clusters)), key=lambda c: self._clusters[c].total())
        for split, held_out in self._held_out.items():
            if not held_out:
                self._move(self._first_spare(smallest_first, split), split)
        for split, held_out in self._held_out.items():
            for cluster in smallest_first:
                counts = self._clusters[cluster]
                leaves_enough = self._train.total() - counts.total() >= self._min_train_size
                if leaves_enough and counts.keys() - held_out.keys() and self._can_spare(cluster):
                    self._move(cluster, split)
        return self._splits

    def _deficit(self, split: str, name: str) -> float:
        return self._quotas[split][name] - self._held_out[split][name]

    def _gain(self, cluster: int, split: str) -> float:
        """How much the cluster would reduce the split's squared distance from its quotas."""
        counts = self._clusters[cluster].items()
        return sum(n * (2 * self._deficit(split, name) - n) for name, n in counts)

    def _can_spare(self, cluster: int) -> bool:
        """Whether the cluster is in training, and every class would stay there without it."""
        counts = self._clusters[cluster].items()
        return self._splits[cluster] == "train" and all(self._train[name] > n for name, n in counts)

    def _first_spare(self, clusters: list[int], split: str) -> int:
        for cluster in filter(self._can_spare, clusters):
            return cluster
        if self._num_trained:
            raise UserError(
                f"Too few photos to hold out a {split} split: an earlier run that this one builds "
                f"on has trained on {self._num_trained:,} of these {self._totals.total():,} or on "
                "groups of the same names. Add new photos, or give unrelated groups other names."
            )
        message = (
            f"Too few photos to hold out a {split} split: {self._totals.total():,} photos of "
            f"{len(self._totals)} classes form {len(self._clusters):,} independent groups, and "
            "each class needs one to train on. Add photos, use finer data.groups, or set "
            "data.test_fraction and data.test_per_class to 0."
        )
        if any(sample.alike for sample in self._samples):
            message += (
                " Near-duplicates count as one group; `plantjax audit` shows them, and "
                "data.find_copies=false ignores them."
            )
        if origin := next((sample.inferred for sample in self._samples if sample.inferred), ""):
            message += f" The groups were inferred from {origin}; data.groups=none turns them off."
        raise UserError(message)

    def _move(self, cluster: int, split: str) -> None:
        self._splits[cluster] = split
        self._held_out[split].update(self._clusters[cluster])
        self._train.subtract(self._clusters[cluster])
