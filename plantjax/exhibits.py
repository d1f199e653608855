"""What a task can show in a report, as plain data. The report decides how it looks."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]  # Floats are rates.


@dataclasses.dataclass(frozen=True)
class Confusion:
    title: str
    names: Sequence[str]
    counts: np.ndarray  # int [truth, prediction]


@dataclasses.dataclass(frozen=True)
class Gallery:
    title: str
    captions: dict[int, Sequence[str]]  # Lines of text, by the scored photo's position.
    if_empty: str


@dataclasses.dataclass(frozen=True)
class Reliability:
    title: str
    curves: dict[str, np.ndarray]  # By label: [bins, 3] of confidence, accuracy and photos.
    note: str


Exhibit = Table | Confusion | Gallery | Reliability
