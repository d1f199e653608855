"""The end of a run: score its best epoch, and write its predictions, report and result."""

from pathlib import Path
from typing import Any

import jax

from plantjax.core import allocator, console, csv_files, devices, storage
from plantjax.core.devices import Devices
from plantjax.core.errors import Diverged
from plantjax.data.dataset import Dataset
from plantjax.data.index import AS_GIVEN
from plantjax.runs import results, scoring
from plantjax.runs.folder import RunFolder
from plantjax.runs.inference import Inference
from plantjax.runs.manifest import Manifest
from plantjax.runs.report import page
from plantjax.runs.report.maps import MapKeeper
from plantjax.tasks.capabilities import Calibrated
from plantjax.training import examples, feature_scoring, manifests
from plantjax.training.history import History
from plantjax.training.plan import Plan


def finish(
    plan: Plan, manifest: Manifest, data: Dataset, folder: RunFolder, history: History
) -> None:
    allocator.release_freed_memory()
    (best_epoch,) = history.best_epochs(1)
    with history.stopwatch.timing("score"):
        inference = Inference(folder, plan.devices, plan.platform, manifest, best_epoch)
        held_out = {
            name: samples
            for name in data.split_names
            if name != "train" and (samples := data.samples_in(name))
        }
        model = MapKeeper(inference, "test" if "test" in held_out else "val")
        models: dict[str, scoring.Model] = dict.fromkeys(held_out, model)
        # Without a test split, the report needs the maps that come with val's outputs.
        if model.split != "val" and feature_scoring.is_possible(plan, data, best_epoch):
            models["val"] = feature_scoring.HeadOnFeatures(plan, data, inference.model)
        inference.share_program({n: len(held_out[n]) for n in held_out if models[n] is model})
        scores = {n: scoring.score(models[n], data, held_out[n], n) for n in held_out}
    if not devices.is_main_process():
        return
    task, temperature = inference.task, 1.0
    if isinstance(task, Calibrated):
        task.temperature = temperature = task.fit_temperature(scores["val"].headline.images)
        scores = {name: split.with_calibrated_rows() for name, split in scores.items()}
    rows = [row for split in scores.values() for row in split.rows()]
    csv_files.write_records(folder.predictions, list(rows[0]), rows)
    if jax.process_count() > 1:  # The others have left, so the report's maps are drawn here alone.
        inference = Inference(folder, Devices.first_local(), plan.platform, manifest, best_epoch)
        model = MapKeeper(inference, model.split)
    memory = jax.local_devices()[0].memory_stats() or {}
    result = {
        "val": {},
        "test": {},
        **scoring.results(scores),
        "best_epoch": best_epoch,
        "validation_leaks": history.validation_leaks,
        "epochs": len(history.epochs),
        "stopped_early": len(history.epochs) < plan.epochs,
        "temperature": temperature,
        "model_signature": inference.model.signature(),
        "images_per_second": round(history.images_per_second(), 2),
        "parameters": plan.network.parameter_count(),
        "devices": manifests.devices(plan),
        "peak_device_bytes": memory.get("peak_bytes_in_use"),
        "data_root": str(data.index.root),
        "generated_data": data.index.generated,
    }
    training = page.TrainingSummary(
        history.epochs,
        history.shown_metrics,
        f"{plan.devices}, {plan.precision}",
        plan.augmenter.is_enabled,
        bool(plan.config.train.ema_decay),
        examples.draw(plan, data),
    )
    page.write(folder, model, data, scores, result, training)
    storage.write_json(folder.result, result | {"seconds": history.stopwatch.read()})


def record_divergence(folder: RunFolder, data: Dataset, history: History, error: Diverged) -> None:
    """In place of a result, so that the run can still predict with its best epoch so far."""
    best = next(iter(history.best_epochs(1)), 0)
    outcome = {
        "best_epoch": best,
        "val" + AS_GIVEN * history.validation_leaks: history.epochs[best - 1]["val"]
        if best
        else {},
        "message": str(error),
        "data_root": str(data.index.root),
    }
    if devices.is_main_process():
        storage.write_json(folder.diverged, outcome)


def announce(folder: RunFolder) -> dict[str, Any]:
    """Prints a finished run's result, and returns it."""
    result = folder.read_result()
    if result.get("stopped_early"):
        console.say("Stopped early: validation no longer improved.")
    leaking = " (leaking)" * result["validation_leaks"]
    console.say(f"Best epoch by validation{leaking}: {result['best_epoch']} of {result['epochs']}")
    results.print_scores(result, " (generated images)" if result["generated_data"] else "")
    console.say(
        f"{result['images_per_second']:,.1f} images/s in training, "
        f"{console.duration(result['seconds']['total'])} in all"
    )
    console.say(f"Report: {Path(folder.name, folder.report.name)}")
    return result
