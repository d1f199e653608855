"""Tracks the photos that earlier runs trained on, so that a derived run is never scored on them."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plantjax.core.errors import UserError
from plantjax.data.index import UNUSED, Index, Link, Sample
from plantjax.data.splits import groups
from plantjax.data.splits.connected_components import linked_clusters

NO_SIGNATURES = np.zeros((0, 32, 32), np.uint8)


class Grouping(NamedTuple):
    """How a run grouped its photos."""

    source: str  # A value of data.groups.
    copy: str = ""  # The run folder's copy of a `source` file, in case the original is deleted.


@dataclasses.dataclass(frozen=True)
class Ancestry:
    """The data seen by all the runs that a run builds on."""

    links: frozenset[Link] = frozenset()  # The content hashes and groups that were trained on.
    selected: frozenset[str] = frozenset()  # Hashes of the photos used to select a best epoch.
    groupings: tuple[Grouping, ...] = ()  # The latest run's comes first.
    # Grey thumbnails of the training photos, uint8 [N, 32, 32], to recognise near-duplicates.
    signatures: np.ndarray = dataclasses.field(default_factory=NO_SIGNATURES.copy, compare=False)

    @classmethod
    def of_run(cls, samples: Sequence[Sample], signatures: np.ndarray) -> "Ancestry":
        links: set[Link] = set()
        for cluster in linked_clusters([sample.certain_links for sample in samples]):
            if any(samples[i].split in ("train", UNUSED) for i in cluster):
                links.update(link for i in cluster for link in samples[i].links)
        selected = frozenset(sample.sha256 for sample in samples if sample.split == "val")
        return cls(frozenset(links), selected, (), signatures)

    def __or__(self, other: "Ancestry") -> "Ancestry":
        groupings = tuple(dict.fromkeys(self.groupings + other.groupings))
        signatures = np.concatenate([self.signatures, other.signatures])
        return Ancestry(
            self.links | other.links, self.selected | other.selected, groupings, signatures
        )

    def grouped(self, index: Index) -> Index:
        """Applies an earlier run's grouping to data without groups, and notes any that fails."""
        for grouping in self.groupings:
            regrouped = next(_try_grouping(grouping, index), None)
            if regrouped is None:
                index = index.with_note(
                    f"An earlier run's groups, {grouping.source}, do not apply to these photos. "
                    "New photos of the plants that it trained on are recognised only if they have "
                    "the same group names."
                )
            elif not any(sample.group for sample in index.samples):
                index = regrouped.with_note(f"Grouped by {grouping.source}, as in the earlier run.")
        return index

    def trained_files(self, index: Index, copies: Collection[str] = ()) -> frozenset[str]:
        """The files that were trained on, their `copies`, and every file linked to either."""
        if not self.links:
            return frozenset()
        samples, links = index.samples, [set(sample.certain_links) for sample in index.samples]
        for grouping in self.groupings:
            for regrouped in _try_grouping(grouping, index):
                for sample_links, sample in zip(links, regrouped.samples, strict=True):
                    sample_links.update(sample.certain_links)
        return frozenset(
            samples[i].file
            for cluster in linked_clusters(links)
            if any(links[i] & self.links or samples[i].file in copies for i in cluster)
            for i in cluster
        )

    def familiar_files(self, index: Index) -> frozenset[str]:
        """The files whose group has the name of a trained group, even if either was inferred."""
        names = {name for kind, name in self.links if kind in ("group", "guess")}
        return frozenset(s.file for s in index.samples if s.group.casefold() in names)


def _try_grouping(grouping: Grouping, index: Index) -> Iterator[Index]:
    """Yields `index` grouped by the original source and then by its copy, where those apply."""
    for source in filter(None, grouping):
        with contextlib.suppress(UserError):  # One run's groups need not apply to other data.
            yield groups.assign(index, source)
