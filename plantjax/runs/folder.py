"""Reads and writes the files of a run folder. Opening a run never executes code from it."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from plantjax.core import csv_files, storage
from plantjax.core.errors import Diverged, UserError
from plantjax.data.index import Sample
from plantjax.data.splits.ancestry import NO_SIGNATURES, Ancestry, Grouping
from plantjax.runs import migrations
from plantjax.runs.manifest import FORMAT_VERSION, Manifest
from plantjax.tasks import TASKS

_SPLIT_COLUMNS = (
    "file",
    "split",
    "group",
    "sha256",
    "target",
    "given_split",
    "subset",
    "target_sha256",
    "alike",
    "leak",
    "source",
    "inferred",
)
_LINK_KINDS = ("group", "content", "source", "guess")
_SEGMENTER = "segmenter"
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)  # The path as the user typed it, for messages.
        self.path = Path(path).expanduser().absolute()
        self.manifest = self.path / "config.json"
        self.split = self.path / "split.csv"
        self.ancestry = self.path / "ancestry.json"
        self.signatures = self.path / "signatures.npz"
        self.groups = self.path / "groups"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.predictions = self.path / "predictions.csv"
        self.report = self.path / "report.html"
        self.result = self.path / "result.json"  # Written last: it marks the run as finished.
        self.diverged = self.path / "diverged.json"  # Replaces the result if the run diverged.
        self.skipped = self.path / "skipped.csv"
        self.tensorboard = self.path / "tensorboard"

    def segmenter(self) -> "RunFolder":
        """Returns the nested run folder of a counting run's segmenter."""
        inner = RunFolder(self.path / _SEGMENTER)
        inner.name = os.path.join(self.name, _SEGMENTER)
        return inner

    def is_empty(self, *, except_segmenter: bool = False) -> bool:
        ignored = {_LOCK, self.manifest.name + storage.PARTIAL}
        ignored |= {_SEGMENTER, _SEGMENTER + storage.PARTIAL} if except_segmenter else set()
        return not self.path.exists() or (
            self.path.is_dir() and set(os.listdir(self.path)) <= ignored
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Stops a second process from training here. The OS frees the lock if this one dies."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another run is training in {self.name}. Wait for it, or pass another --workdir."
            ) from None
        except OSError as error:
            raise UserError(
                f"Cannot write in {self.name}: {error.strerror}. Pass another --workdir."
            ) from error
        with held:
            yield

    def write_manifest(self, manifest: Manifest) -> None:
        storage.write_json(self.manifest, dataclasses.asdict(manifest))

    def read_manifest(self) -> Manifest:
        try:
            stored = json.loads(self.manifest.read_bytes())
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise UserError(
                    f"{self.name} has format {version}, and this plantjax reads up to "
                    f"{FORMAT_VERSION}. Upgrade plantjax."
                )
            if (task := stored["config"]["task"]) not in TASKS:
                raise UserError(
                    f"{self.name} was trained for your own task {task!r}. A run folder holds no "
                    "code, so pass the config file that defines it: --config FILE, or in Python "
                    "plantjax.load(run, FILE)."
                )
            return Manifest.from_json(migrations.manifest(stored))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.name} is not a run folder: it has no config.json that plantjax can read. "
                "A new run needs a new or empty folder."
            ) from error

    def write_split(self, samples: Sequence[Sample]) -> None:
        csv_files.write_records(self.split, _SPLIT_COLUMNS, map(vars, samples))

    def read_split(self) -> list[Sample]:
        try:
            return [Sample(**row) for row in csv_files.read_records(self.split)]
        except (OSError, TypeError, AttributeError) as error:
            raise _damaged(self.split) from error

    def write_ancestry(self, ancestry: Ancestry, own_groups: str) -> None:
        """Also copies each groups file, so that new photos can be checked against it later."""
        current = Grouping(own_groups, own_groups if os.path.isfile(own_groups) else "")
        groupings = [current, *ancestry.groupings] if own_groups else ancestry.groupings
        copies = [(g.source, g.copy and self._copy_groups_file(Path(g.copy))) for g in groupings]
        stored = {"groupings": list(dict.fromkeys(copies)), "selected": sorted(ancestry.selected)}
        for kind in _LINK_KINDS:
            stored[kind] = sorted(name for link_kind, name in ancestry.links if link_kind == kind)
        if any(stored.values()):
            storage.write_json(self.ancestry, stored)

    def write_signatures(self, own: np.ndarray, ancestors: np.ndarray) -> None:
        """Stores the signatures, uint8 [N, 32, 32], of this and earlier runs' training photos."""
        with storage.atomic_write(self.signatures) as file:
            np.savez(file.buffer, own=own, ancestors=ancestors)

    def _read_signatures(self, key: str) -> np.ndarray:
        try:
            with np.load(self.signatures, allow_pickle=False) as stored:
                return stored[key]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise _damaged(self.signatures) from error

    def _copy_groups_file(self, original: Path) -> str:
        """Copies a groups file into the run folder, and returns the name of the copy."""
        name = f"{hashlib.sha256(original.read_bytes()).hexdigest()[:16]}{original.suffix}"
        self.groups.mkdir(exist_ok=True)
        shutil.copyfile(original, self.groups / name)
        return name

    def read_ancestry(self, manifest: Manifest) -> Ancestry:
        """Reads what earlier runs trained on, and the groupings that they and this run used."""
        if not manifest.has_ancestors and not self.ancestry.exists():
            return Ancestry()
        try:
            stored = json.loads(self.ancestry.read_bytes())
            return Ancestry(
                frozenset((kind, name) for kind in _LINK_KINDS for name in stored.get(kind, ())),
                frozenset(stored["selected"]),
                tuple(
                    Grouping(source, copy and str(self.groups / Path(copy).name))
                    for source, copy in stored["groupings"]
                ),
                self._read_signatures("ancestors") if self.signatures.exists() else NO_SIGNATURES,
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(self.ancestry) from error

    def read_full_ancestry(self, manifest: Manifest) -> Ancestry:
        """Reads what this run and the runs that it builds on were trained on."""
        samples = self.read_split()
        if manifest.format_version > 1 or self.signatures.exists():
            signatures = self._read_signatures("own")
        else:
            trained = [sample for sample in samples if sample.split == "train"]
            signatures = migrations.recompute_signatures(
                trained, Path(self.read_outcome()["data_root"])
            )
        return self.read_ancestry(manifest) | Ancestry.of_run(samples, signatures)

    def write_metrics(self, epochs: Sequence[Mapping[str, Any]]) -> None:
        with storage.atomic_write(self.metrics) as file:
            file.writelines(json.dumps(epoch) + "\n" for epoch in epochs)

    def read_predictions(self) -> list[dict[str, str]]:
        try:
            return csv_files.read_records(self.predictions)
        except (OSError, AttributeError) as error:
            raise _damaged(self.predictions) from error

    def read_result(self) -> dict[str, Any]:
        self.raise_if_diverged()
        if not self.result.exists():
            raise UserError(f"{self.name} has not finished. Run its command again to resume it.")
        return migrations.result(_read_json(self.result))

    def read_outcome(self) -> dict[str, Any]:
        """Like `read_result`, but a diverged run gives `best_epoch`, `val` and `data_root`."""
        if self.diverged.exists() and (outcome := _read_json(self.diverged))["best_epoch"]:
            return outcome
        return self.read_result()

    def raise_if_diverged(self) -> None:
        if self.diverged.exists():
            raise Diverged(_read_json(self.diverged)["message"])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is missing or damaged; restore it from a copy.")
