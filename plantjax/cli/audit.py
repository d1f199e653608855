"""`plantjax audit`: checks a data set for duplicates, leaks and background bias."""

import argparse

from plantjax.config import files, values
from plantjax.studies.audit import report


def run(args: argparse.Namespace) -> None:
    loaded = files.load_config(args.config) if args.config else {}
    report.write(values.resolve(loaded, args.overrides), args.out)
