"""The report's plots, each an SVG data URI."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plantjax.runs.report.thumbnails import data_uri
from plantjax.tasks.figures import Reliability, Scatter

GREY, GREEN = "#8a9491", "#1b7f4b"
_COLOURS = {"train": GREY, "val": GREEN}


def curves(
    epochs: Sequence[Mapping[str, Any]], metrics: Sequence[str], best_epoch: int
) -> dict[str, str]:
    """Plots the metrics and the learning rate by epoch. The plots are keyed by title."""
    panels = {
        name: {split: [epoch[split][name] for epoch in epochs] for split in _COLOURS}
        for name in metrics
    }
    panels["learning rate"] = {"train": [epoch["learning_rate"] for epoch in epochs]}
    return {title: _panel(title, lines, best_epoch) for title, lines in panels.items()}


def _panel(title: str, lines: dict[str, list[float]], best_epoch: int) -> str:
    from matplotlib.ticker import MaxNLocator

    axes = new_axes()
    for split, points in lines.items():
        marker = "o" if len(points) <= 30 else ""
        epochs = range(1, len(points) + 1)
        axes.plot(epochs, points, marker=marker, markersize=3, color=_COLOURS[split], label=split)
    if len(lines) > 1:
        axes.axvline(best_epoch, color=_COLOURS["val"], linestyle=":", label="best epoch")
        axes.legend(frameon=False)
    axes.set(title=title, xlabel="epoch")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return svg(axes)


def reliability(figure: Reliability) -> str:
    axes = new_axes(height=4.2)
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.6)
    colours = list(_COLOURS.values())[-len(figure.curves) :]
    for (label, bins), colour in zip(figure.curves.items(), colours, strict=True):
        confidence, accuracy, counts = bins.T
        areas = 8 + 300 * counts / np.sum(counts)
        axes.scatter(confidence, accuracy, areas, colour, alpha=0.7, clip_on=False)
        axes.plot(confidence, accuracy, color=colour, linewidth=1, label=label)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1.04))
    return svg(axes)


def scatter(figure: Scatter) -> str:
    from matplotlib.ticker import MaxNLocator

    axes = new_axes(height=4.2)
    pairs, counts = np.unique(np.stack([figure.true, figure.predicted]), axis=1, return_counts=True)
    limits = pairs.min() - 0.5, pairs.max() + 0.5
    axes.plot(limits, limits, color="black", linewidth=0.6)
    axes.scatter(*pairs, 12 + 200 * counts / counts.max(), _COLOURS["val"], alpha=0.7)
    axes.set(xlabel="true", ylabel="predicted", xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return svg(axes)


def new_axes(height: float = 3, width: float = 4.2) -> Any:
    from matplotlib.figure import Figure  # Slow to import, and only needed after training.

    return Figure(figsize=(width, height), layout="constrained").subplots()


def svg(axes: Any) -> str:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    content = io.BytesIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(content, format="svg", metadata=metadata)
    return data_uri("image/svg+xml", content.getvalue())
