"""Ranks settings on validation data, and tests whether their differences exceed noise."""

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plantjax.config.schema import Config
from plantjax.core import intervals
from plantjax.core.errors import UserError, first_line, suggestion
from plantjax.core.intervals import Estimate, Score
from plantjax.data.index import FOLD
from plantjax.data.splits import connected_components
from plantjax.runs import scoring
from plantjax.studies import outcomes, records
from plantjax.studies.outcomes import SettingRuns
from plantjax.studies.records import FinishedRun, PhotoKey, Repeat
from plantjax.tasks import TASKS, metrics
from plantjax.tasks.task import Task

SPLIT_TITLES = {"val": "validation", FOLD: "out-of-fold", "test": "test"}
NOISE = "cannot be told from noise"
_GroupedPhotos = tuple[list[PhotoKey], np.ndarray]  # N photos, and the group of each: int [N].


@dataclasses.dataclass
class Scores:
    """One setting's scores on one split."""

    by_metric: dict[str, list[Score]]  # One for each seed.
    mean: Estimate
    is_paired: bool  # Whether it was scored on the same photos as the baseline.
    leaks: bool  # Whether leaked photos count, because too few others were left.
    difference: Estimate | None = None
    verdict: str = ""


@dataclasses.dataclass
class Row:
    """One setting in the comparison table."""

    name: str
    values: Mapping[str, Any]
    statuses: collections.Counter[str]
    records: list[FinishedRun]  # The finished runs.
    ranked: Scores | None = None  # On the ranking split: val, or out-of-fold.
    test: Scores | None = None

    @property
    def is_complete(self) -> bool:
        """Whether every run finished. If not, the mean has survivorship bias and is not ranked."""
        return len(self.records) == self.statuses.total()

    @property
    def is_comparable(self) -> bool:
        """Whether it is complete and was scored on the same photos as the baseline."""
        return self.is_complete and self.ranked is not None and self.ranked.is_paired

    @property
    def training_seconds(self) -> float:
        return statistics.fmean(record.training_seconds for record in self.records)


@dataclasses.dataclass(frozen=True)
class Comparison:
    metric: str
    split: str
    rows: list[Row]  # The best first.
    baseline: Row
    winner: Row | None
    notes: list[str]

    @property
    def changes(self) -> list[dict[str, Any]]:
        """For each row, the values of the config keys that differ between settings."""
        configs = [row.values for row in self.rows]
        keys = dict.fromkeys(key for values in configs for key in values)
        differing = [key for key in keys if len({values.get(key) for values in configs}) > 1]
        return [{key: values.get(key, "") for key in differing} for values in configs]


def ranking_split(config: Config) -> str:
    return FOLD if config.data.folds else "val"


def ranking_metric(config: Config, requested: str = "") -> str:
    task = TASKS[config.task]
    known = [name for name in metrics.ranking(task) if task.metrics[name].range]
    if requested and requested not in known:
        raise UserError(
            f"--metric {requested} cannot rank these runs. {suggestion(requested, known)}"
        )
    # Even if the loss selects the best epoch, settings are ranked on the task's main metric.
    select_by = config.train.select_by
    return requested or (select_by if select_by in known and select_by != "loss" else known[0])


