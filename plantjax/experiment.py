"""One run, from config to run folder: read, plan, decode, train, score, report."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax

from plantjax import (
    checkpoints,
    console,
    csv_files,
    dataset,
    devices,
    epoch_log,
    hardware,
    loop,
    manifests,
    pipeline,
    report,
    scoring,
    solving,
    split_notes,
    splitting,
    storage,
    trainer,
    unused_keys,
)
from plantjax import origin as origins
from plantjax import plan as planning
from plantjax.arrays import Arrays
from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.data import groups, inferred_groups
from plantjax.data.ancestry import Ancestry
from plantjax.data.index import AS_GIVEN
from plantjax.dataset import Dataset, Decisions
from plantjax.errors import Diverged, UserError, first_line, listing
from plantjax.history import History, Stopwatch
from plantjax.inference import Inference
from plantjax.naming import in_a_line
from plantjax.origin import Origin
from plantjax.plan import Plan
from plantjax.run_folder import Manifest, RunFolder
from plantjax.unused_keys import Effective

Reader = Callable[[Config, Ancestry, Decisions | None], Dataset]


def run(
    config: Config, folder: RunFolder, read: Reader = dataset.read, typed: Collection[str] = ()
) -> dict[str, Any]:
    """Trains in `folder`, resumes there, or returns the result that it already holds.

    It says which of the keys that the user has `typed` have no effect.
    """
    config, stored = _stored(config, folder, read)
    if folder.result.exists():
        console.say(f"{folder.name} has finished. For a new run, pass another --workdir.")
        return _announced(folder)
    folder.refuse_if_diverged()
    try:
        _train(config, folder, stored, read, typed)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"Out of memory: {first_line(error)[:200]}\n"
            "Set data.placement=streamed, or start a new run with a smaller train.batch_size or "
            "data.image_size."
        ) from error
    return _announced(folder)


def check(config: Config, folder: RunFolder, read: Reader = dataset.read) -> Effective:
    """Raises what `run` would raise before it compiles, and writes nothing to `folder`."""
    config, stored = _stored(config, folder, read)
    if stored and folder.split.exists():  # It may be training, so its checkpoints are left alone.
        if not folder.result.exists():
            _read_data(config, folder, folder.read_ancestry(stored), stored, read)
        samples = folder.read_split()
        photos = sum(sample.split == "train" for sample in samples)
        epochs, _ = planning.count_epochs(stored.config, stored.chosen, photos)
        as_given = dataclasses.replace(stored, config=values.replaced(config, stored.chosen))
        return unused_keys.of_run(as_given, epochs, samples)
    first = None if stored else pipeline.config_to_train(config)
    if first:
        check(first, folder.segmenter(), read)
    origin = origins.read(config.model) if first else _origin(config, folder, stored)
    plan, data = _prepare(config, folder, origin, stored, read)
    network = plan.network
    plan.task.check_outputs(jax.eval_shape(network.infer, network.shapes, network.example()))
    return unused_keys.of_run(manifests.of(plan, data), plan.epochs, data.samples)


def _stored(config: Config, folder: RunFolder, read: Reader) -> tuple[Config, Manifest | None]:
    """The config to go on with, and the manifest of the run in `folder` if it is that config's."""
    epoch_log.check_installed(config.train)
    stored = manifest_to_resume(config, folder)
    config = stored.resumed_with(config) if stored else config
    if stored and folder.result.exists():
        # With its data gone or in the cache, the same command can only mean the same data.
        where = config.data.path or config.data.table or next(iter(config.data.folders), "")
        if os.path.exists(os.path.expanduser(where)) or config.data != stored.given_config.data:
            _read_data(config, folder, folder.read_ancestry(stored), stored, read)
    return config, stored


