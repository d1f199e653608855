"""The default command: trains one run or a sweep."""

import argparse
from pathlib import Path

from plantjax.config import files, values
from plantjax.core import hardware
from plantjax.core.errors import UserError
from plantjax.runs.folder import RunFolder
from plantjax.studies import grid, sweep
from plantjax.training import experiment


def run(args: argparse.Namespace) -> int:
    """Returns the exit status, which is 1 if a trial of a sweep has failed."""
    cluster = (args.coordinator, args.processes, args.process_id)
    is_distributed = args.distributed or cluster != (None, None, None)
    if args.sweep or args.seeds or args.folds:
        if is_distributed:
            raise UserError("A trial runs on one host. Split a sweep over hosts with --shard I/N.")
        return _sweep(args)
    if args.baseline or args.shard or args.metric:
        raise UserError("--baseline, --shard and --metric need --sweep, --seeds or --folds.")
    if is_distributed:
        hardware.join_hosts(*cluster)
    config = values.resolve(files.load_config(args.config), args.overrides)
    workdir = args.workdir or files.default_workdir(args.config, args.overrides)
    experiment.run(config, RunFolder(workdir), overridden=args.overrides)
    return 0


def _sweep(args: argparse.Namespace) -> int:
    request = grid.Request(
        args.config, args.overrides, args.sweep, args.seeds, args.folds, args.baseline
    )
    folder = Path(args.workdir or request.default_workdir()).expanduser()
    result = sweep.run(
        request, folder, shard=args.shard or (0, 1), metric=args.metric, cpu=args.cpu
    )
    return int(any(row.statuses["failed"] for row in result.rows))
