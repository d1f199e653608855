"""Presents a comparison in the terminal, and as CSV, Markdown and HTML files."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plantjax.core import console, csv_files, html, outputs, storage
from plantjax.core.intervals import Estimate
from plantjax.data.index import FOLD
from plantjax.studies import plots
from plantjax.studies.comparison import SPLIT_TITLES, Comparison, Row, Scores
from plantjax.studies.outcomes import STATUSES

_FILES = ("summary.csv", "summary.md", "summary.html")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def text(comparison: Comparison) -> str:
    table = _table(comparison)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join(["", *lines, "", *_conclusions(comparison), *comparison.notes])


def check_writable(folder: Path) -> None:
    outputs.claim(folder, _FILES)


def write(folder: Path, comparison: Comparison) -> None:
    table, sentences = _table(comparison), [*_conclusions(comparison), *comparison.notes]
    csv_file, markdown, page = outputs.claim(folder, _FILES)
    rows = list(
        map(_csv_row, comparison.rows, comparison.changes, [comparison] * len(comparison.rows))
    )
    with csv_file.writing() as path:
        csv_files.write_records(path, list(dict.fromkeys(k for row in rows for k in row)), rows)
    with markdown.writing() as path, storage.atomic_write(path) as file:
        header, *body = ([_escape_markdown(cell) for cell in row] for row in table)
        for cells in (header, ["---"] * len(header), *body):
            file.write(f"| {' | '.join(cells)} |\n")
        file.writelines(f"\n{_escape_markdown(sentence)}\n" for sentence in sentences)
    with page.writing() as path:
        html.write(
            path,
            "summary.html",
            split=SPLIT_TITLES[comparison.split],
            name=folder.absolute().name,
            table=table,
            conclusions=list(_conclusions(comparison)),
            notes=comparison.notes,
            plots=plots.draw(comparison),
        )
    console.say(f"Summary: {page.path}, {csv_file.name} and {markdown.name}")


def _table(comparison: Comparison) -> list[list[str]]:
    """Returns the table's cells as text. The first row is the header."""
    scored = f"{'out-of-fold' if comparison.split == FOLD else 'val'} {comparison.metric}".strip()
    header = ["setting", "runs", scored, "difference (95%)", "verdict", "test (95%)", "training"]
    return [header, *(_cells(row, comparison) for row in comparison.rows)]


def _cells(row: Row, comparison: Comparison) -> list[str]:
    ranked = row.ranked
    runs = ", ".join(
        f"{row.statuses[status]} {status}" for status in STATUSES if row.statuses[status]
    )
    score = ""
    if ranked:
        std = _std_over_seeds(ranked, comparison.metric)
        score = f"{ranked.mean.value:.4f}" + (f" ± {std:.4f}" if std is not None else "")
        score += _leak_suffix(ranked)
    return [
        row.name,
        str(len(row.records)) if row.is_complete else runs,
        score,
        ranked.difference.text("+") if ranked and ranked.difference else "",
        _verdict(row, comparison),
        row.test.mean.text() + _leak_suffix(row.test) if row.test else "",
        console.duration(row.training_seconds) if row.records else "",
    ]


def _leak_suffix(scores: Scores) -> str:
    return ", leaking" if scores.leaks else ""


def _verdict(row: Row, comparison: Comparison) -> str:
    if row is comparison.baseline:
        return "baseline"
    if row.is_complete and not row.is_comparable:
        return "not compared: other photos"
    return row.ranked.verdict if row.ranked and row.ranked.verdict else "not compared"


def _conclusions(comparison: Comparison) -> Iterator[str]:
    winner, baseline = comparison.winner, comparison.baseline
    if waiting := sum(row.statuses["unfinished"] for row in comparison.rows):
        yield f"{waiting:,} trials are unfinished. The winner and test scores wait for them."
    if not winner or not winner.ranked or len(comparison.rows) == 1:
        return
    if sum(row.is_comparable for row in comparison.rows) < 2:
        yield "No two settings could be compared."
        return
    score = winner.ranked.by_metric[comparison.metric][0]
    groups = f" in {len(score.sizes):,} groups" if len(score.sizes) < score.sizes.sum() else ""
    basis = f"on {score.sizes.sum():,} {SPLIT_TITLES[comparison.split]} photos{groups}"
    basis += _leak_suffix(winner.ranked)
    if winner is baseline:
        yield f"No setting ranks above the baseline, {basis}."
    elif winner.ranked.verdict:
        yield f"First {basis}: {winner.name}. Against the baseline: {winner.ranked.verdict}."
    else:
        yield f"First {basis}: {winner.name}."
    if winner.test and winner.test.difference:
        yield (
            f"On test, its difference from the baseline is {winner.test.difference.text('+')}: "
            f"{winner.test.verdict}{_leak_suffix(winner.test)}."
        )
    if any(record.result["generated_data"] for record in winner.records):
        yield "These images are generated, not photos."


def _csv_row(row: Row, changes: dict[str, Any], comparison: Comparison) -> dict[str, Any]:
    record: dict[str, Any] = {"setting": row.name} | changes
    record |= {"is_baseline": row is comparison.baseline, "is_winner": row is comparison.winner}
    record |= {status: row.statuses[status] for status in STATUSES}
    if ranked := row.ranked:
        for name, runs in ranked.by_metric.items():
            record[f"val_{name}"] = statistics.fmean(run.value for run in runs)
            record[f"val_{name}_std"] = _std_over_seeds(ranked, name)
    record |= _estimate_columns("difference", ranked.difference if ranked else None)
    record["verdict"] = _verdict(row, comparison)
    record |= _estimate_columns(f"test_{comparison.metric}", row.test.mean if row.test else None)
    record |= _estimate_columns("test_difference", row.test.difference if row.test else None)
    record["val_leaks"] = ranked.leaks if ranked else None
    record["test_leaks"] = row.test.leaks if row.test else None
    record["training_seconds"] = row.training_seconds if row.records else None
    # Config values are not rounded: a learning rate may be tiny.
    return {
        k: round(v, 6) if isinstance(v, float) and k not in changes else v
        for k, v in record.items()
    }


def _estimate_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    low, high = estimate.interval if estimate and estimate.interval else (None, None)
    return {name: estimate.value if estimate else None, f"{name}_low": low, f"{name}_high": high}


def _std_over_seeds(scores: Scores, metric: str) -> float | None:
    """Returns the standard deviation over seeds, or None if there is only one."""
    values = [run.value for run in scores.by_metric[metric]]
    return statistics.stdev(values) if len(values) > 1 else None


def _escape_markdown(cell: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(cell.split()))