def _train(
    config: Config, folder: RunFolder, stored: Manifest | None, read: Reader, typed: Collection[str]
) -> None:
    hardware.keep_freed_memory()
    hardware.start()
    if not stored and (first := pipeline.config_to_train(config)):
        check(config, folder, read)
        console.say(
            f"Training the segmenter first, for {first.train.epochs} epochs. "
            "Change it with --config.segmenter.KEY=VALUE."
        )
        own = [key.removeprefix("segmenter.") for key in typed if key.startswith("segmenter.")]
        run(first, folder.segmenter(), read, own)
        console.say("Training the counter.")
    stopwatch = Stopwatch()
    with stopwatch.timing("prepare"), devices.together():
        if stored and devices.is_leader():
            with folder.locked():  # A live run is refused now, and not after the photos are read.
                pass
        origin = _origin(config, folder, stored)
        plan, data = _prepare(config, folder, origin, stored, read)
        _introduce(plan, data, folder, typed)
        steps = trainer.Trainer(plan, Arrays(plan, data).for_steps())
    history = History(
        plan.config, plan.task, plan.epochs, stopwatch, validation_leaks=data.validation_leaks
    )
    with contextlib.ExitStack() as lock:
        with devices.together():
            if devices.is_leader():
                lock.enter_context(folder.locked())
                _start(folder, plan, data, is_new=stored is None)
        with devices.together():
            try:
                loop.fit(steps, folder, history, lambda: solving.solve(plan, data))
            except Diverged as error:
                _keep_best(folder, data, history, error)
                raise
        with devices.together():
            _finish(plan, data, folder, history)


def _prepare(
    config: Config, folder: RunFolder, origin: Origin, stored: Manifest | None, read: Reader
) -> tuple[Plan, Dataset]:
    data = _read_data(config, folder, origin.ancestry, stored, read)
    return planning.make(config, data, hardware.start(), origin, stored), data


def manifest_to_resume(config: Config, folder: RunFolder) -> Manifest | None:
    if folder.is_vacant(but_for_segmenter=bool(config.model.segmenter)):
        return None
    stored = folder.read_manifest()
    _refuse(
        folder, "recipe", values.recipe_changes(stored.given_config, stored.resumed_with(config))
    )
    return stored


def _origin(config: Config, folder: RunFolder, stored: Manifest | None) -> Origin:
    if stored and (checkpoint := checkpoints.latest(folder.checkpoints)):
        origin = origins.resumed(folder, stored, checkpoint)
    else:
        origin = origins.read(config.model)
        if stored and stored.pretrained != origin.record():
            _refuse(folder, "weights", [f"{origin.name} has changed"])
    if not config.model.segmenter:
        return origin
    is_own = stored or pipeline.config_to_train(config)
    return origin.with_segmenter(
        folder.segmenter() if is_own else RunFolder(config.model.segmenter)
    )


def _read_data(
    config: Config, folder: RunFolder, ancestry: Ancestry, stored: Manifest | None, read: Reader
) -> Dataset:
    begun = stored if folder.split.exists() or folder.checkpoints.exists() else None
    data = read(config, ancestry, begun.decisions if begun else None)
    given = os.path.expanduser(config.data.path)
    is_folder = os.path.isdir(given) and not (config.data.folders or data.index.table)
    places = [Path(given)] if is_folder else data.index.places
    if any(folder.path.resolve().is_relative_to(place.resolve()) for place in places):
        raise UserError(
            f"The run folder {folder.name} lies inside the data, which plantjax never writes to. "
            "Pass a --workdir elsewhere."
        )
    if not begun:
        return splitting.split_anew(data, config.data)
    samples = folder.read_split()
    # Format 1 read leaf maps otherwise, and its epochs so far were judged with any leaks.
    is_first_format = begun.format_version == 1
    in_groups = not (is_first_format and groups.is_leaf_map(data.index.groups))
    _refuse(folder, "data", data.changes_since(samples, in_groups=in_groups))
    if is_first_format:  # Its split owes nothing to inferred groups.
        notes = [note for note in data.index.notes if inferred_groups.TURN_OFF not in note]
        data = data.with_index(dataclasses.replace(data.index, notes=notes))
    return dataclasses.replace(data.with_samples(samples), validates_as_given=is_first_format)


def _refuse(folder: RunFolder, what: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"The run in {folder.name} was started with different {what}:{listing(changes)}\n"
            "Undo the change to go on with that run, or pass another --workdir to start a new one."
        )


