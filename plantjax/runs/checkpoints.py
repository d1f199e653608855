"""Orbax checkpoints of the latest training state and of the best epochs' weights.

Both are stored as named host arrays, so they can be restored on any number and kind of device.
"""

import contextlib
import functools
import json
import logging
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from plantjax.core import devices
from plantjax.core.errors import UserError, first_line

_TIME_BUDGET = 0.05  # The largest fraction of training time with a write in progress.
_BYTES_PER_SECOND = 2e8  # A guess at the speed of writing, until a write has been timed.
_CHECKSUM = "crc32"  # Orbax does not detect corrupted weights itself.
_WEIGHT = re.compile(r"(?:weights\.)?(?:params|statistics)\.(.+)")


def latest(folder: Path) -> Path | None:
    # An incomplete checkpoint still has Orbax's temporary suffix after the step number.
    saved = (path for path in folder.glob("latest-*") if path.name.partition("-")[2].isdigit())
    return max(saved, default=None)


def best(folder: Path, epoch: int) -> Path:
    return folder / _best_name(epoch)


def read_latest(folder: Path, template: Any) -> tuple[Any, dict[str, Any]] | None:
    """Returns the newest state, structured like `template`, and the record saved with it."""
    return _read(path, template) if (path := latest(folder)) else None


def read_best(folder: Path, epoch: int, template: Any) -> Any:
    return _read(best(folder, epoch), template)[0]


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """Reads the weights of a latest or best checkpoint, keyed by their names in the model."""
    matches = ((_WEIGHT.fullmatch(name), array) for name, array in _restore(path)[0].items())
    return {match[1]: array for match, array in matches if match}


class Writer:
    """Saves in a background thread. Only the main process writes, since state is replicated."""

    def __init__(self, folder: Path, state_bytes: int = 0) -> None:
        self._folder = folder
        self._pending: dict[int, Any] = {}
        self._thread = ThreadPoolExecutor(1)
        self._write: Future[None] | None = None
        self._last_start = time.monotonic()
        self._last_seconds = state_bytes / _BYTES_PER_SECOND

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self.wait()

    def stage_best(self, epoch: int, weights: Any, best_epochs: Sequence[int]) -> None:
        """If `epoch` is among the best, keeps a copy of its weights for the next save."""
        self._pending = {e: held for e, held in self._pending.items() if e in best_epochs}
        if epoch in best_epochs and devices.is_main_process():
            self._pending[epoch] = _snapshot(weights)

    def is_due(self, interval_seconds: float) -> bool:
        """Whether the interval has passed since the last save, and the time budget allows one."""
        if self._write and not self._write.done():
            return False
        self.wait()
        waited = time.monotonic() - self._last_start
        return waited >= max(interval_seconds, self._last_seconds / _TIME_BUDGET)

    def save(self, step: int, state: Any, record: Mapping[str, Any], kept: Sequence[int]) -> None:
        """Writes `state` and any held weights. Of older checkpoints, only epochs `kept` remain."""
        self.wait()
        self._last_start = time.monotonic()
        if devices.is_main_process():
            newest = f"latest-{step:010}"
            # Best weights go first, so that the latest state never refers to a missing epoch.
            items = self._take_pending() | {newest: (_snapshot(state), record)}
            self._write = self._thread.submit(
                self._write_and_prune, items, {newest, *map(_best_name, kept)}
            )

    def save_best(self) -> None:
        """Writes only the held weights, for a run that cannot continue."""
        self.wait()
        self._write_all(self._take_pending())

    def _take_pending(self) -> dict[str, tuple[Any, Mapping[str, Any]]]:
        held, self._pending = self._pending, {}
        return {_best_name(epoch): (weights, {}) for epoch, weights in held.items()}

    def wait(self) -> None:
        write, self._write = self._write, None
        if write:
            write.result()

    def _write_all(self, items: dict[str, Any]) -> None:
        try:
            for name, (tree, record) in items.items():
                arrays = dict(
                    zip(_leaf_names(tree), jax.device_get(jax.tree.leaves(tree)), strict=True)
                )
                metadata = {**record, _CHECKSUM: _checksum(arrays, record)}
                with _silence_orbax(), _checkpointer() as checkpointer:
                    shared = {key: array.view(_Snapshot) for key, array in arrays.items()}
                    checkpointer.save(
                        self._folder / name, shared, force=True, custom_metadata=metadata
                    )
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            for partial in self._folder.glob("*.orbax-checkpoint-tmp*"):
                shutil.rmtree(partial, ignore_errors=True)
            raise UserError(
                f"Cannot write a checkpoint in {self._folder}: {first_line(error)[:200]}\n"
                "Make room there; the same command then resumes from the last one."
            ) from error

    def _write_and_prune(self, items: dict[str, Any], keep: set[str]) -> None:
        self._write_all(items)
        for path in self._folder.glob("*"):
            if path.name.startswith(("best-", "latest-")) and path.name not in keep:
                shutil.rmtree(path)
        self._last_seconds = time.monotonic() - self._last_start


