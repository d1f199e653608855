"""Ctrl-C and SIGTERM, put off until there is something whole to save."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

SIGNALS = (signal.SIGINT, signal.SIGTERM)
RESUMABLE = "Stopped. Run the same command again to go on from the last checkpoint."
_deferred = threading.Event()


class Terminated(KeyboardInterrupt):
    """SIGTERM, as a scheduler sends it."""


def exit_status(number: int) -> int:
    """As a shell reports a program that this signal has ended."""
    return 128 + number


@contextlib.contextmanager
def terminable() -> Iterator[None]:
    """Within, SIGTERM unwinds the program as Ctrl-C does."""

    def terminate(*_: object) -> None:
        raise Terminated

    with _handling(signal.SIGTERM, terminate):
        yield


@contextlib.contextmanager
def immediate() -> Iterator[None]:
    """Within, either signal kills the process, for a long wait in which Python does not run."""
    with _handling(signal.SIGINT, signal.SIG_DFL), _handling(signal.SIGTERM, signal.SIG_DFL):
        yield


def is_deferred() -> bool:
    return _deferred.is_set()


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Gives whether a stop has been asked for, and at the end passes the signal on.

    A second Ctrl-C does not wait.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            received.clear()
            raise KeyboardInterrupt
        received.append(number)

    with _handling(signal.SIGINT, note), _handling(signal.SIGTERM, note):
        _deferred.set()
        try:
            yield lambda: bool(received)
        finally:
            _deferred.clear()
    if received:
        signal.raise_signal(received[0])


@contextlib.contextmanager
def _handling(number: int, handler: Callable[[int, object], None] | int) -> Iterator[None]:
    before = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or before in (
        signal.SIG_IGN,
        None,
    ):
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
