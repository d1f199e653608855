"""What a model has been trained on, in any run, and so can never be scored on."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from plantjax.data import groups, split
from plantjax.data.index import UNUSED, Index, Sample, Tie
from plantjax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Ancestry:
    ties: frozenset[Tie] = frozenset()  # Contents and groups.
    group_sources: tuple[str, ...] = ()  # Those runs' values of data.groups, the latest first.

    def including(self, samples: Sequence[Sample], group_source: str) -> "Ancestry":
        """With a further run's split."""
        ties = set(self.ties)
        for unit in split.units([sample.ties for sample in samples]):
            if any(samples[i].split in ("train", UNUSED) for i in unit):
                ties.update(tie for i in unit for tie in samples[i].ties)
        sources = dict.fromkeys(filter(None, (group_source, *self.group_sources)))
        return Ancestry(frozenset(ties), tuple(sources))

    def grouped(self, index: Index) -> Index:
        """Photos that have no groups take an earlier run's, where its data.groups applies."""
        if any(sample.group for sample in index.samples):
            return index
        for source, regrouped in self._groupings(index):
            note = f"Grouped by data.groups={source}, as in the earlier run."
            return dataclasses.replace(regrouped, notes=[*regrouped.notes, note])
        if any(kind == "group" for kind, _ in self.ties):
            note = "These photos have no groups, so only files seen before are known as trained on."
            return dataclasses.replace(index, notes=[*index.notes, note])
        return index

    def trained_files(self, index: Index) -> frozenset[str]:
        """Of hashed photos, those that were trained on or are tied to one that was."""
        if not self.ties:
            return frozenset()
        ties = [set(sample.ties) for sample in index.samples]
        for _, regrouped in self._groupings(index):
            for known, sample in zip(ties, regrouped.samples, strict=True):
                known.update(sample.ties)
        units = (unit for unit in split.units(ties) if any(ties[i] & self.ties for i in unit))
        return frozenset(index.samples[i].file for unit in units for i in unit)

    def _groupings(self, index: Index) -> Iterator[tuple[str, Index]]:
        for source in self.group_sources:
            with contextlib.suppress(UserError):  # One run's groups need not apply to other data.
                yield source, groups.assign(index, source)
