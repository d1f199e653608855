"""What a model has been trained on, in any run, and so can never be scored on."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plantjax.data import groups
from plantjax.data.index import UNUSED, Index, Sample, Tie
from plantjax.data.ties import units
from plantjax.errors import UserError


class Grouping(NamedTuple):
    """How a run grouped its photos."""

    source: str  # As data.groups takes it.
    copy: str = ""  # If that is a file: the run folder's own, for when the original is gone.


@dataclasses.dataclass(frozen=True)
class Ancestry:
    ties: frozenset[Tie] = frozenset()  # Contents and groups that were trained on.
    selected: frozenset[str] = frozenset()  # Contents on which a best epoch was chosen.
    groupings: tuple[Grouping, ...] = ()  # The latest first.

    @classmethod
    def of_run(cls, samples: Sequence[Sample]) -> "Ancestry":
        ties: set[Tie] = set()
        for unit in units([sample.ties for sample in samples]):
            if any(samples[i].split in ("train", UNUSED) for i in unit):
                ties.update(tie for i in unit for tie in samples[i].ties)
        selected = frozenset(sample.sha256 for sample in samples if sample.split == "val")
        return cls(frozenset(ties), selected)

    def __or__(self, other: "Ancestry") -> "Ancestry":
        groupings = tuple(dict.fromkeys(self.groupings + other.groupings))
        return Ancestry(self.ties | other.ties, self.selected | other.selected, groupings)

    def grouped(self, index: Index) -> Index:
        """Photos that have no groups take an earlier run's, and any doubt is noted."""
        for grouping in self.groupings:
            regrouped = next(_applied(grouping, index), None)
            if regrouped is None:
                index = index.noting(
                    f"An earlier run's groups, {grouping.source}, do not apply to these photos. "
                    "New photos of what it trained on are known only if they have the same groups."
                )
            elif not any(sample.group for sample in index.samples):
                index = regrouped.noting(f"Grouped by {grouping.source}, as in the earlier run.")
        return index

    def trained_files(self, index: Index) -> frozenset[str]:
        """Of hashed photos, those that were trained on or are tied to one that was."""
        if not self.ties:
            return frozenset()
        ties = [set(sample.ties) for sample in index.samples]
        for regrouped in (found for way in self.groupings for found in _applied(way, index)):
            for known, sample in zip(ties, regrouped.samples, strict=True):
                known.update(sample.ties)
        tied = (unit for unit in units(ties) if any(ties[i] & self.ties for i in unit))
        return frozenset(index.samples[i].file for unit in tied for i in unit)


def _applied(grouping: Grouping, index: Index) -> Iterator[Index]:
    for source in filter(None, grouping):
        with contextlib.suppress(UserError):  # One run's groups need not apply to other data.
            yield groups.assign(index, source)
