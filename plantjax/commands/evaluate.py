"""Scores a run."""

import argparse

from plantjax import api, epoch_log, scoring, storage
from plantjax.commands import photos


def run(args: argparse.Namespace) -> None:
    trained = api.load(args.run, args.config)
    if args.out:
        photos.check_replaceable(args.out, trained)
    scored = trained.score(args.data, args.split, skip_unreadable=args.skip_unreadable)
    epoch_log.say_scores(scoring.results(trained.task, {args.split or "test": scored}))
    if args.out:
        storage.write_json(args.out, scored.metrics)
