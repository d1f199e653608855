"""`plantjax compare`: compares finished runs."""

import argparse

from plantjax.core import console
from plantjax.studies import comparison, records, summary


def run(args: argparse.Namespace) -> None:
    result = comparison.compare(records.settings(args.runs), args.metric, shared=args.shared)
    console.say(summary.text(result))
    if args.out:
        summary.write(args.out, result)
