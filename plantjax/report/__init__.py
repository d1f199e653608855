"""report.html: one self-contained page about a finished run."""

from collections.abc import Mapping
from typing import Any

from plantjax import pages, scoring, split_notes, thumbnails
from plantjax.config import values
from plantjax.dataset import Dataset
from plantjax.exhibits import CLASS_COLOURS, Gallery, Table
from plantjax.history import History
from plantjax.inference import Answer, Inference
from plantjax.plan import Plan
from plantjax.report import curves, pictures
from plantjax.run_folder import RunFolder
from plantjax.scoring import Scored


def write(
    folder: RunFolder,
    plan: Plan,
    data: Dataset,
    history: History,
    inference: Inference,
    scored: Mapping[str, Scored],
    result: Mapping[str, Any],
) -> None:
    split = "test" if "test" in scored else "val"
    shown, task = scored[split].headline, plan.task.at_temperature(result["temperature"])
    exhibits = [*_subsets(shown.by_subset(task)), *task.exhibits(shown.judged)]
    photos = data.photos_of(shown.samples)
    paths = [photo.path for photo in photos]
    # Only for the photos that are shown: a map costs about as much as a prediction.
    mapped = [
        i
        for one in exhibits
        if isinstance(one, Gallery) and inference.has_maps
        for i in one.captions
    ]
    answers = inference.answers([paths[i] for i in mapped], split, with_maps=True)
    maps = {i: a.activations for i, a in zip(mapped, answers, strict=True) if isinstance(a, Answer)}
    pages.write(
        folder.report,
        "report.html",
        name=folder.path.name,
        plan=plan,
        result=result,
        scores=list(scoring.headlines(result)),
        pretrained=folder.read_manifest().pretrained.get("name"),
        notes=split_notes.of(data),
        curves=curves.draw(history, result["best_epoch"]),
        split=scoring.title(split, is_leaking=shown.leaks),
        remarks=list(scoring.remarks(result)),
        exhibits=exhibits,
        samples=shown.samples,
        has_maps=bool(maps),
        thumbnails=lambda i: thumbnails.with_map(paths[i], data.reading, maps.get(i)),
        mask_pictures=lambda i, *masks: pictures.masks(photos[i], *masks),
        class_colours=CLASS_COLOURS.tolist(),
        reliability_plot=curves.reliability,
        scatter_plot=curves.scatter,
        census=plan.task.census(plan.problem),
        training_samples=pictures.training_samples(plan, data),
        settings=values.flat(plan.config),
    )


def _subsets(scores: Mapping[str, Mapping[str, float]]) -> list[Table]:
    rows: list[Any] = [(name, *metrics.values()) for name, metrics in scores.items()]
    header = ("subset", *next(iter(scores.values()), ()))
    return [Table("Scores per subset", header, rows, has_rates=False)] if rows else []
