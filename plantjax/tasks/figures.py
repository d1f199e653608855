"""What a task can show in a report, as plain data. The report decides how it looks."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]
    has_rates: bool = True  # Whether its floats are rates from 0 to 1.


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


@dataclasses.dataclass(frozen=True)
class Scatter:
    title: str
    true: np.ndarray  # int [N]
    predicted: np.ndarray


@dataclasses.dataclass(frozen=True)
class Masks:
    title: str
    classes: Sequence[str]
    # By the scored photo's position: the true and the predicted mask [H, W], and a caption.
    masks: dict[int, tuple[np.ndarray, np.ndarray, str]]


Figure = Table | Confusion | Gallery | Reliability | Scatter | Masks
