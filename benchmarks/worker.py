"""What both sides' measuring processes share: how they are called, and how they time."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Settings = dict[str, Any]
_WARM_UP_CALLS = 3
_SAMPLES = 5


def serve(*jobs: Callable[[Settings], dict[str, Any]]) -> None:
    name, settings, result = sys.argv[1:]
    job = {job.__name__: job for job in jobs}[name]
    Path(result).write_text(json.dumps(job(json.loads(Path(settings).read_text()))))


def rates(
    call: Callable[[], Any], wait: Callable[[Any], Any], amount: int, seconds: float
) -> list[float]:
    """Samples of `amount` per second, over about `seconds`. `wait` ends each sample."""

    def timed(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return time.perf_counter() - started

    timed(_WARM_UP_CALLS)
    calls = 1
    # Long enough that neither a queue of prefetched batches nor the last wait counts for much.
    while (took := timed(calls)) < seconds / _SAMPLES / 2:
        calls *= 2
    calls = max(round(calls * seconds / _SAMPLES / took), 1)
    return [calls * amount / timed(calls) for _ in range(_SAMPLES)]
