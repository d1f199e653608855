"""Runs a sweep: checks every trial, trains the unfinished ones, and writes the summary."""

import collections
import contextlib
import dataclasses
import itertools
import multiprocessing.connection
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.core import console, hardware
from plantjax.core.errors import UserError, first_line
from plantjax.core.naming import short_list
from plantjax.runs import results
from plantjax.runs.folder import RunFolder
from plantjax.runs.manifest import FORMAT_VERSION
from plantjax.studies import comparison, grid, outcomes, pruning, summary, worker
from plantjax.studies.comparison import Comparison
from plantjax.studies.outcomes import Outcome, SettingRuns
from plantjax.studies.worker import Worker
from plantjax.training import segmenter_stage
from plantjax.training.unused_keys import EffectiveConfig

_HYPERPARAMETERS = ("seed", "optim.learning_rate", "optim.weight_decay")


class _Trial(NamedTuple):
    title: str
    config: Config
    folder: RunFolder


def run(
    request: grid.Request, folder: Path, *, shard: tuple[int, int], metric: str, cpu: bool
) -> Comparison:
    """With `shard` = (i, n), this call trains every nth trial, starting at trial i."""
    settings = grid.settings(request)
    comparison.ranking_metric(settings[0].trials[0].config, metric)
    outcomes.check_usable(folder)
    precision = _automatic_precision_so_far(settings, folder)
    with contextlib.ExitStack() as stack:

        def start(gpus: Sequence[int] = ()) -> Worker:
            started = Worker(request.config, cpu=cpu, gpus=gpus, precision=precision)
            stack.callback(started.close)
            return started

        first_worker = start()
        devices = first_worker.call(hardware.count_local_devices)
        settings = pruning.prune(request, settings, _check(first_worker, settings, folder))
        by_setting = [_trials_of(setting, folder) for setting in settings]
        trials = [trial for group in by_setting for trial in group]
        listing = [
            SettingRuns.from_config(setting.name, [t.folder for t in group], group[0].config)
            for setting, group in zip(settings, by_setting, strict=True)
        ]
        console.say(
            f"{len(trials):,} trials of {len(settings):,} settings in {folder}. "
            f"The baseline is: {settings[0].name}"
        )
        shard_trials = trials[shard[0] % shard[1] :: shard[1]]
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(outcomes.lock_path(folder)):
            summary.check_writable(folder)
            _report_dropped_settings(folder, listing)
            outcomes.write_listing(folder, listing)
        pending = [
            t for t in shard_trials if outcomes.read(t.folder).status in ("unfinished", "failed")
        ]
        if len(pending) < len(shard_trials):
            console.say(f"{len(shard_trials) - len(pending):,} trials have run already.")
        _train(pending, _workers(first_worker, start, devices, pending), start, metric)

    with filelock.FileLock(outcomes.lock_path(folder)):
        result = comparison.compare(listing, metric)
        console.say(summary.text(result))
        summary.write(folder, result)
    return result


def _trials_of(setting: grid.Setting, folder: Path) -> list[_Trial]:
    """In a sweep, `train.devices=0` means one device for each trial, and not all of them."""
    trials = []
    for path, config in setting.trials:
        fold = f", fold {config.data.fold}" if config.data.folds else ""
        train = dataclasses.replace(config.train, devices=config.train.devices or 1)
        title = f"{setting.name}, seed {config.seed}{fold}"
        trials.append(
            _Trial(title, dataclasses.replace(config, train=train), RunFolder(folder / path))
        )
    return trials


def _automatic_precision_so_far(settings: Sequence[grid.Setting], folder: Path) -> str:
    """What `auto` meant for the trials that have begun. New ones must match, on any hardware."""
    for setting in settings:
        for _, config, run in _trials_of(setting, folder):
            if config.train.precision == "auto" and run.manifest.exists():
                return run.read_manifest().devices["precision"]
    return ""


def _report_dropped_settings(folder: Path, listing: Sequence[SettingRuns]) -> None:
    current = {runs.folders[0].path.parent for runs in listing}
    try:
        earlier = outcomes.read_listing(folder) if outcomes.is_sweep(folder) else []
    except UserError:  # A damaged listing is about to be overwritten anyway.
        return
    if names := [runs.name for runs in earlier if runs.folders[0].path.parent not in current]:
        console.say(
            f"Earlier settings stay in the folder, but not in the table: {short_list(names)}"
        )


