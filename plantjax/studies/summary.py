"""A comparison as a table: for the terminal, a spreadsheet, Markdown and a page."""

import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from plantjax.core import console, csv_files, html, outputs, storage
from plantjax.core.intervals import Estimate
from plantjax.data.index import FOLD
from plantjax.studies import plots
from plantjax.studies.comparison import SPLIT_WORDS, Comparison, Row, Scores
from plantjax.studies.outcomes import STATUSES

_FILES = ("summary.csv", "summary.md", "summary.html")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def text(compared: Comparison) -> str:
    table = _table(compared)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join(["", *lines, "", *_conclusions(compared), *compared.notes])


def check_writable(folder: Path) -> None:
    outputs.claim(folder, _FILES)


def write(folder: Path, compared: Comparison) -> None:
    table, said = _table(compared), [*_conclusions(compared), *compared.notes]
    sheet, markdown, page = outputs.claim(folder, _FILES)
    rows = list(map(_record, compared.rows, compared.changes, [compared] * len(compared.rows)))
    with sheet.writing() as path:
        csv_files.write_records(path, list(dict.fromkeys(k for row in rows for k in row)), rows)
    with markdown.writing() as path, storage.replacing(path) as file:
        header, *body = ([_escaped(cell) for cell in row] for row in table)
        for cells in (header, ["---"] * len(header), *body):
            file.write(f"| {' | '.join(cells)} |\n")
        file.writelines(f"\n{_escaped(sentence)}\n" for sentence in said)
    with page.writing() as path:
        html.write(
            path,
            "summary.html",
            split=SPLIT_WORDS[compared.split],
            name=folder.absolute().name,
            table=table,
            conclusions=list(_conclusions(compared)),
            notes=compared.notes,
            plots=plots.draw(compared),
        )
    console.say(f"Summary: {page.path}, {sheet.name} and {markdown.name}")


def _table(compared: Comparison) -> list[list[str]]:
    """With its header."""
    scored = f"{'out-of-fold' if compared.split == FOLD else 'val'} {compared.metric}".strip()
    header = ["setting", "runs", scored, "difference (95%)", "verdict", "test (95%)", "training"]
    return [header, *(_cells(row, compared) for row in compared.rows)]


def _cells(row: Row, compared: Comparison) -> list[str]:
    ranked, is_baseline = row.ranked, row is compared.baseline
    runs = ", ".join(
        f"{row.statuses[status]} {status}" for status in STATUSES if row.statuses[status]
    )
    score = ""
    if ranked:
        spread = _spread(ranked, compared.metric)
        score = f"{ranked.mean.value:.4f}" + (f" ± {spread:.4f}" if spread is not None else "")
        score += _mark(ranked)
    return [
        row.name,
        str(len(row.records)) if row.is_whole else runs,
        score,
        ranked.difference.text("+") if ranked and ranked.difference else "",
        "baseline" if is_baseline else _verdict(row),
        row.test.mean.text() + _mark(row.test) if row.test else "",
        console.duration(row.training_seconds) if row.records else "",
    ]


def _mark(scores: Scores) -> str:
    return ", leaking" * scores.leaks


def _verdict(row: Row) -> str:
    if row.is_whole and not (row.ranked and row.ranked.is_paired):
        return "not compared: other photos"
    return (row.ranked and row.ranked.verdict) or "not compared"


def _conclusions(compared: Comparison) -> Iterator[str]:
    winner, baseline = compared.winner, compared.baseline
    if waiting := sum(row.statuses["unfinished"] for row in compared.rows):
        yield f"{waiting:,} trials are unfinished. The winner and test scores wait for them."
    if not winner or not winner.ranked or len(compared.rows) == 1:
        return
    if sum(row.is_whole and bool(row.ranked and row.ranked.is_paired) for row in compared.rows) < 2:
        yield "No two settings could be compared."
        return
    score = winner.ranked.by_metric[compared.metric][0]
    groups = f" in {len(score.sizes):,} groups" if len(score.sizes) < score.sizes.sum() else ""
    basis = f"on {score.sizes.sum():,} {SPLIT_WORDS[compared.split]} photos{groups}"
    basis += _mark(winner.ranked)
    if winner is baseline:
        yield f"No setting ranks above the baseline, {basis}."
    elif winner.ranked.verdict:
        yield f"First {basis}: {winner.name}. Against the baseline: {winner.ranked.verdict}."
    else:
        yield f"First {basis}: {winner.name}."
    if winner.test and winner.test.difference:
        yield (
            f"On test, its difference from the baseline is {winner.test.difference.text('+')}: "
            f"{winner.test.verdict}{_mark(winner.test)}."
        )
    if any(record.result["generated_data"] for record in winner.records):
        yield "These images are generated, not photos."


def _record(row: Row, changes: dict[str, Any], compared: Comparison) -> dict[str, Any]:
    record: dict[str, Any] = {"setting": row.name} | changes
    record |= {"is_baseline": row is compared.baseline, "is_winner": row is compared.winner}
    record |= {status: row.statuses[status] for status in STATUSES}
    if ranked := row.ranked:
        for name, runs in ranked.by_metric.items():
            record[f"val_{name}"] = statistics.fmean(run.value for run in runs)
            record[f"val_{name}_std"] = _spread(ranked, name)
    record |= _columns("difference", ranked.difference if ranked else None)
    record["verdict"] = "baseline" if row is compared.baseline else _verdict(row)
    record |= _columns(f"test_{compared.metric}", row.test.mean if row.test else None)
    record |= _columns("test_difference", row.test.difference if row.test else None)
    record["val_leaks"] = ranked.leaks if ranked else None
    record["test_leaks"] = row.test.leaks if row.test else None
    record["training_seconds"] = row.training_seconds if row.records else None
    kept = changes.keys()
    return {
        k: round(v, 6) if isinstance(v, float) and k not in kept else v for k, v in record.items()
    }


def _columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    ends: Sequence[float | None] = (estimate and estimate.interval) or (None, None)
    return {
        name: estimate.value if estimate else None,
        f"{name}_low": ends[0],
        f"{name}_high": ends[1],
    }


def _spread(scores: Scores, metric: str) -> float | None:
    """The standard deviation over seeds."""
    found = [run.value for run in scores.by_metric[metric]]
    return statistics.stdev(found) if len(found) > 1 else None


def _escaped(cell: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(cell.split()))
