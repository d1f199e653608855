"""Writes a row for each photo, and any masks, growth curves or submission."""

import argparse
import contextlib
from collections.abc import Iterable

from plantjax import console, growth, output_folder, outputs, submissions
from plantjax.commands import photos
from plantjax.errors import UserError


def run(args: argparse.Namespace) -> None:
    trained, chosen = photos.chosen(args)
    rows: Iterable[outputs.Row] = trained.stream(chosen, tile=args.tile)
    if args.masks and not trained.mask_classes:
        raise UserError("--masks needs a segmenter's run, or a counter's that has a segmenter.")
    if not (args.submission and trained.task.submits_by_directory):
        photos.check_replaceable(args.out, trained, chosen.columns)
    curves = None
    if growth.MEASURES.keys() & trained.columns and not args.submission:
        curves = growth.curves(chosen.columns, trained.columns, args.plant_column, args.time_column)
    with contextlib.ExitStack() as claims:
        if args.masks:
            paths = claims.enter_context(photos.claimed(args.masks, ".png", trained, chosen))
            rows = outputs.with_masks_saved(rows, paths, len(trained.mask_classes))
        if curves:
            name = f"{args.out.stem}-growth.svg"
            (plot,) = claims.enter_context(output_folder.claimed(args.out.parent, [name]))
            rows = curves.watching(rows)
        if args.submission:
            submissions.write(args.out, trained.task, chosen, rows, trained.data_places)
        else:
            header = outputs.header(trained.columns, chosen.columns, with_masks=bool(args.masks))
            outputs.write_table(args.out, header, rows)
        if curves and curves.points:
            curves.save(plot)
            console.say(f"Drew growth curves in {plot}.")
