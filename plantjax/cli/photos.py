"""What the commands that take a run and photos share."""

import argparse
from pathlib import Path

from plantjax import api
from plantjax.core import outputs
from plantjax.core.errors import UserError
from plantjax.runs.photo_list import PhotoList
from plantjax.runs.trained_run import TrainedRun


def chosen(args: argparse.Namespace) -> tuple[TrainedRun, PhotoList]:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = api.load(args.run, args.config)
    if args.split:
        return trained, trained.split(args.split, args.data)
    return trained, trained.select(args.photos)


def claim(
    folder: Path, suffix: str, trained: TrainedRun, chosen: PhotoList
) -> list[outputs.Output]:
    """A file in `folder` for each photo."""
    photos = [source for source in chosen.sources if isinstance(source, Path)]
    names = outputs.mirrored(photos, chosen.places, suffix)
    return outputs.claim(folder, names, [*chosen.places, *trained.data_places])
