"""Reads finished runs and their per-photo predictions, for comparing them."""

import collections
import dataclasses
import functools
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from plantjax.config import schema, values
from plantjax.core.errors import UserError
from plantjax.data.index import FOLD, Sample
from plantjax.data.splits import leaks
from plantjax.runs.folder import RunFolder
from plantjax.studies import outcomes
from plantjax.studies.outcomes import SettingRuns
from plantjax.training import unused_keys

# Matches photos across runs whatever their names: content hash, target, and index among copies.
PhotoKey = tuple[str, str, int]
# Each photo's sample and its row of predictions.csv.
Predictions = dict[PhotoKey, tuple[Sample, Mapping[str, str]]]


class FinishedRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.manifest = folder, folder.read_manifest()
        self.result, self.config = folder.read_result(), self.manifest.config
        self.task = self.manifest.build_task()

    @functools.cached_property
    def _scored(self) -> list[tuple[Sample, Mapping[str, str]]]:
        rows = {row["file"]: row for row in self.folder.read_predictions()}
        return [(s, rows[s.file]) for s in self.folder.read_split() if s.file in rows]

    def scored(self, split: str) -> list[tuple[Sample, Mapping[str, str]]]:
        """Returns the samples that count in the split's score, each with its prediction."""
        rows = {sample: row for sample, row in self._scored if sample.split == split}
        return [(sample, rows[sample]) for sample in leaks.headline(list(rows))]

    @property
    def depends_on_seed(self) -> bool:
        return unused_keys.takes_steps(self.config, self.result["epochs"])

    def curve(self, metric: str) -> list[float]:
        lines = self.folder.metrics.read_text().splitlines()
        return [json.loads(line)["val"][metric] for line in lines]

    @property
    def training_seconds(self) -> float:
        """Excludes decoding and compiling, which only the first of similar trials pays for."""
        return sum(self.result["seconds"].get(name, 0) for name in ("train", "validate"))


@dataclasses.dataclass(frozen=True)
class Repeat:
    """The predictions of one run or, in cross-validation, of all the folds of one seed."""

    record: FinishedRun
    predictions: Predictions

    def restricted_to(self, photos: Collection[PhotoKey]) -> "Repeat":
        return Repeat(self.record, {k: v for k, v in self.predictions.items() if k in photos})


def repeats(records: Sequence[FinishedRun], split: str) -> list[Repeat]:
    grouped = collections.defaultdict(list)
    for i, record in enumerate(records):
        grouped[record.config.seed if split == FOLD else i].append(record)
    return [Repeat(group[0], _predictions(group, split)) for group in grouped.values()]


def _predictions(records: Sequence[FinishedRun], split: str) -> Predictions:
    seen, predictions = collections.Counter[tuple[str, str]](), {}
    for record in records:
        # The same mask file is a different target if it is decoded differently.
        encoding = record.manifest.build_target().describe_encoding()
        for sample, row in record.scored(split):
            key = sample.sha256, (sample.target_sha256 + encoding) or sample.target
            predictions[*key, seen[key]] = sample, row
            seen[key] += 1
    return predictions


def _recipe(record: FinishedRun) -> dict[str, Any]:
    """Returns what affects a run's result, other than its seed and fold."""
    keys = schema.keys()
    flat = {
        key: value
        for key, value in values.flat(record.config).items()
        if key not in outcomes.REPEAT_KEYS and (key not in keys or keys[key].role != "machine")
    }
    manifest = record.manifest
    return flat | {"data.path": manifest.data["fingerprint"], "format": manifest.format_version}


def settings(paths: Sequence[str]) -> list[SettingRuns]:
    """Reads sweeps and single runs. Runs that differ only in seed or fold form one setting."""
    groups: list[SettingRuns | list[FinishedRun]] = []
    for path in {Path(path).expanduser().resolve(): path for path in paths}.values():
        if outcomes.is_sweep(Path(path).expanduser()):
            groups += outcomes.read_listing(Path(path).expanduser())
            continue
        record = FinishedRun(RunFolder(path))
        matches = (
            group for group in groups if isinstance(group, list) and _is_repeat(record, group)
        )
        if match := next(matches, None):
            match.append(record)
        else:
            groups.append([record])
    if len(groups) == 1 and len(paths) == 1 and isinstance(groups[0], list):
        raise UserError("Give two runs or more, with the baseline first, or a sweep's folder.")
    return [group if isinstance(group, SettingRuns) else _as_setting(group) for group in groups]


def _is_repeat(record: FinishedRun, others: Sequence[FinishedRun]) -> bool:
    taken = {(other.config.seed, other.config.data.fold) for other in others}
    is_new = (record.config.seed, record.config.data.fold) not in taken
    return is_new and _recipe(record) == _recipe(others[0])


def _as_setting(records: Sequence[FinishedRun]) -> SettingRuns:
    more = f" and {len(records) - 1} more" if len(records) > 1 else ""
    folders = [record.folder for record in records]
    return SettingRuns.from_config(folders[0].name + more, folders, records[0].config)
