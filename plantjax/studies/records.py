"""What finished runs answered on each photo, read back for comparing them."""

import collections
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from plantjax.config import schema, values
from plantjax.core.errors import UserError
from plantjax.data.index import FOLD, Sample
from plantjax.data.splits import leaks
from plantjax.runs.folder import RunFolder
from plantjax.studies import outcomes
from plantjax.studies.outcomes import Runs
from plantjax.training import unused_keys

# A photo's content, its truth, and which of several identical ones it is. Names do not matter.
Identity = tuple[str, str, int]
Answers = dict[Identity, tuple[Sample, Mapping[str, str]]]  # With the row of predictions.csv.


class Record:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.manifest = folder, folder.read_manifest()
        self.result, self.config = folder.read_result(), self.manifest.config
        self.task = self.manifest.build_task()

    @functools.cached_property
    def _scored(self) -> list[tuple[Sample, Mapping[str, str]]]:
        rows = {row["file"]: row for row in self.folder.read_predictions()}
        return [(s, rows[s.file]) for s in self.folder.read_split() if s.file in rows]

    def scored(self, split: str) -> list[tuple[Sample, Mapping[str, str]]]:
        """The photos that count in the split's score."""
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
        """Without decoding and compiling, which only the first of similar trials pays for."""
        return sum(self.result["seconds"].get(name, 0) for name in ("train", "validate"))


@dataclasses.dataclass(frozen=True)
class Repeat:
    """One run's answers, or on folds those of a seed's runs together."""

    record: Record
    answers: Answers


def repeats(records: Sequence[Record], split: str) -> list[Repeat]:
    together = collections.defaultdict(list)
    for i, record in enumerate(records):
        together[record.config.seed if split == FOLD else i].append(record)
    return [Repeat(own[0], _answers(own, split)) for own in together.values()]


def _answers(records: Sequence[Record], split: str) -> Answers:
    seen, answers = collections.Counter[tuple[str, str]](), {}
    for record in records:
        # The same mask, read another way, is another truth.
        encoding = record.manifest.build_target().describe_encoding()
        for sample, row in record.scored(split):
            key = sample.sha256, (sample.target_sha256 + encoding) or sample.target
            answers[*key, seen[key]] = sample, row
            seen[key] += 1
    return answers


def recipe(record: Record) -> dict[str, Any]:
    """What makes a run's setting: all that bears on its result, but for seed and fold."""
    keys = schema.keys()
    flat = {
        key: value
        for key, value in values.flat(record.config).items()
        if key not in outcomes.REPEATS and (key not in keys or keys[key].role != "machine")
    }
    return flat | {"data.path": record.manifest.data["fingerprint"]}


def settings(paths: Sequence[str]) -> list[Runs]:
    """A sweep's own, and other runs joined where they differ only in seed and fold."""
    found: list[Runs | list[Record]] = []
    for path in {Path(path).expanduser().resolve(): path for path in paths}.values():
        if outcomes.is_sweep(Path(path).expanduser()):
            found += outcomes.read_listing(Path(path).expanduser())
            continue
        record = Record(RunFolder(path))
        others = (own for own in found if isinstance(own, list) and _is_repeat(record, own))
        if joined := next(others, None):
            joined.append(record)
        else:
            found.append([record])
    if len(found) == 1 and len(paths) == 1 and isinstance(found[0], list):
        raise UserError("Give two runs or more, with the baseline first, or a sweep's folder.")
    return [own if isinstance(own, Runs) else _named(own) for own in found]


def _is_repeat(record: Record, others: Sequence[Record]) -> bool:
    taken = {(other.config.seed, other.config.data.fold) for other in others}
    is_new = (record.config.seed, record.config.data.fold) not in taken
    return is_new and recipe(record) == recipe(others[0])


def _named(records: Sequence[Record]) -> Runs:
    more = f" and {len(records) - 1} more" if len(records) > 1 else ""
    folders = [record.folder for record in records]
    return Runs.of(folders[0].name + more, folders, records[0].config)
