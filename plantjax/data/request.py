"""What the data layer is asked to read."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from plantjax.augment.preprocessing import DecodeOptions

if TYPE_CHECKING:
    from plantjax.data.targets.target import Target


@dataclasses.dataclass(frozen=True)
class Request:
    """The fields from `table` to `skip_unreadable` are the config's `data` keys of those names."""

    path: str
    target: "Target"
    table: str = ""
    folders: Sequence[str] = ()
    classes: Sequence[str] = ()
    file_column: str = ""
    target_column: str = ""
    split_column: str = ""
    groups: str = ""
    mask_kind: str = "auto"
    mask_classes: Sequence[str] = ()
    mask_ignore: Sequence[str] = ()
    mask_orientation: str = "auto"
    find_copies: bool = True
    skip_unreadable: bool = False
    reading: DecodeOptions | None = None  # An existing run's. None infers it from the photos.
    unreadable: Collection[Path] = ()  # Photos and masks to leave out.

    @property
    def target_columns(self) -> Sequence[str]:
        """The first of these that a table has holds the targets."""
        return [self.target_column] if self.target_column else self.target.columns
