"""Gathers what the report shows, and fills in its template."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from plantjax.config import values
from plantjax.core import html
from plantjax.data.dataset import Dataset
from plantjax.data.index import Sample
from plantjax.data.masks.drawing import CLASS_COLOURS
from plantjax.data.splits import notes
from plantjax.runs import results
from plantjax.runs.folder import RunFolder
from plantjax.runs.report import plots, thumbnails
from plantjax.runs.report.maps import MapKeeper
from plantjax.runs.scoring import SplitScore
from plantjax.tasks.figures import Gallery, Table


class TrainingSummary(NamedTuple):
    """What the report shows about training."""

    epochs: Sequence[Mapping[str, Any]]  # The lines of metrics.jsonl.
    plotted_metrics: Sequence[str]
    hardware: str
    is_augmented: bool
    is_averaged: bool
    examples: Sequence[tuple[Sample, Sequence[Image.Image]]]  # Training inputs, as augmented.


def write(
    folder: RunFolder,
    model: MapKeeper,
    data: Dataset,
    scores: Mapping[str, SplitScore],
    result: results.Result,
    training: TrainingSummary,
) -> None:
    manifest, task, split = model.inference.model.manifest, model.task, model.split
    headline = scores[split].headline
    figures = [*_subset_tables(headline.by_subset()), *headline.task.figures(headline.images)]
    photos = data.photos_of(headline.samples)
    paths = [photo.path for photo in photos]
    maps = model.maps([paths[i] for f in figures if isinstance(f, Gallery) for i in f.captions])
    html.write(
        folder.report,
        "report.html",
        name=folder.path.name,
        manifest=manifest,
        task=task,
        training=training,
        result=result,
        scores=list(results.headlines(result)),
        notes=notes.collect(data),
        curves=plots.curves(training.epochs, training.plotted_metrics, result["best_epoch"]),
        split=results.title(split, is_leaking=headline.leaks),
        remarks=list(results.remarks(result)),
        figures=figures,
        samples=headline.samples,
        has_maps=bool(maps),
        thumbnails=lambda i: thumbnails.with_map(paths[i], data.reading, maps.get(paths[i])),
        mask_pictures=lambda i, *masks: thumbnails.with_masks(photos[i], *masks),
        embedded=lambda images: list(map(thumbnails.embedded, images)),
        class_colours=CLASS_COLOURS.tolist(),
        reliability_plot=plots.reliability,
        scatter_plot=plots.scatter,
        split_counts=_split_counts(data, task.classes),
        settings=values.flat(manifest.config),
    )


def _subset_tables(scores: Mapping[str, Mapping[str, float]]) -> list[Table]:
    rows: list[Any] = [(name, *metrics.values()) for name, metrics in scores.items()]
    header = ("subset", *next(iter(scores.values()), ()))
    return [Table("Scores per subset", header, rows, has_rates=False)] if rows else []


def _split_counts(data: Dataset, classes: Sequence[str]) -> Table:
    splits = {name: data.labelled(data.samples_in(name), classes) for name in data.split_names}
    title, row_title, counts = data.target.split_counts(splits)
    return Table(title, (row_title, *splits), [(name, *row) for name, row in counts.items()])
