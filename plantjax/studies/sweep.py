"""Checks every trial of a sweep, runs those that are unfinished, and sums them up."""

import collections
import contextlib
import dataclasses
import itertools
import multiprocessing.connection
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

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
from plantjax.studies.outcomes import Outcome, Runs
from plantjax.studies.worker import Worker
from plantjax.training.unused_keys import EffectiveConfig

_HYPERPARAMETERS = ("seed", "optim.learning_rate", "optim.weight_decay")


class _Trial(NamedTuple):
    title: str
    config: Config
    folder: RunFolder


def run(
    request: grid.Request, folder: Path, *, shard: tuple[int, int], metric: str, cpu: bool
) -> Comparison:
    """`shard` is (i, n): this command runs every nth trial."""
    settings = grid.settings(request)
    comparison.ranking_metric(settings[0].trials[0].config, metric)
    outcomes.check_usable(folder)
    with contextlib.ExitStack() as closing:

        def start(gpus: Sequence[int] = ()) -> Worker:
            started = Worker(request.config, cpu=cpu, gpus=gpus)
            closing.callback(started.close)
            return started

        first = start()
        devices = first.call(hardware.count_local_devices)
        settings = pruning.pruned(request, settings, _check(first, settings, folder))
        by_setting = [[_trial(name, trial, folder) for trial in own] for name, own in settings]
        trials = [trial for own in by_setting for trial in own]
        listed = [
            Runs.of(setting.name, [trial.folder for trial in own], own[0].config)
            for setting, own in zip(settings, by_setting, strict=True)
        ]
        console.say(
            f"{len(trials):,} trials of {len(settings):,} settings in {folder}. "
            f"The baseline is: {settings[0].name}"
        )
        own = trials[shard[0] % shard[1] :: shard[1]]
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(outcomes.lock_of(folder)):
            summary.check_writable(folder)
            _say_dropped(folder, listed)
            outcomes.write_listing(folder, listed)
        left = [t for t in own if outcomes.of(t.folder).status in ("unfinished", "failed")]
        if len(left) < len(own):
            console.say(f"{len(own) - len(left):,} have run already.")
        _train(left, _workers(first, start, devices, left), start, metric)

    with filelock.FileLock(outcomes.lock_of(folder)):
        compared = comparison.compare(listed, metric)
        console.say(summary.text(compared))
        summary.write(folder, compared)
    return compared


def _trial(setting: str, trial: grid.Trial, folder: Path) -> _Trial:
    config = trial.config
    fold = f", fold {config.data.fold}" if config.data.folds else ""
    alone = dataclasses.replace(config.train, devices=config.train.devices or 1)
    return _Trial(
        f"{setting}, seed {config.seed}{fold}",
        dataclasses.replace(config, train=alone),
        RunFolder(folder / trial.folder),
    )


def _say_dropped(folder: Path, listed: Sequence[Runs]) -> None:
    now = {runs.folders[0].path.parent for runs in listed}
    try:
        earlier = outcomes.read_listing(folder) if outcomes.is_sweep(folder) else []
    except UserError:  # It is about to be written anew.
        return
    if names := [runs.name for runs in earlier if runs.folders[0].path.parent not in now]:
        console.say(
            f"Earlier settings stay in the folder, but not in the table: {short_list(names)}"
        )


