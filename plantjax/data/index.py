"""The list of photos that every data layout is read into."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

SPLITS = ("train", "val", "test")
_SPLIT_NAME = re.compile(
    r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)[ _-]?(?:set|split|data|images)?"
)


def split_named(name: str) -> str:
    """The split that a folder or a cell names, such as "val" for Validation_Set, or ""."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return "".join(match.groups("")) if match else ""


@dataclasses.dataclass(frozen=True)
class Request:
    """Where the data is, and how to read it if it is a table. Empty text means "find it"."""

    path: str
    target_columns: Sequence[str]  # The first of these that the table has.
    table: str = ""
    file_column: str = ""
    split_column: str = ""


@dataclasses.dataclass(frozen=True)
class Sample:
    file: str  # Relative to the index's root, with forward slashes.
    target: str
    given_split: str = ""  # Where the data itself puts the photo, if it says.
    group: str = ""
    sha256: str = ""
    split: str = ""

    @property
    def ties(self) -> list[tuple[str, str]]:
        """Photos that share one of these must not be on two sides of a split."""
        return [
            tie for tie in (("content", self.sha256), ("group", self.group.casefold())) if tie[1]
        ]


@dataclasses.dataclass(frozen=True)
class Index:
    root: Path
    samples: list[Sample]
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # A cell per sample.
    notes: list[str] = dataclasses.field(default_factory=list)
    groups: str = ""  # What data.groups defaults to for this layout.
    generated: bool = False
