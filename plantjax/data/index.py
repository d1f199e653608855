"""The list of photos that every data layout is read into."""

import dataclasses
import operator
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from plantjax.core.errors import UserError, suggestion
from plantjax.core.naming import naturally_sorted

SPLITS = ("train", "val", "test")
FOLD = "fold"  # Training photos that are scored instead. No epoch is chosen on them.
ALL_SPLITS = ("train", "val", FOLD, "test")
GAP = "gap"  # In place of a split, for a frame between two blocks of a series.
UNUSED = "unused"  # In place of a split, for a held-out photo that an earlier run trained on.
CONFLICT = "conflict"  # In place of a split, for a photo that the data gives several labels.
AS_GIVEN = "_as_given"  # After a split's name, for its score with the photos that leak.
_SPLIT_NAME = re.compile(
    r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)[ _-]?(?:set|split|data|images)?"
)

Link = tuple[str, str]  # "content", "source", "group", "guess" or "alike", and which.


def split_named(name: str) -> str:
    """The split that a folder or a cell names, such as "val" for Validation_Set, or ""."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return "".join(match.groups("")) if match else ""


def split_in_path(file: str) -> str:
    """A photo in images/test/ or rust/test/ is a test photo, whatever the layout."""
    parents = [] if file.startswith("../") else file.split("/")[:-1]
    return next(filter(None, map(split_named, parents)), "")


@dataclasses.dataclass(frozen=True)
class Sample:
    file: str  # Relative to the index's root, with forward slashes.
    target: str  # A label, a count, or a mask's file.
    given_split: str = ""  # Where the data itself puts the photo, if it says.
    group: str = ""
    sha256: str = ""
    split: str = ""
    subset: str = ""  # Scores are also given for each.
    target_sha256: str = ""  # Of a mask.
    alike: str = ""  # Names its set of near-duplicates, or its block of a series.
    leak: str = ""  # How it leaks from an earlier split: "copy", "source", "group" or "frame".
    source: str = ""  # Its PlantVillage leaf, or the photo of which it is a variant.
    inferred: str = ""  # What its group was inferred from, if the user did not give it.

    @property
    def links(self) -> list[Link]:
        """Photos that share one of these must not be on two sides of a split."""
        group = "guess" if self.inferred else "group", self.group.casefold()
        links = ("content", self.sha256), ("source", self.source), group, ("alike", self.alike)
        return [link for link in links if link[1]]

    @property
    def certain_links(self) -> list[Link]:
        """Those by which a photo leaks. A split may be meant to cross a guessed group."""
        return [link for link in self.links if link[0] != "guess"]


@dataclasses.dataclass(frozen=True)
class Index:
    root: Path
    samples: list[Sample]
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # A cell per sample.
    notes: list[str] = dataclasses.field(default_factory=list)
    groups: str = ""  # Where its groups come from: at first, the layout's default for data.groups.
    generated: bool = False
    folders: Sequence[Path] = ()  # Where the photos lie, if not all over the root.
    has_masks: bool = False  # Whether the targets are files.
    mask_kind: str = "auto"  # What data.mask_kind defaults to for this layout.
    table: str = ""  # The table that lists the photos, if one does, relative to the root.
    refusals: list[str] = dataclasses.field(default_factory=list)  # Why no run may start on it.
    class_of: Callable[[Sample], str] = operator.attrgetter("target")  # The `Target`'s own.

    def with_note(self, note: str) -> "Index":
        return dataclasses.replace(self, notes=[*self.notes, note])

    @property
    def places(self) -> list[Path]:
        """The folders and any table that hold the data, where nothing may be written.

        A table names its photos, so a new folder beside it is no part of them.
        """
        names = [s.file for s in self.samples] + [s.target for s in self.samples if self.has_masks]
        parents = sorted(set(map(os.path.dirname, names)) - {""})
        outside = [self.root / parent for parent in parents if parent.startswith("..")]
        tops = {self.root / p.partition("/")[0] for p in parents if not p.startswith("..")}
        if self.table:
            return [self.root / os.path.basename(self.table), *sorted(tops), *outside]
        return [*(self.folders or [self.root]), *outside]

    def where(self, keep: Callable[[Sample], bool]) -> "Index":
        rows = [i for i, sample in enumerate(self.samples) if keep(sample)]
        columns = {title: [cells[i] for i in rows] for title, cells in self.columns.items()}
        return dataclasses.replace(self, samples=[self.samples[i] for i in rows], columns=columns)

    def only_classes(self, classes: Collection[str]) -> "Index":
        """All of it, if no class is named."""
        found = naturally_sorted({sample.target for sample in self.samples})
        for name in set(classes).difference(found):
            raise UserError(
                f"data.classes names {name}, which the data lacks. {suggestion(name, found)}"
            )
        kept = self.where(lambda sample: sample.target in classes) if classes else self
        count = len(self.samples) - len(kept.samples)
        return kept.with_note(f"Left out {count:,} photos of other classes.") if count else kept