def _check(
    checker: Worker, settings: Sequence[grid.Setting], folder: Path
) -> list[EffectiveConfig]:
    """Checks every trial, and gives what each setting comes to."""
    checked: dict[str, EffectiveConfig] = {}

    def check(trial: _Trial) -> EffectiveConfig:
        # Trials that differ only in these pass or fail alike, until one has begun.
        hyperparameters = {
            key: value
            for key, value in values.flat(trial.config).items()
            if key in _HYPERPARAMETERS
        }
        program = repr(values.replaced(trial.config, dict.fromkeys(hyperparameters, 0)))
        try:
            if program not in checked or not trial.folder.is_empty():
                checked[program] = checker.call(worker.check, trial.config, trial.folder)
        except UserError as error:
            is_added = trial.title.startswith(grid.UNCHANGED)
            hint = " If that baseline is not wanted, name another with --baseline." * is_added
            raise UserError(
                f"{error}\nThat is in the trial: {trial.title}. None has run.{hint}"
            ) from None
        used = {
            key: hyperparameters.get(key, value) for key, value in checked[program].values.items()
        }
        return EffectiveConfig(used, checked[program].unused)

    by_setting = [[_trial(name, own, folder) for own in trials] for name, trials in settings]
    found = [list(map(check, trials)) for trials in by_setting]
    trials = list(itertools.chain(*by_setting))
    vacant = next((trial.folder for trial in trials if trial.folder.is_empty()), None)
    for trial, begun in zip(trials, itertools.chain(*found), strict=True):
        if vacant and _is_of_an_earlier_format(trial.folder):
            anew = checker.call(worker.check, trial.config, vacant)
            if any(anew.values[name] != begun.values[name] for name in ("epochs", "split")):
                raise UserError(
                    f"An earlier plantjax began {trial.folder.name}. New trials would have another "
                    "split or length, and could not be compared with it. Pass another --workdir."
                )
    return [own[0] for own in found]


def _is_of_an_earlier_format(run: RunFolder) -> bool:
    return run.manifest.exists() and run.read_manifest().format_version < FORMAT_VERSION


def _workers(
    first: Worker, start: Callable[..., Worker], devices: int, trials: Sequence[_Trial]
) -> list[Worker]:
    """One for each set of devices that a trial needs."""
    each = max((trial.config.train.devices for trial in trials), default=1)
    count = min(devices // each, len(trials))
    if count <= 1:
        return [first]
    first.close()  # It has claimed memory on every GPU.
    console.say(f"Running {count} trials at a time, each on {each} of {devices} devices.")
    return [start(range(i * each, (i + 1) * each)) for i in range(count)]


def _train(
    trials: Sequence[_Trial], idle: list[Worker], start: Callable[..., Worker], metric: str
) -> None:
    waiting, is_alone = collections.deque(trials), len(idle) == 1
    busy: dict[object, tuple[Worker, _Trial, float]] = {}
    while waiting or busy:
        while waiting and idle:
            free, trial = idle.pop(), waiting.popleft()
            trial.folder.path.parent.mkdir(exist_ok=True)
            outcomes.record(trial.folder, Outcome("unfinished"))
            free.begin(worker.train, trial.config, trial.folder, is_alone)
            busy[free.pipe] = free, trial, time.monotonic()
        for pipe in multiprocessing.connection.wait([own.pipe for own, *_ in busy.values()]):
            free, trial, started = busy.pop(pipe)
            try:
                outcome = free.answer()
            except UserError as error:
                outcome = Outcome("failed", str(error))
            outcomes.record(trial.folder, outcome)
            if outcome.status == "failed" and waiting:  # It may have left its device unusable.
                free.close()
                free = start(free.gpus)
            idle.append(free)
            done = len(trials) - len(waiting) - len(busy)
            took = console.duration(time.monotonic() - started)
            told = _told(trial, outcome, metric)
            console.say(f"[{done}/{len(trials)}] {trial.title}: {told} ({took})")


def _told(trial: _Trial, outcome: Outcome, metric: str) -> str:
    if outcome.status != "finished":
        return (
            f"{outcome.status}. {first_line(outcome.message)} See {outcomes.log_of(trial.folder)}"
        )
    split, metric = (
        comparison.ranking_split(trial.config),
        comparison.ranking_metric(trial.config, metric),
    )
    _, metrics, is_leaking = results.main_score(trial.folder.read_result(), [split])
    return f"{results.title(split, is_leaking=is_leaking)} {metric} {metrics[metric]:.4f}"
