"""The interface of a target. Everything that depends on its kind is a method here."""

import dataclasses
import enum
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from PIL import Image

from plantjax.augment import Cropping, Window
from plantjax.data.images.photos import Photo
from plantjax.data.index import Index, Sample
from plantjax.data.request import Request

_MIN_GROUPS = 10  # Independent photos or groups that a subset needs to be a stratum of its own.


class Format(enum.Enum):
    """How a layout can store a target."""

    TEXT = enum.auto()  # A table's cell, or a folder's name.
    MASK = enum.auto()  # An image file that belongs to the photo.


class Labelled(NamedTuple):
    """The photos whose targets are wanted."""

    samples: Sequence[Sample]
    photos: Sequence[Photo]
    classes: Sequence[str]  # The run's, in the order of its outputs.


class SplitCounts(NamedTuple):
    title: str
    row_title: str
    rows: Mapping[Any, Sequence[float]]  # A number for each split.


@dataclasses.dataclass(frozen=True)
class Target(ABC):
    """A new kind needs `name`, `columns` and `read`. The defaults suit a number in a table."""

    name: ClassVar[str]  # For messages, as in "label".
    columns: ClassVar[Sequence[str]]  # The table columns that may hold it, the best first.
    formats: ClassVar[Sequence[Format]] = (Format.TEXT,)
    layout_hint: ClassVar[str] = "List the photos in labels.csv, or in the table at data.table."
    cropping: ClassVar[Cropping] = Cropping.NEVER
    bytes_per_pixel: ClassVar[int] = 0  # What its training array adds to the photo's three.

    # Reading

    def parse(self, index: Index, request: Request) -> Index:
        """Checks and normalises what a layout has put in each `Sample.target`."""
        return index

    def open(self, index: Index, photos: Sequence[Photo], request: Request) -> tuple[Self, Index]:
        """Looks through any files that the targets name, and decides how to read them."""
        return self, index

    def refusals(self, samples: Sequence[Sample], request: Request) -> list[str]:
        """Any reasons why no run should start on these targets. The audit still takes them."""
        return []

    @abstractmethod
    def read(self, labelled: Labelled) -> Iterable[np.ndarray]:
        """Each photo's target, as the task's loss and metrics take it, for the full-size photo."""

    def training_array(
        self, labelled: Labelled, shape: tuple[int, ...], sizes: Sequence[tuple[int, int]]
    ) -> np.ndarray:
        """[N, ...], for photos that are resized to `sizes` and padded to `shape`."""
        return np.array(list(self.read(labelled)))

    # Storing what `open` has decided

    def record(self) -> dict[str, Any]:
        """JSON entries for the `data` section of the run's config.json."""
        return {}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls()

    def for_new_data(self) -> Self:
        """Without the decisions that hold only for the run's own files."""
        return self

    def describe_encoding(self) -> str:
        """Two runs read one file as the same target only if this is the same."""
        return ""

    # Splitting

    @staticmethod
    def class_of(sample: Sample) -> str:
        """The photo's one class, or "" if targets are not classes."""
        return ""

    def strata(self, samples: Sequence[Sample]) -> list[str]:
        """What each split should hold in proportion: here the subsets, if all are large enough."""
        groups = {(s.subset, s.group or s.source or s.alike or s.file) for s in samples}
        by_subset = min(Counter(subset for subset, _ in groups).values()) >= _MIN_GROUPS
        return [(by_subset and sample.subset) or "the data" for sample in samples]

    # Augmenting and drawing

    def transform(self, value: jax.Array, window: Window, size: int) -> jax.Array:
        """One row of `training_array`, for the `window` of its photo that the model sees."""
        return value

    def draw(self, view: Image.Image, value: np.ndarray) -> Image.Image | None:
        """A transformed target on the model's view, or None if its text says enough."""
        return None

    def category(self, sample: Sample) -> str:
        """What the audit counts the photo under."""
        return sample.subset or "all"

    def split_counts(self, splits: Mapping[str, Labelled]) -> SplitCounts:
        """What each split holds, for the report."""
        sizes = [len(split.samples) for split in splits.values()]
        return SplitCounts("Photos per split", "", {"photos": sizes})
