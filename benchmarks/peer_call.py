"""Runs one of the peer's jobs on the CPU, for the comparisons that time nothing."""

import dataclasses
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import process
from jobs import HERE, PEER_MALLOC
from plantjax.augment.preprocessing import NORMALISATIONS
from plantjax.config.schema import Config


def call(
    python: str, script: str, job: str, config: Config, log: Path, **settings: Any
) -> dict[str, Any]:
    """The result of `job` in `script`, which gets the config and any further `settings`."""
    settings |= {
        "config": dataclasses.asdict(config),
        "normalisation": NORMALISATIONS[config.model.normalisation],
        "device": "cpu",
        "compile": None,
        "decoder": "torchvision",
        "workers": 0,
    }
    with tempfile.TemporaryDirectory() as scratch:
        request, answer = Path(scratch, "settings.json"), Path(scratch, "answer.json")
        request.write_text(json.dumps(settings))
        command = [python, HERE / script, job, request, answer]
        process.measure(command, {"GLIBC_TUNABLES": PEER_MALLOC}, log, math.inf)
        return json.loads(answer.read_text())
