"""What each command does with its parsed arguments."""

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path

from plantjax import (
    api,
    console,
    epoch_log,
    experiment,
    explanations,
    growth,
    hardware,
    output_folder,
    outputs,
    scoring,
    storage,
    submissions,
)
from plantjax.audit import outputs as audits
from plantjax.config import files, values
from plantjax.errors import UserError
from plantjax.run_folder import RunFolder
from plantjax.selection import Selection
from plantjax.studies import comparison, grid, records, summary, sweep
from plantjax.trained import TrainedRun


def run(args: argparse.Namespace) -> int | None:
    """The exit status, where it is not 0."""
    hardware.keep_freed_memory()
    if args.cpu:
        hardware.ask_for_cpu()
    commands = (train, evaluate, predict, explain, compare, audit)
    return {command.__name__: command for command in commands}[args.command](args)


def train(args: argparse.Namespace) -> int | None:
    joining = (args.coordinator, args.processes, args.process_id)
    joins = args.distributed or joining != (None, None, None)
    if args.sweep or args.seeds or args.folds:
        if joins:
            raise UserError("A sweep spreads over hosts with --shard I/N, a trial on each.")
        return _sweep(args)
    if args.baseline or args.shard or args.metric:
        raise UserError("--baseline, --shard and --metric need --sweep, --seeds or --folds.")
    if joins:
        hardware.join_hosts(*joining)
    config = values.resolve(files.load_config(args.config), args.overrides)
    workdir = args.workdir or files.default_workdir(args.config, args.overrides)
    experiment.run(config, RunFolder(workdir))
    return None


def _sweep(args: argparse.Namespace) -> int:
    request = grid.Request(
        args.config, args.overrides, args.sweep, args.seeds, args.folds, args.baseline
    )
    folder = Path(args.workdir or request.default_workdir()).expanduser()
    compared = sweep.run(
        request, folder, shard=args.shard or (0, 1), metric=args.metric, cpu=args.cpu
    )
    return int(any(row.statuses["failed"] for row in compared.rows))


def compare(args: argparse.Namespace) -> None:
    compared = comparison.compare(records.settings(args.runs), args.metric, shared=args.shared)
    console.say(summary.text(compared))
    if args.out:
        summary.write(args.out, compared)


def audit(args: argparse.Namespace) -> None:
    loaded = files.load_config(args.config) if args.config else {}
    audits.write(values.resolve(loaded, args.overrides), args.out)


def evaluate(args: argparse.Namespace) -> None:
    trained = api.load(args.run, args.config)
    if args.out:
        _check_replaceable(args.out, trained)
    scored = trained.score(args.data, args.split)
    epoch_log.say_scores(scoring.results(trained.task, {args.split or "test": scored}))
    if args.out:
        storage.write_json(args.out, scored.metrics)


def predict(args: argparse.Namespace) -> None:
    trained, chosen = _run_and_photos(args)
    rows: Iterable[outputs.Row] = trained.stream(chosen, tile=args.tile)
    if args.masks and not trained.mask_classes:
        raise UserError("--masks needs a segmenter's run, or a counter's that has a segmenter.")
    if not (args.submission and trained.task.submits_by_directory):
        _check_replaceable(args.out, trained, chosen.columns)
    curves = None
    if growth.MEASURES.keys() & trained.columns and not args.submission:
        curves = growth.curves(chosen.columns, trained.columns, args.plant_column, args.time_column)
    with contextlib.ExitStack() as claims:
        if args.masks:
            paths = claims.enter_context(_claimed(args.masks, ".png", trained, chosen))
            rows = outputs.with_masks_saved(rows, paths, len(trained.mask_classes))
        if curves:
            name = f"{args.out.stem}-growth.svg"
            (plot,) = claims.enter_context(output_folder.claimed(args.out.parent, [name]))
            rows = curves.watching(rows)
        if args.submission:
            submissions.write(args.out, trained.task, chosen, rows, trained.data_places)
        else:
            outputs.write_table(args.out, _header(trained, chosen.columns, bool(args.masks)), rows)
        if curves and curves.points:
            curves.save(plot)
            console.say(f"Drew growth curves in {plot}.")


def explain(args: argparse.Namespace) -> None:
    trained, chosen = _run_and_photos(args)
    rows = trained.explain(chosen)
    with _claimed(args.out, explanations.SUFFIX, trained, chosen) as paths:
        explanations.write(args.out, trained.columns, rows, paths)


def _run_and_photos(args: argparse.Namespace) -> tuple[TrainedRun, Selection]:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = api.load(args.run, args.config)
    if args.split:
        return trained, trained.split(args.split, args.data)
    return trained, trained.select(args.photos)


def _claimed(
    folder: Path, suffix: str, trained: TrainedRun, chosen: Selection
) -> contextlib.AbstractContextManager[list[Path]]:
    """A file in `folder` for each photo."""
    photos = [source for source in chosen.sources if isinstance(source, Path)]
    names = output_folder.mirrored(photos, chosen.places, suffix)
    return output_folder.claimed(folder, names, [*chosen.places, *trained.data_places])


def _header(trained: TrainedRun, carried: Iterable[str], with_masks: bool) -> list[str]:
    return ["file", *carried, *trained.columns, *["mask"] * with_masks, "error"]


def _check_replaceable(path: Path, trained: TrainedRun, carried: Iterable[str] = ()) -> None:
    tables = [_header(trained, own, masks) for own in (carried, ()) for masks in (False, True)]
    outputs.check_replaceable(
        path, [*tables, trained.task.submission_columns], trained.result["val"]
    )
