"""One run, from its config to its run folder: load the data, plan, train, score and report."""

import contextlib
import dataclasses
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax

from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.core import allocator, console, csv_files, devices, hardware
from plantjax.core.errors import Diverged, UserError, first_line
from plantjax.core.naming import short_list
from plantjax.data import loading
from plantjax.data.dataset import Dataset
from plantjax.data.loading import Loader
from plantjax.data.splits import notes, splitting
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.training import (
    epoch_log,
    finishing,
    initial_weights,
    loop,
    manifests,
    plan,
    resuming,
    segmenter_stage,
    solved_head,
    step,
    unused_keys,
)
from plantjax.training.history import History, Stopwatch
from plantjax.training.initial_weights import InitialWeights
from plantjax.training.input_arrays import InputArrays
from plantjax.training.plan import Plan
from plantjax.training.trainer import Trainer
from plantjax.training.unused_keys import EffectiveConfig


def run(
    config: Config, folder: RunFolder, load: Loader = loading.load, overridden: Collection[str] = ()
) -> dict[str, Any]:
    """Trains in `folder`, resumes there, or returns the result that it already holds.

    It warns about each `overridden` key that has no effect.
    """
    epoch_log.check_installed(config.train)
    config, stored = resuming.find(config, folder, load)
    if stored and stored.format_version == 1 and "optim.muon_dense" in overridden:
        console.say("The override optim.muon_dense has no effect: the run keeps its optimizer.")
    if folder.result.exists():
        console.say(f"{folder.name} has finished. For a new run, pass another --workdir.")
        return finishing.announce(folder)
    folder.raise_if_diverged()
    allocator.keep_freed_memory()
    hardware.start()
    if not stored and (segmenter := segmenter_stage.config_to_train(config)):
        _check_start(config, segmenter, folder, stored, load)
        console.say(
            f"Training the segmenter first, for {segmenter.train.epochs} epochs. "
            "Change it with --config.segmenter.KEY=VALUE."
        )
        keys = [k.removeprefix("segmenter.") for k in overridden if k.startswith("segmenter.")]
        run(segmenter, folder.segmenter(), load, keys)
        console.say("Training the counter.")
    try:
        _train(config, folder, stored, load, overridden)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"Out of memory: {first_line(error)[:200]}\n"
            "Set data.placement=streamed, or start a new run with a smaller train.batch_size or "
            "data.image_size."
        ) from error
    return finishing.announce(folder)


def check(config: Config, folder: RunFolder, load: Loader = loading.load) -> EffectiveConfig:
    """A dry run: raises what `run` would raise before it compiles, and writes nothing."""
    epoch_log.check_installed(config.train)
    config, stored = resuming.find(config, folder, load)
    if stored and folder.split.exists():  # It may be training, so its checkpoints are not read.
        if not folder.result.exists():
            resuming.load_data(config, folder, stored, folder.read_ancestry(stored), load)
        samples = folder.read_split()
        photos = sum(sample.split == "train" for sample in samples)
        epochs, _ = plan.count_epochs(stored.config, stored.chosen, photos)
        current = dataclasses.replace(stored, config=values.replaced(config, stored.chosen))
        return unused_keys.of_run(current, epochs, samples)
    segmenter = None if stored else segmenter_stage.config_to_train(config)
    return _check_start(config, segmenter, folder, stored, load)


def _check_start(
    config: Config,
    segmenter: Config | None,
    folder: RunFolder,
    stored: Manifest | None,
    load: Loader,
) -> EffectiveConfig:
    """Plans a run that has no split yet, and any `segmenter` that it trains first."""
    if segmenter:
        check(segmenter, folder.segmenter(), load)
        initial = initial_weights.read(config.model)
    else:
        initial = _initial_weights(config, folder, stored)
    planned, data = _prepare(config, folder, initial, stored, load)
    network = planned.network
    outputs = jax.eval_shape(network.infer, network.shapes, network.input_spec())
    step.check_outputs(planned.task, outputs.shape[1:], planned.config.data.image_size)
    return unused_keys.of_run(manifests.from_plan(planned, data), planned.epochs, data.samples)


