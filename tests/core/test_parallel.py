import os
import signal
import subprocess
import sys

import psutil
import pytest

from plantjax import UserError
from plantjax.core import parallel

SMALL_POOL = {"THREADS": 2, "_MIN_CALLS_FOR_PROCESSES": 2, "_MIN_PROCESSES": 2, "_PROCESS_CHUNK": 1}


@pytest.fixture
def small_pool(monkeypatch):
    for name, value in SMALL_POOL.items():
        monkeypatch.setattr(parallel, name, value)


def test_processes_end_with_their_work(small_pool):
    workers = {pid for (pid,) in parallel.map_chunks(os.getpid, [()] * 4, allow_processes=True)}
    assert workers
    assert not any(map(psutil.pid_exists, workers))


def test_a_killed_process_is_a_message(small_pool):
    with pytest.raises(UserError, match="lack of memory"):
        list(parallel.map_chunks(signal.raise_signal, [(signal.SIGKILL,)] * 2, True))


def test_processes_end_when_their_parent_is_killed():
    script = f"""
import time
from plantjax.core import parallel
vars(parallel).update({SMALL_POOL})
list(parallel.map_chunks(lambda: (print("busy", flush=True), time.sleep(200)), [()] * 2, True))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().startswith(b"busy")
        parent.kill()
        parent.communicate(timeout=60)  # The pipe stays open for as long as any worker lives.
