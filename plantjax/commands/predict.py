"""Writes a row for each photo, and any masks, growth curves or submission."""

import argparse
from collections.abc import Iterable

from plantjax import console, growth, output_folder, outputs, submissions
from plantjax.commands import photos
from plantjax.errors import UserError


def run(args: argparse.Namespace) -> None:
    trained, chosen = photos.chosen(args)
    rows: Iterable[outputs.Row] = trained.stream(chosen, tile=args.tile)
    if args.masks and not trained.mask_classes:
        raise UserError("--masks needs a segmenter's run, or a counter's that has a segmenter.")
    if args.masks:
        masks = photos.claim(args.masks, ".png", trained, chosen)
        rows = outputs.with_masks_saved(rows, masks, len(trained.mask_classes))
    if args.submission:
        submissions.write(args.out, trained.task, chosen, rows, trained.data_places)
        return
    table, curves = output_folder.claim_file(args.out), None
    if growth.MEASURES.keys() & trained.columns:
        curves = growth.curves(chosen.columns, trained.columns, args.plant_column, args.time_column)
    if curves:
        plot = output_folder.claim_file(args.out.with_name(f"{args.out.stem}-growth.svg"))
        rows = curves.watching(rows)
    header = outputs.header(trained.columns, chosen.columns, with_masks=bool(args.masks))
    outputs.write_table(table, header, rows)
    if curves and curves.points:
        with plot.writing() as path:
            curves.save(path)
        console.say(f"Drew growth curves in {plot.path}.")
