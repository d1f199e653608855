"""What each command does with its parsed arguments."""

import argparse

from plantjax import api, console, epoch_log, experiment, hardware, outputs, storage
from plantjax.config import files, values
from plantjax.errors import UserError
from plantjax.run_folder import RunFolder


def run(args: argparse.Namespace) -> None:
    hardware.keep_freed_memory()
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
    trained = api.load(args.run, args.config)
    if args.out:
        outputs.check_replaceable(args.out, trained.task, trained.result["val"])
    metrics = trained.evaluate(args.data, args.split)
    console.say(epoch_log.metrics_text(metrics))
    if args.out:
        storage.write_json(args.out, metrics)


def predict(args: argparse.Namespace) -> None:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = api.load(args.run, args.config)
    outputs.check_replaceable(args.out, trained.task, trained.result["val"])
    predictions = (
        trained.stream_split(args.split, args.data) if args.split else trained.stream(args.photos)
    )
    write = outputs.write_submission if args.submission else outputs.write_table
    write(args.out, trained.task, predictions)
