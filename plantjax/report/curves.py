"""Loss, the selecting metric and the learning rate, by epoch."""

import io

from plantjax.history import History
from plantjax.report.pictures import data_uri

_COLOURS = {"train": "#8a9491", "val": "#1b7f4b"}


def draw(history: History, best_epoch: int) -> dict[str, str]:
    """An SVG data URI for each curve, by title."""
    metric = history.task.selecting_metric
    panels = {
        name: {part: [epoch[part][name] for epoch in history.epochs] for part in _COLOURS}
        for name in ("loss", metric)
    }
    panels["learning rate"] = {"train": [epoch["learning_rate"] for epoch in history.epochs]}
    return {title: _panel(title, lines, best_epoch) for title, lines in panels.items()}


def _panel(title: str, lines: dict[str, list[float]], best_epoch: int) -> str:
    from matplotlib.figure import Figure  # Slow to import, and not needed before the end.
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(4.2, 3), layout="constrained")
    axes = figure.subplots()
    for part, points in lines.items():
        marker = "o" if len(points) <= 30 else ""
        epochs = range(1, len(points) + 1)
        axes.plot(epochs, points, marker=marker, markersize=3, color=_COLOURS[part], label=part)
    if len(lines) > 1:
        axes.axvline(best_epoch, color=_COLOURS["val"], linestyle=":", label="best epoch")
        axes.legend(frameon=False)
    axes.set(title=title, xlabel="epoch")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return data_uri("image/svg+xml", svg.getvalue())
