"""report.html: one self-contained page about a finished run."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jinja2
from flax.traverse_util import flatten_dict

from plantjax import storage
from plantjax.dataset import Dataset
from plantjax.history import History
from plantjax.plan import Plan
from plantjax.report import curves, pictures
from plantjax.run_folder import RunFolder
from plantjax.scoring import Scored


def write(
    folder: RunFolder,
    plan: Plan,
    data: Dataset,
    history: History,
    scored: Mapping[str, Scored],
    result: Mapping[str, Any],
) -> None:
    split = "test" if "test" in scored else "val"
    shown = scored[split]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["nan"] = lambda cell: isinstance(cell, float) and math.isnan(cell)
    page = templates.get_template("page.html").render(
        name=folder.path.name,
        plan=plan,
        result=result,
        counts=data.counts(),
        pretrained=folder.read_manifest().pretrained.get("name"),
        notes=data.notes(),
        curves=curves.draw(history, result["best_epoch"]),
        split=split,
        exhibits=plan.task.at_temperature(result["temperature"]).exhibits(
            shown.outputs, shown.targets
        ),
        samples=shown.samples,
        has_maps=any(shown.activations),
        thumbnails=lambda i: pictures.thumbnails(
            data.photos[shown.samples[i].file].path, shown.activations[i]
        ),
        reliability_plot=curves.reliability,
        census=plan.task.census(data.targets()),
        training_samples=pictures.training_samples(plan, data),
        settings=flatten_dict(dataclasses.asdict(plan.config), sep="."),
    )
    with storage.replacing(folder.report) as file:
        # A file name that is not valid UTF-8 must not make the page invalid too.
        file.write(page.encode(errors="replace").decode())
