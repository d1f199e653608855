"""Writes a generated data set into a new folder."""

import argparse
from pathlib import Path

from plantjax.data import generated

parser = argparse.ArgumentParser("python -m plantjax.data.generated", description=__doc__)
parser.add_argument("name", choices=generated.SETS)
parser.add_argument("folder", type=Path)
args = parser.parse_args()
if args.folder.exists():
    parser.error(f"{args.folder} exists; give a new folder")
generated.write(args.name, args.folder)
