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
FOLD = "fold"  # The held-out cross-validation fold. It is scored, but never selects an epoch.
ALL_SPLITS = ("train", "val", FOLD, "test")
# Values of `Sample.split` for photos that are in no split.
GAP = "gap"  # A frame that separates two blocks of a series.
UNUSED = "unused"  # A held-out photo that an earlier run trained on.
CONFLICT = "conflict"  # A photo to which the data gives several labels.
AS_GIVEN = "_as_given"  # The suffix of a split's name for its score with leaked photos included.
_SPLIT_NAME = re.compile(
    r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)[ _-]?(?:set|split|data|images)?"
)

Link = tuple[str, str]  # A kind ("content", "source", "group", "guess" or "alike") and an ID.


def parse_split_name(name: str) -> str:
    """Returns the split that a folder or cell names, such as "val" for Validation_Set, or ""."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return "".join(match.groups("")) if match else ""


def split_in_path(file: str) -> str:
    """Returns the split that a parent folder names, as in images/test/ or rust/test/, or ""."""
    parents = [] if file.startswith("../") else file.split("/")[:-1]
    return next(filter(None, map(parse_split_name, parents)), "")


@dataclasses.dataclass(frozen=True)
class Sample:
    file: str  # Relative to the index's root, with forward slashes.
    target: str  # A label, a count, or a mask's file.
    given_split: str = ""  # The split that the data itself assigns, if any.
    group: str = ""
    sha256: str = ""
    split: str = ""
    subset: str = ""  # Metrics are also reported per subset.
    target_sha256: str = ""  # The mask file's hash, if the target is a mask.
    alike: str = ""  # The ID of its cluster of near-duplicates, or of its block of a series.
    leak: str = ""  # How it leaks from an earlier split: "copy", "source", "group" or "frame".
    source: str = ""  # Its PlantVillage leaf, or the original photo that it was derived from.
    inferred: str = ""  # What its group was inferred from, if the user did not give it.

    @property
    def links(self) -> list[Link]:
        """The keys that tie photos together. Photos that share one must be in the same split."""
        group = "guess" if self.inferred else "group", self.group.casefold()
        links = ("content", self.sha256), ("source", self.source), group, ("alike", self.alike)
        return [link for link in links if link[1]]

    @property
    def certain_links(self) -> list[Link]:
        """The links that count as leaks. A given split may cross an inferred group on purpose."""
        return [link for link in self.links if link[0] != "guess"]


@dataclasses.dataclass(frozen=True)
class Index:
    root: Path
    samples: list[Sample]
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # A cell per sample.
    notes: list[str] = dataclasses.field(default_factory=list)
    groups: str = ""  # The source of the groups. A layout sets it to its default for data.groups.
    generated: bool = False
    folders: Sequence[Path] = ()  # The photos' folders, if they are only part of the root.
    has_masks: bool = False  # Whether the targets are stored as files, and not as text.
    mask_kind: str = "auto"  # What data.mask_kind defaults to for this layout.
    table: str = ""  # The table that lists the photos, if one does, relative to the root.
    refusals: list[str] = dataclasses.field(default_factory=list)  # Errors that prevent a run.
    class_of: Callable[[Sample], str] = operator.attrgetter("target")  # `Target.class_of`.

    def with_note(self, note: str) -> "Index":
        return dataclasses.replace(self, notes=[*self.notes, note])

    @property
    def places(self) -> list[Path]:
        """The folders and any table that hold the data. Outputs must not be written there.

        A table lists its photos, so a new folder beside it does not become part of the data.
        """
        names = [s.file for s in self.samples] + [s.target for s in self.samples if self.has_masks]
        parents = sorted(set(map(os.path.dirname, names)) - {""})
        outside = [self.root / parent for parent in parents if parent.startswith("..")]
        top_folders = {self.root / p.partition("/")[0] for p in parents if not p.startswith("..")}
        if self.table:
            return [self.root / os.path.basename(self.table), *sorted(top_folders), *outside]
        return [*(self.folders or [self.root]), *outside]

    def filter(self, keep: Callable[[Sample], bool]) -> "Index":
        rows = [i for i, sample in enumerate(self.samples) if keep(sample)]
        columns = {title: [cells[i] for i in rows] for title, cells in self.columns.items()}
        return dataclasses.replace(self, samples=[self.samples[i] for i in rows], columns=columns)

    def only_classes(self, classes: Collection[str]) -> "Index":
        """Keeps the photos of these classes, or all photos if `classes` is empty."""
        available = naturally_sorted({sample.target for sample in self.samples})
        for name in set(classes).difference(available):
            raise UserError(
                f"data.classes names {name}, which the data lacks. {suggestion(name, available)}"
            )
        kept = self.filter(lambda sample: sample.target in classes) if classes else self
        dropped = len(self.samples) - len(kept.samples)
        return kept.with_note(f"Left out {dropped:,} photos of other classes.") if dropped else kept
