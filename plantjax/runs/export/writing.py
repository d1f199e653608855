"""Exports a run: convert, check, quantise if asked, and only then write."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx

from plantjax.core import console, outputs, storage
from plantjax.core.errors import UserError
from plantjax.data.splits import leaks
from plantjax.runs import evaluation_data, scoring
from plantjax.runs.evaluation_data import Location
from plantjax.runs.export import conversion, quantisation
from plantjax.runs.export.program import Program
from plantjax.runs.export.runtime import OnnxModel
from plantjax.runs.folder import RunFolder

_PRODUCER = "plantjax"
# Calibration takes enough photos to reach this many pixels, within the range below.
_CALIBRATION_PIXELS = 64 * 224**2
_CALIBRATION_PHOTO_RANGE = 16, 64


@dataclasses.dataclass(frozen=True)
class ExportStats:
    size_bytes: int
    latency_seconds: float  # For one image, on this machine's CPU.
    val: dict[str, float]  # Scored only when quantising.


def write(
    folder: RunFolder, program: Program, path: Path, *, int8: bool, data: Location | None
) -> dict[str, ExportStats]:
    """Writes the file, and returns statistics for "float32" and, if quantised, for "int8"."""
    out = outputs.claim_file(path)
    manifest = program.model.manifest
    if int8:  # Before the slow conversion, to fail early if the photos are gone.
        num_photos = np.clip(
            _CALIBRATION_PIXELS // program.preprocessing.image_size**2, *_CALIBRATION_PHOTO_RANGE
        )
        train = evaluation_data.load_split(folder, manifest, "train", data, limit=int(num_photos))
        val = evaluation_data.load_split(folder, manifest, "val", data)
        val = val.with_samples(leaks.headline(val.samples))
        if any(sample.leak for sample in val.samples):
            console.say("The validation scores are leaking: too few photos are free of leaks.")
    model = conversion.convert(program)
    final = OnnxModel(_with_metadata(model, program, "float32"), program)
    console.say(f"The ONNX model agrees with JAX's to {conversion.check(program, final):.0e}.")
    versions = {"float32": final}
    if int8:
        model = quantisation.quantise(model, list(final.inputs(train.paths)))
        versions["int8"] = final = OnnxModel(_with_metadata(model, program, "int8"), program)
    stats = {
        precision: ExportStats(
            len(version.content),
            version.latency_seconds(),
            scoring.score(version, val, val.samples, "val").metrics if int8 else {},
        )
        for precision, version in versions.items()
    }
    _print_stats(stats, program)
    if int8:
        _check_int8_score(stats, program, len(val.samples))
    with out.writing() as scratch, storage.atomic_write(scratch) as file:
        file.buffer.write(final.content)
    console.say(f"Wrote {path}.")
    return stats


def _with_metadata(model: onnx.ModelProto, program: Program, precision: str) -> onnx.ModelProto:
    model.producer_name, model.producer_version = _PRODUCER, ""
    onnx.helper.set_model_props(model, program.metadata() | {"precision": precision})
    return model


def _print_stats(stats: dict[str, ExportStats], program: Program) -> None:
    model = program.model
    metric = next(iter(model.task.metrics))
    for precision, version in stats.items():
        score = f", val {metric} {version.val[metric]:.4f}" if version.val else ""
        console.say(
            f"{precision:>7}: {version.size_bytes / 1e6:.2f} MB, "
            f"{version.latency_seconds * 1e3:.2f} ms for one image{score}"
        )
    if (views := model.manifest.config.data.test_views) != program.views(model):
        console.say(
            f"The file uses the centre view. `predict` averages {views}, and so differs a little."
        )
    elif views != "centre":
        console.say("The file averages four flips, like `predict`. --one-view is 4 times faster.")


def _check_int8_score(stats: dict[str, ExportStats], program: Program, num_photos: int) -> None:
    name, metric = next(iter(program.model.task.metrics.items()))
    before, after = (stats[precision].val[name] for precision in ("float32", "int8"))
    if not metric.better * (before - after) <= (limit := metric.int8_tolerance(before, num_photos)):
        raise UserError(
            f"In int8 the validation {name} goes from {before:.4f} to {after:.4f}, and up to "
            f"{limit:.3f} worse is allowed. No file was written. Export without --int8."
        )
