"""`plantjax export`: writes a run as an ONNX file."""

import argparse

from plantjax import api
from plantjax.core.errors import UserError


def run(args: argparse.Namespace) -> None:
    if args.data and not args.int8:
        raise UserError("--data gives the photos that --int8 needs. Add --int8, or leave it out.")
    trained = api.load(args.run, args.config)
    trained.export(args.out, int8=args.int8, data=args.data, one_view=args.one_view)
