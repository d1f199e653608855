"""Writes a row for each photo, and any masks, growth curves or submission."""

import argparse
from collections.abc import Iterable

from plantjax.cli import photos
from plantjax.core import console, outputs
from plantjax.core.errors import UserError
from plantjax.runs.predictions import growth, submissions, tables


def run(args: argparse.Namespace) -> None:
    trained, chosen = photos.chosen(args)
    rows: Iterable[tables.Row] = trained.stream(chosen, tile=args.tile)
    if args.masks and not trained.mask_classes:
        raise UserError("--masks needs a segmenter's run, or a counter's that has a segmenter.")
    if args.masks:
        masks = photos.claim(args.masks, ".png", trained, chosen)
        rows = tables.with_masks_saved(rows, masks, len(trained.mask_classes))
    if args.submission:
        submissions.write(args.out, trained.task, chosen, rows, trained.data_places)
        return
    table, curves = outputs.claim_file(args.out), None
    if growth.MEASURES.keys() & trained.columns:
        curves = growth.curves(chosen.columns, trained.columns, args.plant_column, args.time_column)
    if curves:
        plot = outputs.claim_file(args.out.with_name(f"{args.out.stem}-growth.svg"))
        rows = curves.watching(rows)
    header = tables.header(trained.columns, chosen.columns, with_masks=bool(args.masks))
    tables.write_table(table, header, rows)
    if curves and curves.points:
        with plot.writing() as path:
            curves.save(path)
        console.say(f"Drew growth curves in {plot.path}.")