def compare(
    settings: Sequence[SettingRuns], metric: str = "", *, shared: bool = False
) -> Comparison:
    """The first setting is the baseline. With `shared`, only photos common to all are scored."""
    rows, notes = [], list[str]()
    for name, folders, values in settings:
        ended = {folder: outcomes.read(folder) for folder in folders}
        finished = [FinishedRun(f) for f in folders if ended[f].status == "finished"]
        if len({record.manifest.format_version for record in finished}) > 1:
            raise UserError(
                f"Some runs of the setting {name} are from an earlier plantjax, so they are not "
                "repeats of the others. Pass the runs' own folders to `compare`."
            )
        statuses = collections.Counter[str](status for status, _ in ended.values())
        rows.append(Row(name, values, statuses, finished))
        notes += dict.fromkeys(
            f"{name} {status}: {first_line(text)}" for status, text in ended.values() if text
        )
    baseline, started = rows[0], [row for row in rows if row.records]
    if not started:
        return Comparison(metric, "val", rows, baseline, None, notes)
    config = started[0].records[0].config
    if len(tasks := {row.records[0].config.task for row in started}) > 1:
        raise UserError(f"These runs have different tasks: {' and '.join(sorted(tasks))}.")
    metric = ranking_metric(config, metric)
    on_folds = all(ranking_split(row.records[0].config) == FOLD for row in started)
    split = FOLD if on_folds else "val"

    val_scores = _score_rows(started, baseline, split, metric, shared)
    for row, scores in zip(started, val_scores, strict=True):
        row.ranked = scores
    sign = TASKS[config.task].metrics[metric].better

    def rank(row: Row) -> float:
        return -sign * row.ranked.mean.value if row.ranked and row.is_comparable else math.inf

    rows.sort(key=rank)
    # Test scores are withheld until the last trial ends, so that they cannot steer the sweep.
    all_trials_ended = not any(row.statuses["unfinished"] for row in rows)
    winner = rows[0] if rows[0].is_comparable and all_trials_ended else None
    if winner:
        tested = [row for row in started if row is winner or (row is baseline and row.is_complete)]
        test_scores = _score_rows(tested, baseline, "test", metric, shared)
        for row, scores in zip(tested, test_scores, strict=True):
            row.test = scores
    notes += _caveats(started, baseline, split, shared)
    return Comparison(metric, split, rows, baseline, winner, notes)


def _score_rows(
    rows: Sequence[Row], baseline: Row, split: str, metric: str, shared: bool
) -> list[Scores | None]:
    by_row = [records.repeats(row.records, split) for row in rows]
    if shared:
        common = set.intersection(*(set(r.predictions) for r in itertools.chain(*by_row)))
        by_row = [[repeat.restricted_to(common) for repeat in repeats] for repeats in by_row]
    # The first complete setting defines the photos on which the others are paired.
    complete = [repeats for repeats, row in zip(by_row, rows, strict=True) if row.is_complete]
    photos = set(complete[0][0].predictions if complete else ())

    def is_paired(repeats: Sequence[Repeat]) -> bool:
        return all(repeat.predictions.keys() == photos for repeat in repeats)

    pairing = _grouped([r for repeats in filter(is_paired, by_row) for r in repeats], photos)
    task = rows[0].records[0].task
    row_scores = [_score_setting(r, metric, pairing if is_paired(r) else None) for r in by_row]
    base = row_scores[0] if rows[0] is baseline and baseline.is_complete else None
    others = [
        (row, scores)
        for row, scores in zip(rows, row_scores, strict=True)
        if row is not baseline and row.is_complete and scores and scores.is_paired
    ]
    if not base or not base.is_paired:
        return row_scores
    for row, scores in others:
        runs = scores.by_metric[metric], base.by_metric[metric]
        scores.difference = intervals.difference(*runs, metrics.range_of(task, metric), len(others))
        scores.verdict = _verdict(scores.difference, task, metric, [row, baseline])
    return row_scores


def _has_single_seed(rows: Sequence[Row]) -> bool:
    """Whether results depend on the seed, but each setting was run with only one."""
    seeded = [row.records for row in rows if row.records[0].depends_on_seed]
    return bool(seeded) and all(len({run.config.seed for run in runs}) == 1 for runs in seeded)


def _grouped(repeats: Sequence[Repeat], photos: Collection[PhotoKey]) -> _GroupedPhotos:
    """Photos that are linked in any of the runs share a jackknife group."""
    keys = sorted(photos)
    links = [{link for r in repeats for link in r.predictions[key][0].links} for key in keys]
    return keys, connected_components.linked_ids(links)


