"""Argument handling shared by `predict` and `explain`."""

import argparse
from pathlib import Path

from plantjax import api
from plantjax.core import outputs
from plantjax.core.errors import UserError
from plantjax.runs.photo_list import PhotoList
from plantjax.runs.trained_run import TrainedRun


def load_run_and_photos(args: argparse.Namespace) -> tuple[TrainedRun, PhotoList]:
    if bool(args.photos) == bool(args.split) or (args.data and not args.split):
        raise UserError("Give either photos and folders, or --split (with --data if it has moved).")
    trained = api.load(args.run, args.config)
    if args.split:
        return trained, trained.split(args.split, args.data)
    return trained, trained.select(args.photos)


def claim_outputs(
    folder: Path, suffix: str, trained: TrainedRun, selected: PhotoList
) -> list[outputs.Output]:
    """Reserves an output file in `folder` for each photo, mirroring the photos' own paths."""
    photos = [source for source in selected.sources if isinstance(source, Path)]
    names = outputs.output_names(photos, selected.places, suffix)
    return outputs.claim(folder, names, [*selected.places, *trained.data_places])
