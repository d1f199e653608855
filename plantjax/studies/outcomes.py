"""A sweep's folder: the list of its trials, and how each has ended."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from plantjax.config import values
from plantjax.config.schema import Config
from plantjax.core import storage
from plantjax.core.errors import UserError
from plantjax.runs.folder import RunFolder

Status = Literal["finished", "diverged", "failed", "unfinished"]
STATUSES: tuple[Status, ...] = ("finished", "diverged", "failed", "unfinished")
REPEATS = ("seed", "data.fold")  # The keys in which the runs of one setting differ.
_LISTING = "sweep.json"


class Outcome(NamedTuple):
    status: Status
    message: str = ""


class Runs(NamedTuple):
    """The runs of one setting, which differ only in seed and fold."""

    name: str
    folders: Sequence[RunFolder]
    values: Mapping[str, Any]  # Its config by dotted name, with lists as text.

    @classmethod
    def of(cls, name: str, folders: Sequence[RunFolder], config: Config) -> "Runs":
        flat = values.flat(config).items()
        own = {key: values.value_text(v) if isinstance(v, tuple | list) else v for key, v in flat}
        return cls(name, folders, {key: v for key, v in own.items() if key not in REPEATS})


def log_of(run: RunFolder) -> Path:
    return run.path.with_name(f"{run.path.name}.log")


def of(run: RunFolder) -> Outcome:
    if run.result.exists():
        return Outcome("finished")
    if not (path := _stopped(run)).exists():
        return Outcome("unfinished")
    outcome = Outcome(**json.loads(path.read_bytes()))
    # Deleting a trial's folder asks for it to be run again.
    return outcome if outcome.status == "failed" or run.path.exists() else Outcome("unfinished")


def record(run: RunFolder, outcome: Outcome) -> None:
    if outcome.status in ("diverged", "failed"):
        storage.write_json(_stopped(run), outcome._asdict())
    else:
        _stopped(run).unlink(missing_ok=True)


def is_sweep(folder: Path) -> bool:
    return (folder / _LISTING).is_file()


def check_usable(folder: Path) -> None:
    # Another shard may have just begun here.
    others = folder.exists() and (
        not folder.is_dir() or any(not name.startswith(_LISTING) for name in os.listdir(folder))
    )
    if others and not is_sweep(folder):
        raise UserError(f"{folder} holds something other than a sweep. Pass another --workdir.")


def lock_of(folder: Path) -> Path:
    """Held while a shard writes the files that all shards write."""
    return folder / f"{_LISTING}.lock"


def write_listing(folder: Path, settings: Sequence[Runs]) -> None:
    root = folder.absolute()
    listed = [
        {
            "name": name,
            "trials": [run.path.relative_to(root).as_posix() for run in runs],
            "config": config,
        }
        for name, runs, config in settings
    ]
    storage.write_json(folder / _LISTING, {"settings": listed})


def read_listing(folder: Path) -> list[Runs]:
    try:
        return [
            Runs(own["name"], [RunFolder(folder / trial) for trial in own["trials"]], own["config"])
            for own in json.loads((folder / _LISTING).read_bytes())["settings"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder / _LISTING} is damaged. Run the sweep's command again."
        ) from error


def _stopped(run: RunFolder) -> Path:
    # Beside the run folder, which a trial that fails early has not made.
    return run.path.with_name(f"{run.path.name}.stopped.json")
