"""What the commands that take a run and photos share."""

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path

from plantjax import api, output_folder, outputs
from plantjax.errors import UserError
from plantjax.selection import Selection
from plantjax.trained import TrainedRun


def chosen(args: argparse.Namespace) -> tuple[TrainedRun, Selection]:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = api.load(args.run, args.config)
    if args.split:
        return trained, trained.split(args.split, args.data)
    return trained, trained.select(args.photos)


def claimed(
    folder: Path, suffix: str, trained: TrainedRun, chosen: Selection
) -> contextlib.AbstractContextManager[list[Path]]:
    """A file in `folder` for each photo."""
    photos = [source for source in chosen.sources if isinstance(source, Path)]
    names = output_folder.mirrored(photos, chosen.places, suffix)
    return output_folder.claimed(folder, names, [*chosen.places, *trained.data_places])


def check_replaceable(path: Path, trained: TrainedRun, carried: Iterable[str] = ()) -> None:
    tables = [
        outputs.header(trained.columns, own, with_masks=masks)
        for own in (carried, ())
        for masks in (False, True)
    ]
    outputs.check_replaceable(
        path, [*tables, trained.task.submission_columns], trained.result["val"]
    )
