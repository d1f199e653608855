"""Ctrl-C and SIGTERM, put off until there is something whole to save."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


class Terminated(KeyboardInterrupt):
    """SIGTERM, as a scheduler sends it."""


@contextlib.contextmanager
def terminable() -> Iterator[None]:
    """Within, SIGTERM unwinds the program as Ctrl-C does."""

    def terminate(*_: object) -> None:
        raise Terminated

    with _handling(signal.SIGTERM, terminate):
        yield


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
        yield lambda: bool(received)
    if received:
        signal.raise_signal(received[0])


@contextlib.contextmanager
def _handling(number: int, handler: Callable[[int, object], None]) -> Iterator[None]:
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
