"""The command line: parses the arguments, runs the command, and reports a user's error."""

import argparse
import importlib
import signal
import sys
import traceback
from collections.abc import Sequence

from plantjax.cli import parsers
from plantjax.core import stopping
from plantjax.core.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    command = ""
    try:
        with stopping.raise_on_sigterm():
            args = parsers.parse(list(sys.argv[1:] if argv is None else argv))
            command = args.command
            return _run(args) or 0
    except (UserError, OSError, KeyboardInterrupt) as error:
        status, message = _status_and_message(error, command)
        print(message, file=sys.stderr)
        return status


def _status_and_message(error: BaseException, command: str) -> tuple[int, str]:
    """Returns the exit status and the message for an error that ends the command."""
    if isinstance(error, UserError | OSError):
        return 2, f"error: {error}"
    if isinstance(error, KeyboardInterrupt):
        signum = signal.SIGTERM if isinstance(error, stopping.Terminated) else signal.SIGINT
        message = stopping.RESUMABLE if command == "train" else "Stopped."
        return stopping.exit_status(signum), message
    return 1, "".join(traceback.format_exception(error)).rstrip()


def _run(args: argparse.Namespace) -> int | None:
    # Imports come after parsing, so that --help does not wait for JAX.
    command = importlib.import_module(f"plantjax.cli.{args.command}")
    if "cpu" not in args:
        return command.run(args)
    from plantjax.core import allocator, hardware, hosts

    allocator.keep_freed_memory()
    if args.cpu:
        hardware.use_cpu()
    try:
        status = command.run(args)
        hosts.leave()
    except BaseException as error:
        hosts.fail(*_status_and_message(error, args.command))
        raise
    return status
