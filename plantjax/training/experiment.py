"""One run, from config to run folder: read, plan, decode, train, score, report."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax

from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.core import console, csv_files, devices, hardware
from plantjax.core.errors import Diverged, UserError, first_line, indented_list
from plantjax.core.naming import short_list
from plantjax.data import loading
from plantjax.data.dataset import Dataset
from plantjax.data.request import Request
from plantjax.data.splits import groups, inferred_groups, notes, splitting
from plantjax.data.splits.ancestry import Ancestry
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import Manifest
from plantjax.training import (
    epoch_log,
    finishing,
    loop,
    manifests,
    segmenter_stage,
    solved_head,
    step,
    trainer,
    unused_keys,
)
from plantjax.training import initial_weights as origins
from plantjax.training import plan as planning
from plantjax.training.history import History, Stopwatch
from plantjax.training.initial_weights import InitialWeights
from plantjax.training.input_arrays import InputArrays
from plantjax.training.plan import Plan
from plantjax.training.unused_keys import EffectiveConfig

Loader = Callable[[Request, Ancestry, bool], Dataset]  # Like `loading.load`.


def run(
    config: Config, folder: RunFolder, load: Loader = loading.load, typed: Collection[str] = ()
) -> dict[str, Any]:
    """Trains in `folder`, resumes there, or returns the result that it already holds.

    It says which of the keys that the user has `typed` have no effect.
    """
    config, stored = _stored(config, folder, load)
    if folder.result.exists():
        console.say(f"{folder.name} has finished. For a new run, pass another --workdir.")
        return finishing.announce(folder)
    folder.raise_if_diverged()
    try:
        _train(config, folder, stored, load, typed)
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
    """Raises what `run` would raise before it compiles, and writes nothing to `folder`."""
    config, stored = _stored(config, folder, load)
    if stored and folder.split.exists():  # It may be training, so its checkpoints are left alone.
        if not folder.result.exists():
            _read_data(config, folder, folder.read_ancestry(stored), stored, load)
        samples = folder.read_split()
        photos = sum(sample.split == "train" for sample in samples)
        epochs, _ = planning.count_epochs(stored.config, stored.chosen, photos)
        as_given = dataclasses.replace(stored, config=values.replaced(config, stored.chosen))
        return unused_keys.of_run(as_given, epochs, samples)
    first = None if stored else segmenter_stage.config_to_train(config)
    if first:
        check(first, folder.segmenter(), load)
    initial = origins.read(config.model) if first else _initial_weights(config, folder, stored)
    plan, data = _prepare(config, folder, initial, stored, load)
    network = plan.network
    outputs = jax.eval_shape(network.infer, network.shapes, network.example())
    step.check_outputs(plan.task, outputs.shape[1:], plan.config.data.image_size)
    return unused_keys.of_run(manifests.of(plan, data), plan.epochs, data.samples)


def _stored(config: Config, folder: RunFolder, load: Loader) -> tuple[Config, Manifest | None]:
    """The config to go on with, and the manifest of the run in `folder` if it is that config's."""
    epoch_log.check_installed(config.train)
    stored = manifest_to_resume(config, folder)
    config = stored.resumed_with(config) if stored else config
    if stored and folder.result.exists():
        # With its data gone or in the cache, the same command can only mean the same data.
        where = config.data.path or config.data.table or next(iter(config.data.folders), "")
        if os.path.exists(os.path.expanduser(where)) or config.data != stored.given_config.data:
            _read_data(config, folder, folder.read_ancestry(stored), stored, load)
    return config, stored


def _train(
    config: Config, folder: RunFolder, stored: Manifest | None, load: Loader, typed: Collection[str]
) -> None:
    hardware.keep_freed_memory()
    hardware.start()
    if not stored and (first := segmenter_stage.config_to_train(config)):
        check(config, folder, load)
        console.say(
            f"Training the segmenter first, for {first.train.epochs} epochs. "
            "Change it with --config.segmenter.KEY=VALUE."
        )
        own = [key.removeprefix("segmenter.") for key in typed if key.startswith("segmenter.")]
        run(first, folder.segmenter(), load, own)
        console.say("Training the counter.")
    stopwatch = Stopwatch()
    with stopwatch.timing("prepare"), devices.together():
        if stored and devices.is_main_process():
            with folder.locked():  # A live run is refused now, and not after the photos are read.
                pass
        initial = _initial_weights(config, folder, stored)
        plan, data = _prepare(config, folder, initial, stored, load)
        manifest = manifests.of(plan, data)
        _introduce(plan, manifest, data, folder, typed)
        steps = trainer.Trainer(plan, InputArrays(plan, data).for_steps())
    history = History(
        plan.config, plan.task, plan.epochs, stopwatch, validation_leaks=data.validation_leaks
    )
    with contextlib.ExitStack() as lock:
        with devices.together():
            if devices.is_main_process():
                lock.enter_context(folder.locked())
                _start(folder, plan, data, None if stored else manifest)
        with devices.together():
            try:
                loop.fit(steps, folder, history, lambda: solved_head.solve(plan, data))
            except Diverged as error:
                finishing.record_divergence(folder, data, history, error)
                raise
        with devices.together():
            finishing.finish(plan, stored or manifest, data, folder, history)


