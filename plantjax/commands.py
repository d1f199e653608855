"""What each command does with its parsed arguments."""

import argparse
from pathlib import Path

from plantjax import (
    api,
    console,
    epoch_log,
    experiment,
    explanations,
    hardware,
    labelled,
    outputs,
    storage,
)
from plantjax.config import files, values
from plantjax.data.index import Index
from plantjax.errors import UserError
from plantjax.run_folder import RunFolder
from plantjax.trained import TrainedRun


def run(args: argparse.Namespace) -> None:
    hardware.keep_freed_memory()
    if args.cpu:
        hardware.ask_for_cpu()
    {"train": train, "evaluate": evaluate, "predict": predict, "explain": explain}[args.command](
        args
    )


def train(args: argparse.Namespace) -> None:
    joining = (args.coordinator, args.processes, args.process_id)
    if args.distributed or joining != (None, None, None):
        hardware.join_hosts(*joining)
    config = values.resolve(files.load_config(args.config), args.overrides)
    workdir = args.workdir or files.default_workdir(args.config, args.overrides)
    experiment.run(config, RunFolder(workdir))


def evaluate(args: argparse.Namespace) -> None:
    trained = api.load(args.run, args.config)
    if args.out:
        _check_replaceable(args.out, trained)
    metrics = trained.evaluate(args.data, args.split)
    console.say(epoch_log.metrics_text(metrics))
    if args.out:
        storage.write_json(args.out, metrics)


def predict(args: argparse.Namespace) -> None:
    trained, photos = _run_and_photos(args)
    _check_replaceable(args.out, trained)
    if args.submission:
        outputs.write_submission(args.out, trained.task, trained.stream(photos))
    else:
        outputs.write_table(args.out, outputs.table_header(trained.task), trained.stream(photos))


def explain(args: argparse.Namespace) -> None:
    trained, photos = _run_and_photos(args)
    read_from = photos.places if isinstance(photos, Index) else photos
    data = labelled.as_stored(trained.folder, trained.config).places
    explanations.write(args.out, trained.task, trained.explain(photos), read_from, data)


def _run_and_photos(args: argparse.Namespace) -> tuple[TrainedRun, Index | list[Path]]:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = api.load(args.run, args.config)
    return trained, trained.split(args.split, args.data) if args.split else args.photos


def _check_replaceable(path: Path, trained: TrainedRun) -> None:
    headers = outputs.table_header(trained.task), trained.task.submission_columns
    outputs.check_replaceable(path, headers, trained.result["val"])
