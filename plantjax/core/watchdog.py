"""Ends every process of a run as soon as one fails, with that one's message and exit status.

A process that waits in a collective cannot be interrupted, and JAX's own shutdown waits for all
the others. So a thread in each process watches the coordinator's key-value store, and exits itself.
"""

import contextlib
import dataclasses
import json
import os
import select
import signal
import socket
import sys
import threading
import time
from typing import Any

from plantjax.core import stopping

_FAILURE = "plantjax/failure/"
_INFORMED = "plantjax/informed/"
_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class _Failure:
    process: int
    status: int
    message: str


class Watchdog:
    def __init__(self, store: Any, process: int, processes: int) -> None:
        """`store` is the client of `jax.distributed`."""
        self._store, self._process, self._processes = store, process, processes
        self._own: _Failure | None = None
        self._is_needed = True
        # Python's handlers wait for the main thread, but a signal's number arrives here at once.
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno())
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_needed = False
        self._thread.join()
        signal.set_wakeup_fd(-1)
        self._signals.close()
        self._wakeup.close()

    def fail(self, status: int, message: str) -> None:
        """Ends all processes, this one too. The first failure is the one that they report."""
        for number in stopping.SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if status == stopping.exit_status(signal.SIGINT):
            # Training also stops this way for another's signal, and that one knows which it was.
            self._thread.join(_PATIENCE_SECONDS)
        self._own = _Failure(self._process, status, message)
        self._thread.join()

    def _watch(self) -> None:
        try:
            if not (failure := self._first_failure()):
                return
            cause = "" if failure.process == self._process else f"Process {failure.process}: "
            _show(cause + failure.message)
            self._wait_until_all_are_informed()
            status = failure.status
        except Exception as error:  # Whatever it is, nothing else would end this process.
            _show(self._own.message if self._own else f"Lost contact with process 0: {error}")
            status = 1
        os._exit(status)

    def _first_failure(self) -> _Failure | None:
        while self._is_needed:
            if select.select([self._signals], [], [], _POLL_SECONDS)[0]:
                number = self._signals.recv(1)[0]
                if number in stopping.SIGNALS and not stopping.is_deferred():
                    self._own = _Failure(
                        self._process, stopping.exit_status(number), stopping.RESUMABLE
                    )
            if self._own:
                with contextlib.suppress(RuntimeError):  # A key can be set only once.
                    text = json.dumps(dataclasses.asdict(self._own))
                    self._store.key_value_set(f"{_FAILURE}first", text)
            for _, text in self._store.key_value_dir_get(_FAILURE):
                return _Failure(**json.loads(text))
        return None

    def _wait_until_all_are_informed(self) -> None:
        """The store lives in process 0, and JAX aborts any process that outlives it."""
        self._store.key_value_set(f"{_INFORMED}{self._process}", str(self._process))
        if self._process > 0:
            return
        silent = set(range(self._processes))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while silent and time.monotonic() < deadline:
            silent -= {int(process) for _, process in self._store.key_value_dir_get(_INFORMED)}
            time.sleep(_POLL_SECONDS)  # The last one is the others' time to exit.
        for process in sorted(silent):
            _show(f"Process {process} does not answer. It may have been killed, as for memory.")


def _show(message: str) -> None:
    with contextlib.suppress(OSError):  # Nobody may be reading any more.
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)