def _train(
    config: Config,
    folder: RunFolder,
    stored: Manifest | None,
    load: Loader,
    overridden: Collection[str],
) -> None:
    stopwatch = Stopwatch()
    with stopwatch.timing("prepare"), devices.synchronised():
        if stored and devices.is_main_process():
            with folder.locked():  # A live run is refused now, and not after the photos are read.
                pass
        initial = _initial_weights(config, folder, stored)
        planned, data = _prepare(config, folder, initial, stored, load)
        manifest = manifests.from_plan(planned, data)
        _print_plan(planned, manifest, data, overridden)
        console.say(f"Run folder: {folder.name}")
        trainer = Trainer(planned, InputArrays(planned, data).for_steps())
    history = History(planned.config, planned.task, planned.epochs, stopwatch)
    history.validation_leaks = data.validation_leaks
    with contextlib.ExitStack() as lock:
        with devices.synchronised():
            if devices.is_main_process():
                lock.enter_context(folder.locked())
                _write_start(folder, initial, data, None if stored else manifest)
        with devices.synchronised():
            try:
                loop.fit(trainer, folder, history, lambda: solved_head.solve(planned, data))
            except Diverged as error:
                finishing.record_divergence(folder, data, history, error)
                raise
        with devices.synchronised():
            finishing.finish(planned, stored or manifest, data, folder, history)


def _initial_weights(config: Config, folder: RunFolder, stored: Manifest | None) -> InitialWeights:
    if stored:
        initial = resuming.weights(config, folder, stored)
    else:
        initial = initial_weights.read(config.model)
    if not (segmenter := config.model.segmenter):
        return initial
    is_inside = stored or segmenter_stage.names_config(segmenter)
    return initial.with_segmenter(folder.segmenter() if is_inside else RunFolder(segmenter))


def _prepare(
    config: Config,
    folder: RunFolder,
    initial: InitialWeights,
    stored: Manifest | None,
    load: Loader,
) -> tuple[Plan, Dataset]:
    if stored and (folder.split.exists() or folder.checkpoints.exists()):
        data = resuming.load_data(config, folder, stored, initial.ancestry, load)
        _check_outside_data(folder, config, data)
    else:
        request = stored.request(config) if stored else build.request(config)
        data = load(request, initial.ancestry, False)
        _check_outside_data(folder, config, data)
        data = splitting.make_split(data, build.split_options(config))
    return plan.make(config, data, hardware.start(), initial, stored), data


def _check_outside_data(folder: RunFolder, config: Config, data: Dataset) -> None:
    given = os.path.expanduser(config.data.path)
    is_folder = os.path.isdir(given) and not (config.data.folders or data.index.table)
    places = [Path(given)] if is_folder else data.index.places
    if any(folder.path.resolve().is_relative_to(place.resolve()) for place in places):
        raise UserError(
            f"The run folder {folder.name} lies inside the data, which plantjax never writes to. "
            "Pass a --workdir elsewhere."
        )


def _print_plan(
    planned: Plan, manifest: Manifest, data: Dataset, overridden: Collection[str]
) -> None:
    splits = ", ".join(f"{count:,} {name}" for name, count in data.counts().items())
    images = "generated images" if data.index.generated else "images"
    console.say(
        f"{planned.devices}, {planned.precision} | {len(data.samples):,} {images} ({splits}) | "
        f"{planned.task.describe()}"
    )
    if planned.task.classes:
        console.say(f"Classes: {short_list(planned.task.classes)}")
    for note in (*notes.collect(data), *planned.notes):
        console.say(note)
    unused = unused_keys.of_run(manifest, planned.epochs, data.samples).unused
    for key in filter(unused.__contains__, overridden):
        console.say(f"The override {key} has no effect: {unused[key]}.")


def _write_start(
    folder: RunFolder, initial: InitialWeights, data: Dataset, new: Manifest | None
) -> None:
    """Writes what a run needs to resume. `new` is None if its manifest is there already."""
    # The folder was checked before it was locked, and decoding can take minutes.
    is_taken = new and not folder.is_empty(except_segmenter=bool(initial.segmenter))
    if is_taken or folder.result.exists():
        raise UserError(f"Another run has just used {folder.name}. Run the command again.")
    if new:
        if initial.segmenter:
            segmenter_stage.keep_copy(initial.segmenter, folder)
        folder.write_manifest(new)
    if not folder.split.exists():
        folder.write_ancestry(initial.ancestry, data.index.groups)
        trained = data.with_samples(data.samples_in("train"))
        folder.write_signatures(trained.signatures(), initial.ancestry.signatures)
        if data.skipped:
            csv_files.write(folder.skipped, ("file", "error"), data.skipped.items())
        folder.write_split(data.samples)
