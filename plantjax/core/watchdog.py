"""Ends every process of a run as soon as one fails, with that process's message and exit status.

A process that waits in a collective cannot be interrupted, and JAX's own shutdown waits for all the
others. So a thread in each process polls the coordinator's key-value store and calls `os._exit`.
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

_FAILURE_DIR = "plantjax/failure/"
_INFORMED_DIR = "plantjax/informed/"
_POLL_SECONDS = 0.2
_TIMEOUT_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class _Failure:
    process: int
    status: int
    message: str


class Watchdog:
    def __init__(self, store: Any, process: int, processes: int) -> None:
        """`store` is the client of `jax.distributed`."""
        self._store, self._process, self._processes = store, process, processes
        self._failure: _Failure | None = None
        self._running = True
        # Python's handlers wait for the main thread, but a signal's number arrives here at once.
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno())
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._running = False
        self._thread.join()
        signal.set_wakeup_fd(-1)
        self._signals.close()
        self._wakeup.close()

    def fail(self, status: int, message: str) -> None:
        """Ends all processes, including this one. They all report the first failure."""
        for signum in stopping.SIGNALS:
            signal.signal(signum, signal.SIG_IGN)
        if status == stopping.exit_status(signal.SIGINT):
            # The signal may have gone to another process. Let it report which signal that was.
            self._thread.join(_TIMEOUT_SECONDS)
        self._failure = _Failure(self._process, status, message)
        self._thread.join()

    def _watch(self) -> None:
        try:
            if not (failure := self._first_failure()):
                return
            prefix = "" if failure.process == self._process else f"Process {failure.process}: "
            _report(prefix + failure.message)
            self._wait_until_all_are_informed()
            status = failure.status
        except Exception as error:  # Any error must exit here, or the process would hang.
            lost_contact = f"Lost contact with process 0: {error}"
            _report(self._failure.message if self._failure else lost_contact)
            status = 1
        os._exit(status)

    def _first_failure(self) -> _Failure | None:
        while self._running:
            if select.select([self._signals], [], [], _POLL_SECONDS)[0]:
                signum = self._signals.recv(1)[0]
                if signum in stopping.SIGNALS and not stopping.is_deferred():
                    status = stopping.exit_status(signum)
                    self._failure = _Failure(self._process, status, stopping.RESUMABLE)
            if self._failure:
                with contextlib.suppress(RuntimeError):  # A key can be set only once.
                    text = json.dumps(dataclasses.asdict(self._failure))
                    self._store.key_value_set(f"{_FAILURE_DIR}first", text)
            for _, text in self._store.key_value_dir_get(_FAILURE_DIR):
                return _Failure(**json.loads(text))
        return None

    def _wait_until_all_are_informed(self) -> None:
        """The store lives in process 0, and JAX aborts any process that outlives it."""
        self._store.key_value_set(f"{_INFORMED_DIR}{self._process}", str(self._process))
        if self._process > 0:
            return
        silent = set(range(self._processes))
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while silent and time.monotonic() < deadline:
            silent -= {int(process) for _, process in self._store.key_value_dir_get(_INFORMED_DIR)}
            time.sleep(_POLL_SECONDS)  # The final sleep gives the others time to exit.
        for process in sorted(silent):
            _report(
                f"Process {process} does not answer. It may have been killed or run out of memory."
            )


def _report(message: str) -> None:
    with contextlib.suppress(OSError):  # The pipe may be closed.
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)
