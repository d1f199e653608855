import platform
import subprocess
import sys

import pytest

# Each step leaves an array above its buffer, and one made between steps splits the freed space.
STEPS = """
import resource, sys
import numpy as np
from plantjax.core import allocator

allocator.keep_freed_memory()
size, kept = 2**28, []
step_buffer = allocator.StepBuffer(size if sys.argv[1] == "followed" else 0)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for _ in range(2):
    step_buffer.release_if_moved()
    buffer = np.ones(size, np.uint8)
    kept.append(np.empty(size // 8, np.uint8))
    del buffer
    kept.append(np.empty(size // 8, np.uint8))
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / size)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
@pytest.mark.parametrize(("case", "buffers"), [("followed", 1), ("left alone", 2)])
def test_a_step_buffer_that_moves_is_resident_once(case, buffers, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    peak = float(subprocess.check_output([sys.executable, "-c", STEPS, case]))
    assert peak == pytest.approx(buffers, abs=0.25)