class _Snapshot(np.ndarray):
    """An array that nothing changes, so that Orbax need not copy it before writing it."""

    def __deepcopy__(self, _: object) -> Any:
        return np.asarray(self)


def _best_name(epoch: int) -> str:
    return f"best-{epoch:05}"


def _snapshot(tree: Any) -> Any:
    """Copies `tree` on one device, because the next step donates the original's buffers."""
    return devices.copied(jax.tree.map(lambda array: array.addressable_data(0), tree))


def _leaf_names(tree: Any) -> list[str]:
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]


def _checksum(arrays: Mapping[str, np.ndarray], record: Mapping[str, Any]) -> int:
    as_stored = json.loads(json.dumps(record))  # Keys become strings, which sort differently.
    crc = zlib.crc32(json.dumps([sorted(arrays), as_stored], sort_keys=True).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, crc)
    return crc


@contextlib.contextmanager
def _silence_orbax() -> Iterator[None]:
    """Suppresses the traceback that Orbax logs for each error before raising it."""

    def is_not_from_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    _ignore_abandoned_io()
    logging.getLogger("absl").addFilter(is_not_from_orbax)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_not_from_orbax)


@functools.cache
def _ignore_abandoned_io() -> None:
    """Hides the tracebacks of reads and writes that outlive a failed one's event loop."""
    original_hook = sys.unraisablehook

    def filtered_hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            original_hook(unraisable)

    sys.unraisablehook = filtered_hook


def _checkpointer() -> ocp.Checkpointer:
    single_process = ocp.options.MultiprocessingOptions(
        primary_host=jax.process_index(),
        active_processes={jax.process_index()},
        barrier_sync_key_prefix=str(jax.process_index()),
    )
    # Weights barely compress, and compressing them would take most of the write time.
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=False, multiprocessing_options=single_process
    )
    return ocp.Checkpointer(handler, multiprocessing_options=single_process)


def _restore(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        # Read directly, because Orbax returns empty metadata for a damaged file.
        record = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]
        with _silence_orbax(), _checkpointer() as checkpointer:
            arrays = checkpointer.restore(path)
        stored = record.pop(_CHECKSUM, None)  # Older checkpoints have none.
        if stored is not None and stored != _checksum(arrays, record):
            raise ValueError("its checksum does not match")
        return arrays, record
    except Exception as error:  # Orbax and TensorStore have no error type in common.
        raise UserError(
            f"The checkpoint {path} is missing or damaged; restore it from a copy. An unfinished "
            f"run starts anew if you delete {path.parent}. "
            f"({str(error)[:200]})"
        ) from error


def _read(path: Path, template: Any) -> tuple[Any, dict[str, Any]]:
    arrays, record = _restore(path)
    shapes, structure = jax.tree.flatten(template)
    expected = {name: leaf.shape for name, leaf in zip(_leaf_names(template), shapes, strict=True)}
    actual = {name: np.shape(array) for name, array in arrays.items()}
    if differing := sorted({name for name, _ in expected.items() ^ actual.items()}):
        raise UserError(
            f"The checkpoint {path} does not fit the model, first at {differing[0]}. "
            "If the model is your own, pass the config file as it was when it was trained."
        )
    return jax.tree.unflatten(structure, [arrays[name] for name in expected]), record
