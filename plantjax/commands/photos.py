"""What the commands that take a run and photos share."""

import argparse
from pathlib import Path

from plantjax import api, output_folder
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


def claim(
    folder: Path, suffix: str, trained: TrainedRun, chosen: Selection
) -> list[output_folder.Output]:
    """A file in `folder` for each photo."""
    photos = [source for source in chosen.sources if isinstance(source, Path)]
    names = output_folder.mirrored(photos, chosen.places, suffix)
    return output_folder.claim(folder, names, [*chosen.places, *trained.data_places])
