"""The command line: parses the arguments, runs the command, and reports a user's error."""

import argparse
import contextlib
import gc
import importlib
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import ModuleType

from plantjax.cli import parsers
from plantjax.core import stopping
from plantjax.core.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    command = ""
    try:
        with stopping.raise_on_sigterm():
            args = parsers.parse(list(sys.argv[1:] if argv is None else argv))
            command = args.command
            # Imports come after parsing, so that --help does not wait for JAX.
            with _lasting_objects() if argv is None else contextlib.nullcontext():
                module = importlib.import_module(f"plantjax.cli.{command}")
            return _run(module, args) or 0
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


@contextlib.contextmanager
def _lasting_objects() -> Iterator[None]:
    """Keeps the garbage collector away from what the block makes, so that it never scans that."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run(command: ModuleType, args: argparse.Namespace) -> int | None:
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
