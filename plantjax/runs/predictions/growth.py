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
_MOST_NAMED = 12


@dataclasses.dataclass
class Curves:
    plants: Sequence[str]  # For each row.
    times: Sequence[float | datetime.datetime | None]
    time_title: str
    measures: Collection[str]  # Those that are predicted; a table may have its own of that name.
    points: dict[str, dict[str, dict[Any, list[float]]]] = dataclasses.field(default_factory=dict)

    def watching(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
        for plant, time, row in zip(self.plants, self.times, rows, strict=True):
            for measure in row.keys() & self.measures if plant and time is not None else ():
                by_time = self.points.setdefault(measure, {}).setdefault(plant, {})
                by_time.setdefault(time, []).append(row[measure])
            yield row

    def save(self, path: Path) -> None:
        """Several photos of a plant at one time are averaged."""
        import matplotlib  # Slow to import.
        from matplotlib.figure import Figure

        measures = [measure for measure in MEASURES if measure in self.points]
        with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
            figure = Figure(figsize=(6.5 * len(measures), 4.5), layout="constrained")
            for axes, measure in zip(
                figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True
            ):
                plants, lines = naturally_sorted(self.points[measure]), []
                for plant in plants:
                    times, values = zip(*sorted(self.points[measure][plant].items()), strict=True)
                    lines += axes.plot(times, list(map(np.mean, values)), marker="o", markersize=3)
                axes.set(xlabel=self.time_title, ylabel=MEASURES[measure], ylim=(0, None))
                axes.spines[["top", "right"]].set_visible(False)
                axes.grid(alpha=0.2)
            if len(plants) <= _MOST_NAMED:
                figure.legend(lines, plants, loc="outside right upper", frameon=False)
            if any(isinstance(time, datetime.datetime) for time in self.times):
                figure.autofmt_xdate()
            figure.savefig(path, metadata={"Date": None})


def curves(
    columns: Mapping[str, Sequence[str]],
    predicted: Collection[str],
    plant: str | None,
    time: str | None,
) -> Curves | None:
    """From the named columns, or those with a usual title. None if there are none to be found."""
    plants, titles = _titles(columns, plant, PLANT_COLUMNS), _titles(columns, time, TIME_COLUMNS)
    if (plant or time) and not (plants and titles):
        raise UserError("Growth curves need a table, with --plant-column and --time-column.")
    problems = []
    for title in titles if plants else ():
        try:
            return Curves(
                columns[plants[0]],
                _times(columns[title], title),
                title,
                MEASURES.keys() & predicted,
            )
        except UserError as error:
            if time:
                raise
            problems.append(error)
    if problems:  # No plot was asked for by name, so the predictions go ahead.
        console.say(f"Drawing no growth curves. {problems[0]}")
    return None


def _titles(titles: Iterable[str], named: str | None, usual: Sequence[str]) -> list[str]:
    by_key = {column_key(title): title for title in titles}
    if named and by_key and column_key(named) not in by_key:
        raise UserError(f"The table has no column {named}. {suggestion(named, by_key.values())}")
    wanted = map(column_key, usual if named is None else [named])
    return [by_key[key] for key in wanted if key in by_key]


def _times(cells: Sequence[str], title: str) -> list[float | datetime.datetime | None]:
    times = [_time(cell, title) if cell else None for cell in cells]
    if len({type(found) for found in times if found is not None}) > 1:
        raise UserError(f"The column {title} mixes numbers and dates. Use one or the other.")
    return times


def _time(cell: str, title: str) -> float | datetime.datetime:
    with contextlib.suppress(ValueError):
        moment = datetime.datetime.fromisoformat(cell)  # First, since 20270102 is a number too.
        return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(cell)):
            return number
    raise UserError(
        f"The column {title} holds {cell!r}. Growth curves need numbers such as 2.5 or dates such "
        "as 2027-03-01 14:00. Correct it, or name another column with --time-column."
    )
