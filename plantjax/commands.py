"""What each command does with its parsed arguments."""

import argparse
from pathlib import Path

from plantjax import api, console, epoch_log, experiment, hardware, prediction_files, storage
from plantjax.config import files, values
from plantjax.errors import UserError
from plantjax.run_folder import RunFolder
from plantjax.trained import TrainedRun


def run(args: argparse.Namespace) -> None:
    if args.cpu:
        hardware.ask_for_cpu()
    {"train": train, "evaluate": evaluate, "predict": predict}[args.command](args)


def train(args: argparse.Namespace) -> None:
    joining = (args.coordinator, args.processes, args.process_id)
    if args.distributed or joining != (None, None, None):
        hardware.join_hosts(*joining)
    config = values.resolve(files.load_config(args.config), args.overrides)
    workdir = args.workdir or files.default_workdir(args.config, args.overrides)
    experiment.run(config, RunFolder(workdir))


def evaluate(args: argparse.Namespace) -> None:
    metrics = _open(args).evaluate(args.data, args.split)
    console.say(epoch_log.metrics_text(metrics))
    if args.out:
        storage.write_json(args.out, metrics)


def predict(args: argparse.Namespace) -> None:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = _open(args)
    predictions = (
        trained.stream_split(args.split, args.data) if args.split else trained.stream(args.photos)
    )
    write = prediction_files.write_submission if args.submission else prediction_files.write_table
    write(args.out, trained.task, predictions)


def _open(args: argparse.Namespace) -> TrainedRun:
    out: Path | None = args.out
    if out and out.is_dir():
        raise UserError(f"--out {out} is a folder. Give the name of a file.")
    if out and RunFolder(out.parent).owns(out) and RunFolder(out.parent).checkpoints.exists():
        raise UserError(f"--out {out} is one of a run's own files. Give another name.")
    return api.load(args.run, args.config)
