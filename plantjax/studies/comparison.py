"""Ranks settings on validation data, and tests whether their differences exceed noise."""

import collections
import dataclasses
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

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
        run_outcomes = list(map(outcomes.read, folders))
        finished = [
            FinishedRun(f)
            for f, outcome in zip(folders, run_outcomes, strict=True)
            if outcome.status == "finished"
        ]
        rows.append(
            Row(
                name,
                values,
                collections.Counter(outcome.status for outcome in run_outcomes),
                finished,
            )
        )
        notes += dict.fromkeys(
            f"{name} {outcome.status}: {first_line(outcome.message)}"
            for outcome in run_outcomes
            if outcome.message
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

    for row, scores in zip(
        started, _score_rows(started, baseline, split, metric, shared), strict=True
    ):
        row.ranked = scores
    sign = TASKS[config.task].metrics[metric].better
    signed_scores = {
        id(row): sign * row.ranked.mean.value
        for row in started
        if row.is_complete and row.ranked and row.ranked.is_paired
    }
    rows = sorted(
        rows, key=lambda row: (id(row) not in signed_scores, -signed_scores.get(id(row), 0))
    )
    # Test scores are withheld until the last trial ends, so that they cannot steer the sweep.
    all_trials_ended = not any(row.statuses["unfinished"] for row in rows)
    winner = rows[0] if signed_scores and all_trials_ended else None
    if winner:
        tested = [row for row in started if row is winner or (row is baseline and row.is_complete)]
        for row, scores in zip(
            tested, _score_rows(tested, baseline, "test", metric, shared), strict=True
        ):
            row.test = scores
    notes += _caveats(started, baseline, split, shared)
    return Comparison(metric, split, rows, baseline, winner, notes)


def _score_rows(
    rows: Sequence[Row], baseline: Row, split: str, metric: str, shared: bool
) -> list[Scores | None]:
    repeats = [records.repeats(row.records, split) for row in rows]
    if shared:
        common = set.intersection(
            *(set(repeat.predictions) for row_repeats in repeats for repeat in row_repeats)
        )
        repeats = [
            [_restricted_to(repeat, common) for repeat in row_repeats] for row_repeats in repeats
        ]
    # The first complete setting defines the photos on which the others are paired.
    reference = next(
        (row_repeats for row_repeats, row in zip(repeats, rows, strict=True) if row.is_complete), []
    )
    photos = sorted(reference[0].predictions) if reference else []
    reference_photos = set(photos)
    is_paired = [
        all(repeat.predictions.keys() == reference_photos for repeat in row_repeats)
        for row_repeats in repeats
    ]
    paired = [
        repeat
        for row_repeats, pairs in zip(repeats, is_paired, strict=True)
        if pairs
        for repeat in row_repeats
    ]
    groups = _groups(paired, photos)

    task = rows[0].records[0].task
    row_scores = [
        _score_setting(row_repeats, metric, (photos, groups) if pairs else None)
        for row_repeats, pairs in zip(repeats, is_paired, strict=True)
    ]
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
        scores.verdict = _verdict(
            scores.difference, task, metric, _has_single_seed([row, baseline])
        )
    return row_scores


def _has_single_seed(rows: Sequence[Row]) -> bool:
    """Whether results depend on the seed, but each setting was run with only one."""
    seeded = [row.records for row in rows if row.records[0].depends_on_seed]
    return bool(seeded) and all(len({run.config.seed for run in runs}) == 1 for runs in seeded)


def _restricted_to(repeat: Repeat, photos: Collection[PhotoKey]) -> Repeat:
    kept = {
        photo: prediction for photo, prediction in repeat.predictions.items() if photo in photos
    }
    return Repeat(repeat.record, kept)


def _groups(repeats: Sequence[Repeat], photos: Sequence[PhotoKey]) -> Any:
    """Returns jackknife groups, int [N]. Photos linked in any of the runs share a group."""
    return connected_components.numbered(
        [
            {link for repeat in repeats for link in repeat.predictions[photo][0].links}
            for photo in photos
        ]
    )


def _score_setting(
    repeats: Sequence[Repeat], metric: str, paired: tuple[Sequence[PhotoKey], Any] | None
) -> Scores | None:
    if not all(repeat.predictions for repeat in repeats):
        return None
    by_seed = []
    for repeat in repeats:
        photos, groups = paired or (
            run_photos := sorted(repeat.predictions),
            _groups([repeat], run_photos),
        )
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


def _verdict(difference: Estimate, task: Task, metric: str, has_single_seed: bool) -> str:
    if not difference.interval:
        return f"{NOISE}: the photos are all of one group"
    low, high = difference.interval
    if low <= 0 <= high:
        return NOISE
    word = "better" if task.metrics[metric].better * difference.value > 0 else "worse"
    return f"{word} in this run, but one seed can be luck" if has_single_seed else word


def _caveats(rows: Sequence[Row], baseline: Row, split: str, shared: bool) -> Iterator[str]:
    def photos(row: Row, name: str) -> set[PhotoKey]:
        return {
            photo for repeat in records.repeats(row.records, name) for photo in repeat.predictions
        }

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
