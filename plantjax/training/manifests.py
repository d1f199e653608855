"""What a new run records about itself in config.json."""

import importlib.metadata
import platform
from typing import Any

from plantjax.data.dataset import Dataset
from plantjax.data.images import files
from plantjax.runs.manifest import Manifest
from plantjax.training.plan import Plan

_LIBRARIES = ("plantjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "pillow")


def from_plan(plan: Plan, data: Dataset) -> Manifest:
    installed = {
        name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _LIBRARIES
    }
    return Manifest(
        plan.config,
        plan.task.classes,
        plan.augmenter.preprocessing,
        data={
            "root": str(data.index.root),
            "fingerprint": data.fingerprint(),
            "images": data.counts(),
            "generated": data.index.generated,
            "table": data.index.table,
            "folders": [files.relative(folder, data.index.root) for folder in data.index.folders],
            **data.target.record(),
        },
        devices=devices(plan),
        versions={"python": platform.python_version()}
        | {name: found.version for name, found in installed.items() if found},
        pretrained=plan.initial.record(),
        segmenter=plan.initial.segmenter_record,
        task=plan.task.constants,
        chosen=dict(plan.chosen),
    )


def devices(plan: Plan) -> dict[str, Any]:
    return {
        "kind": plan.devices.kind,
        "count": plan.devices.count,
        "precision": plan.precision,
        "augment_on": plan.augment_on,
        "resident": plan.resident,
    }
