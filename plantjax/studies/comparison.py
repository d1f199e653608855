"""Ranks settings on validation, and tells their differences from noise."""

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
from plantjax.studies.outcomes import Runs
from plantjax.studies.records import Identity, Record, Repeat
from plantjax.tasks import TASKS, metrics
from plantjax.tasks.task import Task

SPLIT_WORDS = {"val": "validation", FOLD: "out-of-fold", "test": "test"}
NOISE = "cannot be told from noise"


@dataclasses.dataclass
class Scores:
    """A setting on one split."""

    by_metric: dict[str, list[Score]]  # One for each seed.
    mean: Estimate
    is_paired: bool  # Whether it has the baseline's photos.
    leaks: bool  # Whether too few were free of leaks, so that all count.
    difference: Estimate | None = None
    verdict: str = ""


@dataclasses.dataclass
class Row:
    name: str
    values: Mapping[str, Any]
    statuses: collections.Counter[str]
    records: list[Record]  # The finished runs.
    ranked: Scores | None = None
    test: Scores | None = None

    @property
    def is_whole(self) -> bool:
        """If it is not, its mean is that of the lucky runs, and is neither ranked nor compared."""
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
        """For each row, its values of the keys in which the settings differ."""
        flat = [row.values for row in self.rows]
        keys = dict.fromkeys(key for own in flat for key in own)
        differing = [key for key in keys if len({own.get(key) for own in flat}) > 1]
        return [{key: own.get(key, "") for key in differing} for own in flat]


def ranking_split(config: Config) -> str:
    return FOLD if config.data.folds else "val"


def ranking_metric(config: Config, asked: str = "") -> str:
    task = TASKS[config.task]
    known = [name for name in metrics.ranking(task) if task.metrics[name].range]
    if asked and asked not in known:
        raise UserError(f"--metric {asked} cannot rank these runs. {suggestion(asked, known)}")
    # A loss that picks the epoch stands in for the task's metric, which is what is reported.
    chosen = config.train.select_by
    return asked or (chosen if chosen in known and chosen != "loss" else known[0])


