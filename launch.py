"""Runs plantjax from a checkout; the installed `plantjax` command is the same program."""

import sys

from plantjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
