"""Looks a data set over."""

import argparse

from plantjax.audit import outputs
from plantjax.config import files, values


def run(args: argparse.Namespace) -> None:
    loaded = files.load_config(args.config) if args.config else {}
    outputs.write(values.resolve(loaded, args.overrides), args.out)
