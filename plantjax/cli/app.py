"""`plantjax app`: serves the web page."""

import argparse

from plantjax.app import server


def run(args: argparse.Namespace) -> None:
    server.serve(args.runs, args.config, args.host, args.port)
