"""The list of photos that every data layout is read into."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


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


@dataclasses.dataclass(frozen=True)
class Index:
    root: Path
    samples: list[Sample]
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # A cell per sample.
    notes: list[str] = dataclasses.field(default_factory=list)
    generated: bool = False