def _prepare(
    config: Config,
    folder: RunFolder,
    initial: InitialWeights,
    stored: Manifest | None,
    load: Loader,
) -> tuple[Plan, Dataset]:
    data = _read_data(config, folder, initial.ancestry, stored, load)
    return planning.make(config, data, hardware.start(), initial, stored), data


def manifest_to_resume(config: Config, folder: RunFolder) -> Manifest | None:
    if folder.is_empty(except_segmenter=bool(config.model.segmenter)):
        return None
    stored = folder.read_manifest()
    _refuse(
        folder, "recipe", values.recipe_changes(stored.given_config, stored.resumed_with(config))
    )
    return stored


def _initial_weights(config: Config, folder: RunFolder, stored: Manifest | None) -> InitialWeights:
    if stored and (checkpoint := checkpoints.latest(folder.checkpoints)):
        initial = origins.resumed(folder, stored, checkpoint)
    else:
        initial = origins.read(config.model)
        if stored and stored.pretrained != initial.record():
            _refuse(folder, "weights", [f"{initial.name} has changed"])
    if not config.model.segmenter:
        return initial
    is_inside = stored or segmenter_stage.config_to_train(config)
    return initial.with_segmenter(
        folder.segmenter() if is_inside else RunFolder(config.model.segmenter)
    )


def _read_data(
    config: Config, folder: RunFolder, ancestry: Ancestry, stored: Manifest | None, load: Loader
) -> Dataset:
    begun = stored if folder.split.exists() or folder.checkpoints.exists() else None
    data = load(begun.request(config) if begun else build.request(config), ancestry, bool(begun))
    given = os.path.expanduser(config.data.path)
    is_folder = os.path.isdir(given) and not (config.data.folders or data.index.table)
    places = [Path(given)] if is_folder else data.index.places
    if any(folder.path.resolve().is_relative_to(place.resolve()) for place in places):
        raise UserError(
            f"The run folder {folder.name} lies inside the data, which plantjax never writes to. "
            "Pass a --workdir elsewhere."
        )
    if not begun:
        return splitting.make_split(data, build.split_options(config))
    samples = folder.read_split()
    # Format 1 read leaf maps otherwise, and its epochs so far were judged with any leaks.
    is_first_format = begun.format_version == 1
    in_groups = not (is_first_format and groups.is_leaf_map(data.index.groups))
    _refuse(folder, "data", data.changes_since(samples, in_groups=in_groups))
    if is_first_format:  # Its split owes nothing to inferred groups.
        kept = [note for note in data.index.notes if inferred_groups.TURN_OFF not in note]
        data = data.with_index(dataclasses.replace(data.index, notes=kept))
    return dataclasses.replace(data.with_samples(samples), validates_as_given=is_first_format)


def _refuse(folder: RunFolder, what: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"The run in {folder.name} was started with different {what}:{indented_list(changes)}\n"
            "Undo the change to go on with that run, or pass another --workdir to start a new one."
        )


def _introduce(
    plan: Plan, manifest: Manifest, data: Dataset, folder: RunFolder, typed: Collection[str]
) -> None:
    parts = ", ".join(f"{count:,} {name}" for name, count in data.counts().items())
    console.say(
        f"{plan.devices}, {plan.precision} | {len(data.samples):,} "
        f"{'generated ' if data.index.generated else ''}images ({parts}) | "
        f"{plan.task.describe()}"
    )
    if plan.task.classes:
        console.say(f"Classes: {short_list(plan.task.classes)}")
    unused = unused_keys.of_run(manifest, plan.epochs, data.samples).unused
    idle = (f"The override {key} has no effect: {unused[key]}." for key in typed if key in unused)
    for note in (*notes.of(data), *plan.notes, *idle, f"Run folder: {folder.name}"):
        console.say(note)


def _start(folder: RunFolder, plan: Plan, data: Dataset, new: Manifest | None) -> None:
    """Writes what a run needs to resume. `new` is None if it has written its manifest already."""
    # The folder was checked before it was locked, and decoding can take minutes.
    segmenter = plan.initial.segmenter
    if folder.result.exists() or (new and not folder.is_empty(except_segmenter=bool(segmenter))):
        raise UserError(f"Another run has just used {folder.name}. Run the command again.")
    if new:
        if segmenter:
            segmenter_stage.keep_copy(segmenter, folder)
        folder.write_manifest(new)
    if not folder.split.exists():
        folder.write_ancestry(plan.initial.ancestry, data.index.groups)
        trained = data.with_samples(data.samples_in("train"))
        folder.write_signatures(trained.signatures(), plan.initial.ancestry.signatures)
        if data.skipped:
            csv_files.write(folder.skipped, ("file", "error"), data.skipped.items())
        folder.write_split(data.samples)
