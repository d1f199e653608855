"""What a model has been trained on, in any run, and so can never be scored on."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plantjax.core.errors import UserError
from plantjax.data.index import UNUSED, Index, Link, Sample
from plantjax.data.splits import groups
from plantjax.data.splits.connected_components import units

NO_SIGNATURES = np.zeros((0, 32, 32), np.uint8)


class Grouping(NamedTuple):
    """How a run grouped its photos."""

    source: str  # As data.groups takes it.
    copy: str = ""  # If that is a file: the run folder's own, for when the original is gone.


@dataclasses.dataclass(frozen=True)
class Ancestry:
    links: frozenset[Link] = frozenset()  # Contents and groups that were trained on.
    selected: frozenset[str] = frozenset()  # Contents on which a best epoch was chosen.
    groupings: tuple[Grouping, ...] = ()  # The latest first.
    # Of the photos that were trained on, by which their near-duplicates are known.
    signatures: np.ndarray = dataclasses.field(default_factory=NO_SIGNATURES.copy, compare=False)

    @classmethod
    def of_run(cls, samples: Sequence[Sample], signatures: np.ndarray) -> "Ancestry":
        links: set[Link] = set()
        for unit in units([sample.certain_links for sample in samples]):
            if any(samples[i].split in ("train", UNUSED) for i in unit):
                links.update(link for i in unit for link in samples[i].links)
        selected = frozenset(sample.sha256 for sample in samples if sample.split == "val")
        return cls(frozenset(links), selected, (), signatures)

    def __or__(self, other: "Ancestry") -> "Ancestry":
        groupings = tuple(dict.fromkeys(self.groupings + other.groupings))
        signatures = np.concatenate([self.signatures, other.signatures])
        return Ancestry(
            self.links | other.links, self.selected | other.selected, groupings, signatures
        )

    def grouped(self, index: Index) -> Index:
        """Photos that have no groups take an earlier run's, and any doubt is noted."""
        for grouping in self.groupings:
            regrouped = next(_applied(grouping, index), None)
            if regrouped is None:
                index = index.with_note(
                    f"An earlier run's groups, {grouping.source}, do not apply to these photos. "
                    "New photos of what it trained on are known only if they have the same groups."
                )
            elif not any(sample.group for sample in index.samples):
                index = regrouped.with_note(f"Grouped by {grouping.source}, as in the earlier run.")
        return index

    def trained_files(self, index: Index, copies: Collection[str] = ()) -> frozenset[str]:
        """Of hashed photos, those that were trained on, their `copies`, and all tied to them."""
        if not self.links:
            return frozenset()
        samples, links = index.samples, [set(sample.certain_links) for sample in index.samples]
        for regrouped in (found for way in self.groupings for found in _applied(way, index)):
            for known, sample in zip(links, regrouped.samples, strict=True):
                known.update(sample.certain_links)
        is_seen = [
            bool(own & self.links) or s.file in copies
            for s, own in zip(samples, links, strict=True)
        ]
        tied = (unit for unit in units(links) if any(is_seen[i] for i in unit))
        return frozenset(samples[i].file for unit in tied for i in unit)

    def familiar_files(self, index: Index) -> frozenset[str]:
        """Photos with the name of a group that was trained on, where either group is a guess."""
        names = {name for kind, name in self.links if kind in ("group", "guess")}
        return frozenset(s.file for s in index.samples if s.group.casefold() in names)


def _applied(grouping: Grouping, index: Index) -> Iterator[Index]:
    for source in filter(None, grouping):
        with contextlib.suppress(UserError):  # One run's groups need not apply to other data.
            yield groups.assign(index, source)
