"""Draws what each prediction rests on."""

import argparse

from plantjax import explanations, output_folder
from plantjax.commands import photos


def run(args: argparse.Namespace) -> None:
    trained, chosen = photos.chosen(args)
    rows = trained.explain(chosen)
    pictures = photos.claim(args.out, explanations.SUFFIX, trained, chosen)
    table = output_folder.claim_file(args.out / explanations.TABLE)
    explanations.write(table, trained.columns, rows, pictures)
