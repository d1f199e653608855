"""Runs one measuring process to its end or to a deadline, and notes its time and memory."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path


class Failed(Exception):
    pass


def measure(
    command: Sequence[object],
    env: Mapping[str, str],
    log: Path,
    deadline: float,
    *,
    one_core: bool = False,
) -> dict[str, float]:
    """Wall seconds, and the peak resident and anonymous memory of the main process."""
    pin = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))] if one_core else []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or the process would outlive ours.
    started, anonymous = time.monotonic(), 0
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, [*pin, *command])),
            env=os.environ | env,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                raise TimeoutError
            status = Path(f"/proc/{process.pid}/status").read_text()
            anonymous = max([anonymous, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.05)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With any loader workers that it left.
        process.wait()
    _, status, usage = ended
    if status:
        raise Failed(log.read_text()[-1500:])
    return {
        "wall_seconds": time.monotonic() - started,
        "peak_bytes": usage.ru_maxrss * 1024,
        "anonymous_bytes": anonymous * 1024,
    }
