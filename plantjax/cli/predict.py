"""`plantjax predict`: writes a row per photo, and optionally masks, plots or a submission."""

import argparse
from collections.abc import Iterable

from plantjax.cli import photos
from plantjax.core import console, outputs
from plantjax.core.errors import UserError
from plantjax.runs.predictions import growth, submissions, tables


def run(args: argparse.Namespace) -> None:
    trained, selected = photos.load_run_and_photos(args)
    rows: Iterable[tables.Row] = trained.stream(selected, tile=args.tile)
    if args.masks and not trained.mask_classes:
        raise UserError("--masks needs a segmenter's run, or a counter's that has a segmenter.")
    if args.masks:
        masks = photos.claim_outputs(args.masks, ".png", trained, selected)
        rows = tables.with_masks_saved(rows, masks, len(trained.mask_classes))
    if args.submission:
        submissions.write(args.out, trained.task, selected, rows, trained.data_places)
        return
    table, curves = outputs.claim_file(args.out), None
    if growth.MEASURES.keys() & trained.columns:
        curves = growth.from_table(
            selected.columns, trained.columns, args.plant_column, args.time_column
        )
    if curves:
        plot = outputs.claim_file(args.out.with_name(f"{args.out.stem}-growth.svg"))
        rows = curves.collect(rows)
    header = tables.header(trained.columns, selected.columns, with_masks=bool(args.masks))
    tables.write_table(table, header, rows)
    if curves and curves.points:
        with plot.writing() as path:
            curves.save(path)
        console.say(f"Drew growth curves in {plot.path}.")
