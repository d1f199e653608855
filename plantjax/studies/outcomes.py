"""The bookkeeping in a sweep's folder: the list of trials, and how each one ended."""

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
REPEAT_KEYS = ("seed", "data.fold")  # The runs of one setting differ only in these keys.
_LISTING = "sweep.json"


class Outcome(NamedTuple):
    status: Status
    message: str = ""


class SettingRuns(NamedTuple):
    """The runs of one setting, which differ only in seed and fold."""

    name: str
    folders: Sequence[RunFolder]
    values: Mapping[str, Any]  # The flattened config, with lists as text.

    @classmethod
    def from_config(cls, name: str, folders: Sequence[RunFolder], config: Config) -> "SettingRuns":
        flat = values.flat(config).items()
        as_text = {
            key: values.value_text(v) if isinstance(v, tuple | list) else v for key, v in flat
        }
        return cls(name, folders, {key: v for key, v in as_text.items() if key not in REPEAT_KEYS})


def log_path(run: RunFolder) -> Path:
    return run.path.with_name(f"{run.path.name}.log")


def read(run: RunFolder) -> Outcome:
    if run.result.exists():
        return Outcome("finished")
    if not (path := _outcome_path(run)).exists():
        return Outcome("unfinished")
    outcome = Outcome(**json.loads(path.read_bytes()))
    # The user can rerun a diverged trial by deleting its folder.
    return outcome if outcome.status == "failed" or run.path.exists() else Outcome("unfinished")


def write(run: RunFolder, outcome: Outcome) -> None:
    if outcome.status in ("diverged", "failed"):
        storage.write_json(_outcome_path(run), outcome._asdict())
    else:
        _outcome_path(run).unlink(missing_ok=True)


def is_sweep(folder: Path) -> bool:
    return (folder / _LISTING).is_file()


def check_usable(folder: Path) -> None:
    # Another shard may have just started here, and created only the lock or a partial listing.
    has_other_files = folder.exists() and (
        not folder.is_dir() or any(not name.startswith(_LISTING) for name in os.listdir(folder))
    )
    if has_other_files and not is_sweep(folder):
        raise UserError(f"{folder} holds something other than a sweep. Pass another --workdir.")


def lock_path(folder: Path) -> Path:
    """Returns the lock that a shard holds while it writes the files that all shards share."""
    return folder / f"{_LISTING}.lock"


def write_listing(folder: Path, settings: Sequence[SettingRuns]) -> None:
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


def read_listing(folder: Path) -> list[SettingRuns]:
    try:
        return [
            SettingRuns(
                entry["name"],
                [RunFolder(folder / trial) for trial in entry["trials"]],
                entry["config"],
            )
            for entry in json.loads((folder / _LISTING).read_bytes())["settings"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder / _LISTING} is damaged. Run the sweep's command again."
        ) from error


def _outcome_path(run: RunFolder) -> Path:
    # It lies beside the run folder, because a trial can fail before it creates that folder.
    return run.path.with_name(f"{run.path.name}.stopped.json")
