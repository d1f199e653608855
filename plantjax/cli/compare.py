"""Compares finished runs."""

import argparse

from plantjax.core import console
from plantjax.studies import comparison, records, summary


def run(args: argparse.Namespace) -> None:
    compared = comparison.compare(records.settings(args.runs), args.metric, shared=args.shared)
    console.say(summary.text(compared))
    if args.out:
        summary.write(args.out, compared)
