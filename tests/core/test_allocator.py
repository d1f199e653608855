import platform
import subprocess
import sys

import pytest

# Each step leaves an array above its buffer, and one made between steps splits the freed space.
STEPS = """
import re, sys
import numpy as np
from plantjax.core import allocator

def peak():  # Unlike getrusage, this leaves out the parent's memory.
    with open("/proc/self/status") as status:
        return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])

allocator.keep_freed_memory()
size, kept = 2**28, []
step_buffer = allocator.StepBuffer(size if sys.argv[1] == "followed" else 0)
before = peak()
for _ in range(2):
    step_buffer.release_if_moved()
    buffer = np.ones(size, np.uint8)
    kept.append(np.empty(size // 8, np.uint8))
    del buffer
    kept.append(np.empty(size // 8, np.uint8))
print((peak() - before) / size)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
@pytest.mark.parametrize(("case", "buffers"), [("followed", 1), ("left alone", 2)])
def test_a_step_buffer_that_moves_is_resident_once(case, buffers, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    peak = float(subprocess.check_output([sys.executable, "-c", STEPS, case]))
    assert peak == pytest.approx(buffers, abs=0.25)
