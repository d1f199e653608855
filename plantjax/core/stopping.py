"""Handles Ctrl-C and SIGTERM, and defers them until there is a consistent state to save."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

SIGNALS = (signal.SIGINT, signal.SIGTERM)
RESUMABLE = "Stopped. Run the same command again to go on from the last checkpoint."
_deferred = threading.Event()


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, which is how a scheduler stops a job."""


def exit_status(signum: int) -> int:
    """Returns the status that a shell reports for a program killed by this signal."""
    return 128 + signum


@contextlib.contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise an exception inside the block, as Ctrl-C does."""

    def terminate(*_: object) -> None:
        raise Terminated

    with _handler(signal.SIGTERM, terminate):
        yield


@contextlib.contextmanager
def immediate() -> Iterator[None]:
    """Lets either signal kill the process, for long native calls that block Python's handlers."""
    with (
        _handler(signal.SIGINT, signal.SIG_DFL),
        _handler(signal.SIGTERM, signal.SIG_DFL),
    ):
        yield


def is_deferred() -> bool:
    return _deferred.is_set()


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Defers signals to the end of the block, and yields a function that says if one has come.

    A second Ctrl-C interrupts at once.
    """
    received: list[int] = []

    def record(signum: int, _: object) -> None:
        if signum == signal.SIGINT and signum in received:
            received.clear()
            raise KeyboardInterrupt
        received.append(signum)

    with _handler(signal.SIGINT, record), _handler(signal.SIGTERM, record):
        _deferred.set()
        try:
            yield lambda: bool(received)
        finally:
            _deferred.clear()
    if received:
        signal.raise_signal(received[0])


@contextlib.contextmanager
def _handler(signum: int, handler: Callable[[int, object], None] | int) -> Iterator[None]:
    previous = signal.getsignal(signum)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or previous in (signal.SIG_IGN, None):
        yield
        return
    signal.signal(signum, handler)
    try:
        yield
    finally:
        signal.signal(signum, previous)