def _score_setting(
    repeats: Sequence[Repeat], metric: str, paired: _GroupedPhotos | None
) -> Scores | None:
    if not all(repeat.predictions for repeat in repeats):
        return None
    by_seed = []
    for repeat in repeats:
        photos, groups = paired or _grouped([repeat], repeat.predictions)
        rows = [repeat.predictions[photo][1] for photo in photos]
        by_seed.append(scoring.jackknife(repeat.record.task, rows, groups))
    if not all(metric in scores for scores in by_seed):
        raise UserError(f"{repeats[0].record.folder.name} has no {metric} for each photo.")
    names = [name for name in by_seed[0] if all(name in scores for scores in by_seed)]
    by_metric = {name: [scores[name] for scores in by_seed] for name in names}
    runs, limits = by_metric[metric], metrics.range_of(repeats[0].record.task, metric)
    leaks = any(sample.leak for repeat in repeats for sample, _ in repeat.predictions.values())
    if all(repeat.predictions.keys() == repeats[0].predictions.keys() for repeat in repeats):
        return Scores(by_metric, intervals.mean(runs, limits), bool(paired), leaks)
    mean = Estimate(sum(run.value for run in runs) / len(runs), None)
    return Scores(by_metric, mean, is_paired=False, leaks=leaks)


def _verdict(difference: Estimate, task: Task, metric: str, rows: Sequence[Row]) -> str:
    if not difference.interval:
        return f"{NOISE}: the photos are all of one group"
    low, high = difference.interval
    if low <= 0 <= high:
        return NOISE
    word = "better" if task.metrics[metric].better * difference.value > 0 else "worse"
    return f"{word} in this run, but one seed can be luck" if _has_single_seed(rows) else word


def _caveats(rows: Sequence[Row], baseline: Row, split: str, shared: bool) -> Iterator[str]:
    def photos(row: Row, name: str) -> set[PhotoKey]:
        return {photo for r in records.repeats(row.records, name) for photo in r.predictions}

    complete = [row for row in rows if row.is_complete]
    if not baseline.is_complete:
        yield "The baseline has runs that did not finish, so nothing is compared with it."
    for name in (split, "test"):
        reference = photos(complete[0], name) if complete else set()
        for row in complete[1:]:
            if (row_photos := photos(row, name)) != reference:
                yield (
                    f"{row.name} has different {SPLIT_TITLES[name]} photos from "
                    f"{complete[0].name}: {len(row_photos & reference):,} of its "
                    f"{len(row_photos):,} are the same. "
                    + (
                        "Only those that all runs have are scored."
                        if shared
                        else "Their scores on them are not compared; `compare --shared` takes "
                        "the photos that all runs have."
                    )
                )
    automatic = [r for row in rows for r in row.records if r.config.train.precision == "auto"]
    if len(precisions := {record.manifest.devices["precision"] for record in automatic}) > 1:
        yield (
            f"These runs were trained in {' and '.join(sorted(precisions))}, by their hardware. "
            "Set train.precision to compare them in one."
        )
    if len({record.manifest.format_version for row in rows for record in row.records}) > 1:
        yield "Some runs are from an earlier plantjax, which resized their photos differently."
    if len(complete) > 1 and _has_single_seed(complete):
        yield "With one seed, the intervals leave out the spread between seeds. Use three or more."
    if complete and (leaks := sum(bool(s.leak) for s, _ in complete[0].records[0].scored(split))):
        yield (
            f"{leaks:,} {SPLIT_TITLES[split]} photos leak, and too few others are left to rank on. "
            "The leaking scores favour memorisation."
        )
    elif any(record.result["validation_leaks"] for row in complete for record in row.records):
        yield "Best epochs were chosen on validation photos that leak, and the curves include them."
    if split != FOLD and len({row.records[0].config.data.test_views for row in rows}) > 1:
        yield "Validation uses the centre view, so it cannot show data.test_views. Use --folds."
