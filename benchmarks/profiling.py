"""Where a compiled program's time goes."""

import collections
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_CALLS = 3
_SHOWN = 25


def top_kernels(call: Callable[[], jax.Array], program: Any) -> list[dict[str, Any]]:
    """By milliseconds per call."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready([call() for _ in range(_CALLS)])
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    gpus = [plane for plane in profile.planes if plane.name.startswith("/device:GPU")]
    nanoseconds = _on_gpu(gpus) if gpus else _on_cpu(profile.planes, program.as_text())
    return [
        {"kernel": name[:160], "ms": round(total / _CALLS / 1e6, 3)}
        for name, total in nanoseconds.most_common(_SHOWN)
    ]


def _on_gpu(planes: Any) -> collections.Counter[str]:
    nanoseconds = collections.Counter[str]()
    for line in (line for plane in planes for line in plane.lines if "Stream" in line.name):
        for event in line.events:
            nanoseconds[event.name] += event.duration_ns
    return nanoseconds


def _on_cpu(planes: Any, hlo: str) -> collections.Counter[str]:
    """By result shape and source operation.

    A kernel has ended at its "end:" event, or when a user of its result starts: for Eigen's, that
    event comes late. Kernels share threads, so each is charged the time since the last one ended.
    """
    labels = {
        name: f"{shape} {'/'.join(source.split('/')[-3:])}"
        for name, shape, source in re.findall(r'%(\S+) = (\w+\[.*?\]).*op_name="(.*?)"', hlo)
    }
    operands: dict[str, list[str]] = {}
    views: dict[str, list[str]] = {}  # A bitcast has no event, so it stands for its operand.
    for name, definition in re.findall(r"^ +%(\S+) = (.*)", hlo, re.MULTILINE):
        found = re.findall(r"%([\w.-]+)", definition)
        table = views if " bitcast(" in definition else operands
        table[name] = [source for operand in found for source in views.get(operand, [operand])]
    nanoseconds = collections.Counter[str]()
    started, last_end = {}, 0
    events = (event for plane in planes for line in plane.lines for event in line.events)
    for event in sorted(events, key=lambda event: event.start_ns):
        name, now = event.name.removeprefix("end: "), event.start_ns
        is_start = name == event.name
        for ended in operands.get(name, []) if is_start else [name]:
            if ended in started:
                nanoseconds[labels.get(ended, ended)] += now - max(started.pop(ended), last_end)
                last_end = now
        if is_start:
            started[name] = now
    return nanoseconds