def _introduce(plan: Plan, data: Dataset, folder: RunFolder, typed: Collection[str]) -> None:
    parts = ", ".join(f"{count:,} {name}" for name, count in data.counts().items())
    console.say(
        f"{plan.devices}, {plan.precision} | {len(data.samples):,} "
        f"{'generated ' if data.index.generated else ''}images ({parts}) | "
        f"{plan.task.describe()}"
    )
    if plan.task.classes:
        console.say(f"Classes: {in_a_line(plan.task.classes)}")
    unused = unused_keys.of_run(manifests.of(plan, data), plan.epochs, data.samples).unused
    idle = (f"The override {key} has no effect: {unused[key]}." for key in typed if key in unused)
    for note in (*split_notes.of(data), *plan.notes, *idle, f"Run folder: {folder.name}"):
        console.say(note)


def _start(folder: RunFolder, plan: Plan, data: Dataset, *, is_new: bool) -> None:
    # The folder was checked before it was locked, and decoding can take minutes.
    segmenter = plan.origin.segmenter
    if folder.result.exists() or (
        is_new and not folder.is_vacant(but_for_segmenter=bool(segmenter))
    ):
        raise UserError(f"Another run has just used {folder.name}. Run the command again.")
    if is_new:
        if segmenter:
            pipeline.keep_copy(segmenter, folder)
        folder.write_manifest(manifests.of(plan, data))
    if not folder.split.exists():
        folder.write_ancestry(plan.origin.ancestry, data.index.groups)
        trained = data.with_samples(data.part("train"))
        folder.write_signatures(trained.signatures(), plan.origin.ancestry.signatures)
        if data.skipped:
            csv_files.write(folder.skipped, ("file", "error"), data.skipped.items())
        folder.write_split(data.samples)


def _keep_best(folder: RunFolder, data: Dataset, history: History, error: Diverged) -> None:
    best = next(iter(history.best_epochs(1)), 0)
    kept = {
        "best_epoch": best,
        "val" + AS_GIVEN * history.validation_leaks: history.epochs[best - 1]["val"]
        if best
        else {},
    }
    if devices.is_leader():
        storage.write_json(
            folder.diverged, kept | {"message": str(error), "data_root": str(data.index.root)}
        )


def _finish(plan: Plan, data: Dataset, folder: RunFolder, history: History) -> None:
    (best_epoch,) = history.best_epochs(1)
    with history.stopwatch.timing("score"):
        inference = Inference(folder, plan.devices, plan.network.kernels, best_epoch)
        scored = {
            name: scoring.score(inference, data, samples, name)
            for name in data.parts
            if name != "train" and (samples := data.part(name))
        }
    if not devices.is_leader():
        return
    temperature = plan.task.fit_temperature(scored["val"].headline.judged)
    task = plan.task.at_temperature(temperature)
    rows = [row for part in scored.values() for row in part.rows(task)]
    csv_files.write_records(folder.predictions, list(rows[0]), rows)
    if jax.process_count() > 1:  # The others have left, so the report's maps are drawn here alone.
        alone = devices.Devices(jax.local_devices()[:1])
        inference = Inference(folder, alone, plan.network.kernels, best_epoch)
    memory = jax.local_devices()[0].memory_stats() or {}
    result = {
        "val": {},
        "test": {},
        **scoring.results(task, scored),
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
    report.write(folder, plan, data, history, inference, scored, result)
    storage.write_json(folder.result, result | {"seconds": history.stopwatch.read()})


def _announced(folder: RunFolder) -> dict[str, Any]:
    result = folder.read_result()
    mark = " (generated images)" if result["generated_data"] else ""
    if result.get("stopped_early"):
        console.say("Stopped early: validation no longer improved.")
    leaking = " (leaking)" * result["validation_leaks"]
    console.say(f"Best epoch by validation{leaking}: {result['best_epoch']} of {result['epochs']}")
    epoch_log.say_scores(result, mark)
    console.say(
        f"{result['images_per_second']:,.1f} images/s in training, "
        f"{console.duration(result['seconds']['total'])} in all"
    )
    console.say(f"Report: {Path(folder.name, folder.report.name)}")
    return result
