"""Growth curves: each plant's predicted area and count over time."""

import contextlib
import dataclasses
import datetime
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plantjax.core import console
from plantjax.core.errors import UserError, suggestion
from plantjax.core.naming import naturally_sorted
from plantjax.data.layouts.sheet import column_key

PLANT_COLUMNS = ("plant", "plant id", "plant name", "pot")
TIME_COLUMNS = (
    "time",
    "timestamp",
    "datetime",
    "day",
    "days",
    "das",
    "date",
    "hour",
    "hours",
    "week",
)
MEASURES = {"area_pixels": "plant area, pixels", "count": "leaves"}
_MAX_LEGEND_ENTRIES = 12


@dataclasses.dataclass
class Curves:
    plants: Sequence[str]  # One per row of the table, like `times`.
    times: Sequence[float | datetime.datetime | None]
    time_column: str
    measures: Collection[str]  # Only predicted ones: the table may have a column `count` too.
    # The values by measure, plant and time.
    points: dict[str, dict[str, dict[Any, list[float]]]] = dataclasses.field(default_factory=dict)

    def collect(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
        """Passes `rows` through, and adds their measurements to `points`."""
        for plant, time, row in zip(self.plants, self.times, rows, strict=True):
            if plant and time is not None:
                for measure in row.keys() & self.measures:
                    by_time = self.points.setdefault(measure, {}).setdefault(plant, {})
                    by_time.setdefault(time, []).append(row[measure])
            yield row

    def save(self, path: Path) -> None:
        """Saves the plot. Several photos of one plant at one time are averaged."""
        import matplotlib  # Slow to import.
        from matplotlib.figure import Figure

        measures = [measure for measure in MEASURES if measure in self.points]
        with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
            figure = Figure(figsize=(6.5 * len(measures), 4.5), layout="constrained")
            (panels,) = figure.subplots(1, len(measures), squeeze=False)
            for axes, measure in zip(panels, measures, strict=True):
                plants, lines = naturally_sorted(self.points[measure]), []
                for plant in plants:
                    times, values = zip(*sorted(self.points[measure][plant].items()), strict=True)
                    lines += axes.plot(times, list(map(np.mean, values)), marker="o", markersize=3)
                axes.set(xlabel=self.time_column, ylabel=MEASURES[measure], ylim=(0, None))
                axes.spines[["top", "right"]].set_visible(False)
                axes.grid(alpha=0.2)
            if len(plants) <= _MAX_LEGEND_ENTRIES:
                figure.legend(lines, plants, loc="outside right upper", frameon=False)
            if any(isinstance(time, datetime.datetime) for time in self.times):
                figure.autofmt_xdate()
            figure.savefig(path, metadata={"Date": None})


def from_table(
    columns: Mapping[str, Sequence[str]],
    predicted: Collection[str],
    plant: str | None,
    time: str | None,
) -> Curves | None:
    """Sets up empty curves, or returns None if the table has no plant and time columns.

    `plant` and `time` name those columns. By default the usual names are tried.
    """
    plant_columns, time_columns = (
        _matching_columns(columns, plant, PLANT_COLUMNS),
        _matching_columns(columns, time, TIME_COLUMNS),
    )
    if (plant or time) and not (plant_columns and time_columns):
        raise UserError("Growth curves need a table, with --plant-column and --time-column.")
    problems = []
    for title in time_columns if plant_columns else ():
        try:
            times = _parse_times(columns[title], title)
            return Curves(columns[plant_columns[0]], times, title, MEASURES.keys() & predicted)
        except UserError as error:
            if time:
                raise
            problems.append(error)
    if problems:  # The user did not name a time column, so this is not an error.
        console.say(f"Drawing no growth curves. {problems[0]}")
    return None


def _matching_columns(
    titles: Iterable[str], requested: str | None, defaults: Sequence[str]
) -> list[str]:
    by_key = {column_key(title): title for title in titles}
    if requested and by_key and column_key(requested) not in by_key:
        raise UserError(
            f"The table has no column {requested}. {suggestion(requested, by_key.values())}"
        )
    wanted = map(column_key, defaults if requested is None else [requested])
    return [by_key[key] for key in wanted if key in by_key]


def _parse_times(cells: Sequence[str], title: str) -> list[float | datetime.datetime | None]:
    times = [_parse_time(cell, title) if cell else None for cell in cells]
    if len({type(time) for time in times if time is not None}) > 1:
        raise UserError(f"The column {title} mixes numbers and dates. Use one or the other.")
    return times


def _parse_time(cell: str, title: str) -> float | datetime.datetime:
    with contextlib.suppress(ValueError):
        moment = datetime.datetime.fromisoformat(cell)  # Before float: 20270102 is a date.
        return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(cell)):
            return number
    raise UserError(
        f"The column {title} holds {cell!r}. Growth curves need numbers such as 2.5 or dates such "
        "as 2027-03-01 14:00. Correct it, or name another column with --time-column."
    )
