"""Scores a run."""

import argparse

from plantjax import api, epoch_log, output_folder, scoring, storage


def run(args: argparse.Namespace) -> None:
    trained = api.load(args.run, args.config)
    out = output_folder.claim_file(args.out) if args.out else None
    scored = trained.score(args.data, args.split, skip_unreadable=args.skip_unreadable)
    epoch_log.say_scores(scoring.results(trained.task, {args.split or "test": scored}))
    if out:
        with out.writing() as path:
            storage.write_json(path, scored.reported_metrics)
