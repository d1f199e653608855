"""A comparison's plots, each an SVG data URI."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from plantjax.runs.report import plots
from plantjax.runs.report.plots import GREEN, GREY
from plantjax.studies.comparison import NOISE, SPLIT_TITLES, Comparison, Row

_MAX_CURVES = 8


def draw(comparison: Comparison) -> dict[str, str]:
    """Returns the plots, keyed by caption."""
    rows = [row for row in comparison.rows if row.ranked]
    if not rows:
        return {}
    metric = comparison.metric
    leaking = ", leaking" if any(row.ranked and row.ranked.leaks for row in rows) else ""
    title = f"{SPLIT_TITLES[comparison.split].capitalize()} {metric}{leaking}"
    figures = {f"{title}: each seed, and their mean": _seeds(rows, metric)}
    if any(row.ranked and row.ranked.difference for row in rows):
        caption = "Difference from the baseline, with its 95% interval; grey may be noise"
        figures[caption] = _differences(rows, metric)
    figures["Time to train one run"] = _times(rows)
    figures[f"Validation {metric} by epoch, mean over runs"] = _curves(rows[:_MAX_CURVES], metric)
    return figures


def _seeds(rows: Sequence[Row], metric: str) -> str:
    axes = _setting_axes(rows, metric)
    for y, row in enumerate(rows):
        assert row.ranked
        values = [run.value for run in row.ranked.by_metric[metric]]
        axes.plot(values, [y] * len(values), "o", color=GREY, markersize=5, alpha=0.7)
        axes.plot(row.ranked.mean.value, y, "|", color=GREEN, markersize=16, markeredgewidth=2.5)
    return plots.svg(axes)


def _differences(rows: Sequence[Row], metric: str) -> str:
    axes = _setting_axes(rows, f"{metric}, minus the baseline's")
    axes.axvline(0, color="black", linewidth=0.6)
    for y, row in enumerate(rows):
        if row.ranked and (difference := row.ranked.difference):
            colour = GREY if row.ranked.verdict.startswith(NOISE) else GREEN
            axes.plot(difference.value, y, "o", color=colour)
            if difference.interval:
                axes.plot(difference.interval, [y, y], color=colour, linewidth=2)
    return plots.svg(axes)


def _times(rows: Sequence[Row]) -> str:
    axes = _setting_axes(rows, "seconds")
    seconds = [row.training_seconds for row in rows]
    axes.barh(range(len(rows)), seconds, 0.6, color=GREY)
    return plots.svg(axes)


def _curves(rows: Sequence[Row], metric: str) -> str:
    axes = plots.new_axes(3.4, width=8)
    lines = []
    for row in rows:
        by_epoch = itertools.zip_longest(*(record.curve(metric) for record in row.records))
        means = [np.mean([value for value in epoch if value is not None]) for epoch in by_epoch]
        lines += axes.plot(range(1, len(means) + 1), means, marker="." if len(means) < 30 else "")
    axes.set(xlabel="epoch", ylabel=metric)
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(lines, map(_label, rows), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return plots.svg(axes)


def _setting_axes(rows: Sequence[Row], quantity: str) -> Any:
    """Creates axes with a row for each setting, and `quantity` on the x axis."""
    labels = list(map(_label, rows))
    lines = max(label.count("\n") for label in labels) + 1
    axes = plots.new_axes(0.8 + len(rows) * (0.15 + 0.17 * lines), width=8)
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlabel=quantity, ylim=(len(rows) - 0.5, -0.5))
    return axes


def _label(row: Row) -> str:
    # Matplotlib would render text between dollar signs as maths.
    return textwrap.fill(row.name, 40, max_lines=3).replace("$", r"\$")