def compare(settings: Sequence[Runs], metric: str = "", *, shared: bool = False) -> Comparison:
    """The first setting is the baseline. With `shared`, only photos that all have are scored."""
    rows, notes = [], list[str]()
    for name, folders, values in settings:
        ends = list(map(outcomes.of, folders))
        done = [Record(f) for f, end in zip(folders, ends, strict=True) if end.status == "finished"]
        rows.append(Row(name, values, collections.Counter(end.status for end in ends), done))
        notes += dict.fromkeys(
            f"{name} {end.status}: {first_line(end.message)}" for end in ends if end.message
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

    for row, scores in zip(started, _scores(started, baseline, split, metric, shared), strict=True):
        row.ranked = scores
    sign = TASKS[config.task].metrics[metric].better
    merits = {
        id(row): sign * row.ranked.mean.value
        for row in started
        if row.is_whole and row.ranked and row.ranked.is_paired
    }
    rows = sorted(rows, key=lambda row: (id(row) not in merits, -merits.get(id(row), 0)))
    # Test scores wait for the last trial, so that nobody stops a sweep for what they show.
    is_over = not any(row.statuses["unfinished"] for row in rows)
    winner = rows[0] if merits and is_over else None
    if winner:
        tested = [row for row in started if row is winner or (row is baseline and row.is_whole)]
        for row, scores in zip(
            tested, _scores(tested, baseline, "test", metric, shared), strict=True
        ):
            row.test = scores
    notes += _cautions(started, baseline, split, shared)
    return Comparison(metric, split, rows, baseline, winner, notes)


def _scores(
    rows: Sequence[Row], baseline: Row, split: str, metric: str, shared: bool
) -> list[Scores | None]:
    repeats = [records.repeats(row.records, split) for row in rows]
    if shared:
        common = set.intersection(*(set(one.answers) for own in repeats for one in own))
        repeats = [[_only(one, common) for one in own] for own in repeats]
    # The photos to match are those of the first setting that has all its runs.
    reference = next((own for own, row in zip(repeats, rows, strict=True) if row.is_whole), [])
    photos = sorted(reference[0].answers) if reference else []
    wanted = set(photos)
    is_paired = [all(one.answers.keys() == wanted for one in own) for own in repeats]
    paired = [one for own, same in zip(repeats, is_paired, strict=True) if same for one in own]
    groups = _groups(paired, photos)

    task = rows[0].records[0].task
    found = [
        _scored(own, metric, (photos, groups) if same else None)
        for own, same in zip(repeats, is_paired, strict=True)
    ]
    base = found[0] if rows[0] is baseline and baseline.is_whole else None
    others = [
        (row, scores)
        for row, scores in zip(rows, found, strict=True)
        if row is not baseline and row.is_whole and scores and scores.is_paired
    ]
    for row, scores in others if base and base.is_paired else ():
        assert base
        runs = scores.by_metric[metric], base.by_metric[metric]
        scores.difference = intervals.difference(*runs, metrics.range_of(task, metric), len(others))
        scores.verdict = _verdict(scores.difference, task, metric, _may_be_luck([row, baseline]))
    return found


def _may_be_luck(rows: Sequence[Row]) -> bool:
    """Whether the seed matters, and nothing shows how much."""
    seeded = [row.records for row in rows if row.records[0].depends_on_seed]
    return bool(seeded) and all(len({run.config.seed for run in runs}) == 1 for runs in seeded)


def _only(repeat: Repeat, photos: Collection[Identity]) -> Repeat:
    kept = {photo: answer for photo, answer in repeat.answers.items() if photo in photos}
    return Repeat(repeat.record, kept)


def _groups(repeats: Sequence[Repeat], photos: Sequence[Identity]) -> Any:
    """int [N]. Photos that any of the runs holds together are jackknife together."""
    return connected_components.numbered(
        [{link for one in repeats for link in one.answers[photo][0].links} for photo in photos]
    )


def _scored(
    repeats: Sequence[Repeat], metric: str, paired: tuple[Sequence[Identity], Any] | None
) -> Scores | None:
    if not all(one.answers for one in repeats):
        return None
    by_seed = []
    for one in repeats:
        photos, groups = paired or (own := sorted(one.answers), _groups([one], own))
        rows = [one.answers[photo][1] for photo in photos]
        by_seed.append(scoring.jackknife(one.record.task, rows, groups))
    if not all(metric in scores for scores in by_seed):
        raise UserError(f"{repeats[0].record.folder.name} has no {metric} for each photo.")
    names = [name for name in by_seed[0] if all(name in scores for scores in by_seed)]
    by_metric = {name: [scores[name] for scores in by_seed] for name in names}
    runs, limits = by_metric[metric], metrics.range_of(repeats[0].record.task, metric)
    leaks = any(sample.leak for one in repeats for sample, _ in one.answers.values())
    if all(one.answers.keys() == repeats[0].answers.keys() for one in repeats):
        return Scores(by_metric, intervals.mean(runs, limits), bool(paired), leaks)
    mean = Estimate(sum(run.value for run in runs) / len(runs), None)
    return Scores(by_metric, mean, is_paired=False, leaks=leaks)


def _verdict(difference: Estimate, task: Task, metric: str, may_be_luck: bool) -> str:
    if not difference.interval:
        return f"{NOISE}: the photos are all of one group"
    low, high = difference.interval
    if low <= 0 <= high:
        return NOISE
    word = "better" if task.metrics[metric].better * difference.value > 0 else "worse"
    return f"{word} in this run, but one seed can be luck" if may_be_luck else word


def _cautions(rows: Sequence[Row], baseline: Row, split: str, shared: bool) -> Iterator[str]:
    def photos(row: Row, name: str) -> set[Identity]:
        return {photo for one in records.repeats(row.records, name) for photo in one.answers}

    whole = [row for row in rows if row.is_whole]
    if not baseline.is_whole:
        yield "The baseline has runs that did not finish, so nothing is compared with it."
    for name in (split, "test"):
        first = photos(whole[0], name) if whole else set()
        for row in whole[1:]:
            if (own := photos(row, name)) != first:
                yield (
                    f"{row.name} has different {SPLIT_WORDS[name]} photos from {whole[0].name}: "
                    f"{len(own & first):,} of its {len(own):,} are the same. "
                    + (
                        "Only those that all runs have are scored."
                        if shared
                        else "Their scores on them are not compared; `compare --shared` takes "
                        "the photos that all runs have."
                    )
                )
    if len(whole) > 1 and _may_be_luck(whole):
        yield "With one seed, the intervals leave out the spread between seeds. Use three or more."
    if whole and (leaks := sum(bool(s.leak) for s, _ in whole[0].records[0].scored(split))):
        yield (
            f"{leaks:,} {SPLIT_WORDS[split]} photos leak, and too few others are left to rank on. "
            "The leaking scores favour learning by heart."
        )
    elif any(record.result["validation_leaks"] for row in whole for record in row.records):
        yield "Best epochs were chosen on validation photos that leak, which its curves include."
    if split != FOLD and len({row.records[0].config.data.test_views for row in rows}) > 1:
        yield "Validation uses the centre view, so it cannot show data.test_views. Use --folds."
