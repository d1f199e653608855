"""`plantjax explain`: draws a Grad-CAM heat map over each photo."""

import argparse

from plantjax.cli import photos
from plantjax.core import outputs
from plantjax.runs.explain import pictures


def run(args: argparse.Namespace) -> None:
    trained, selected = photos.load_run_and_photos(args)
    rows = trained.explain(selected)
    files = photos.claim_outputs(args.out, pictures.SUFFIX, trained, selected)
    table = outputs.claim_file(args.out / pictures.TABLE)
    pictures.write(table, trained.columns, rows, files)