def _check(
    checker: Worker, settings: Sequence[grid.Setting], folder: Path
) -> list[EffectiveConfig]:
    """Checks every trial before any trains, and returns each setting's effective config."""
    checked: dict[str, EffectiveConfig] = {}

    def check(trial: _Trial) -> EffectiveConfig:
        # One check serves all unstarted trials that differ only in these hyperparameters.
        flat = values.flat(trial.config)
        hyperparameters = {key: flat[key] for key in _HYPERPARAMETERS}
        cache_key = repr(values.replaced(trial.config, dict.fromkeys(hyperparameters, 0)))
        try:
            if cache_key not in checked or not trial.folder.is_empty():
                checked[cache_key] = checker.call(worker.check, trial.config, trial.folder)
        except UserError as error:
            hint = ""
            if trial.title.startswith(grid.UNCHANGED):
                hint = " If that baseline is not wanted, name another with --baseline."
            raise UserError(
                f"{error}\nThis is from the trial: {trial.title}. No trial has run.{hint}"
            ) from None
        used = {
            key: hyperparameters.get(key, value) for key, value in checked[cache_key].values.items()
        }
        return EffectiveConfig(used, checked[cache_key].unused)

    by_setting = [_trials_of(setting, folder) for setting in settings]
    _refuse_new_trials_beside_old(folder, list(itertools.chain(*by_setting)))
    effective = [list(map(check, trials)) for trials in by_setting]
    return [configs[0] for configs in effective]


def _refuse_new_trials_beside_old(folder: Path, trials: Sequence[_Trial]) -> None:
    """Looks at every trial in the folder, since a later command can bring any back to the table."""
    if all(trial.folder.manifest.exists() for trial in trials):
        return
    # A segmenter that is given as a run is the same for all seeds, so its format does not matter.
    segmenters = [
        trial.folder.segmenter()
        for trial in trials
        if segmenter_stage.names_config(trial.config.model.segmenter)
    ]
    for run in (*map(RunFolder, sorted(folder.glob(grid.TRIAL_FOLDERS))), *segmenters):
        if run.manifest.exists() and run.read_manifest().format_version < FORMAT_VERSION:
            raise UserError(
                f"An earlier plantjax began {run.name}. New trials would see other pixels, and may "
                "have another split or length, so they could not be compared with it. "
                "Pass another --workdir. To finish an old trial, train its setting alone, with its "
                "folder as --workdir. To rank finished trials, pass their folders to `compare`."
            )


def _workers(
    first: Worker, start: Callable[..., Worker], devices: int, trials: Sequence[_Trial]
) -> list[Worker]:
    """Returns as many workers as there are devices for, each with devices of its own."""
    per_trial = max((trial.config.train.devices for trial in trials), default=1)
    count = min(devices // per_trial, len(trials))
    if count <= 1:
        return [first]
    first.close()  # It has claimed memory on every GPU.
    console.say(f"Running {count} trials at a time, each on {per_trial} of {devices} devices.")
    return [start(range(i * per_trial, (i + 1) * per_trial)) for i in range(count)]


def _train(
    trials: Sequence[_Trial], idle: list[Worker], start: Callable[..., Worker], metric: str
) -> None:
    waiting, show_progress = collections.deque(trials), len(idle) == 1
    busy: dict[Any, tuple[Worker, _Trial, float]] = {}
    while waiting or busy:
        while waiting and idle:
            process, trial = idle.pop(), waiting.popleft()
            trial.folder.path.parent.mkdir(exist_ok=True)
            outcomes.write(trial.folder, Outcome("unfinished"))
            process.submit(worker.train, trial.config, trial.folder, show_progress)
            busy[process.pipe] = process, trial, time.monotonic()
        for pipe in multiprocessing.connection.wait(list(busy)):
            process, trial, started = busy.pop(pipe)
            try:
                outcome = process.result()
            except UserError as error:
                outcome = Outcome("failed", str(error))
            outcomes.write(trial.folder, outcome)
            if outcome.status == "failed" and waiting:  # It may have left its device unusable.
                process.close()
                process = start(process.gpus)
            idle.append(process)
            done = len(trials) - len(waiting) - len(busy)
            duration = console.duration(time.monotonic() - started)
            description = _describe_outcome(trial, outcome, metric)
            console.say(f"[{done}/{len(trials)}] {trial.title}: {description} ({duration})")


def _describe_outcome(trial: _Trial, outcome: Outcome, metric: str) -> str:
    if outcome.status != "finished":
        return (
            f"{outcome.status}. {first_line(outcome.message)} See {outcomes.log_path(trial.folder)}"
        )
    split = comparison.ranking_split(trial.config)
    metric = comparison.ranking_metric(trial.config, metric)
    _, metrics, is_leaking = results.main_score(trial.folder.read_result(), [split])
    return f"{results.title(split, is_leaking=is_leaking)} {metric} {metrics[metric]:.4f}"
