"""`plantjax evaluate`: scores a run on labelled photos."""

import argparse

from plantjax import api
from plantjax.core import outputs, storage
from plantjax.runs import results, scoring


def run(args: argparse.Namespace) -> None:
    trained = api.load(args.run, args.config)
    out = outputs.claim_file(args.out) if args.out else None
    scored = trained.score(args.data, args.split, skip_unreadable=args.skip_unreadable)
    results.print_scores(scoring.results({args.split or "test": scored}))
    if out:
        with out.writing() as path:
            storage.write_json(path, scored.reported_metrics)
