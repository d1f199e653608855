"""Draws what each prediction rests on."""

import argparse

from plantjax import explanations
from plantjax.commands import photos


def run(args: argparse.Namespace) -> None:
    trained, chosen = photos.chosen(args)
    rows = trained.explain(chosen)
    with photos.claimed(args.out, explanations.SUFFIX, trained, chosen) as paths:
        explanations.write(args.out, trained.columns, rows, paths)
