"""Draws what each prediction rests on."""

import argparse

from plantjax.cli import photos
from plantjax.core import outputs
from plantjax.runs.explain import pictures


def run(args: argparse.Namespace) -> None:
    trained, chosen = photos.chosen(args)
    rows = trained.explain(chosen)
    files = photos.claim(args.out, pictures.SUFFIX, trained, chosen)
    table = outputs.claim_file(args.out / pictures.TABLE)
    pictures.write(table, trained.columns, rows, files)
