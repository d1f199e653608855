"""Reads the scores in a run's result.json, and prints them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from plantjax.core import console
from plantjax.core.errors import indented_list
from plantjax.core.intervals import Estimate
from plantjax.data.index import ALL_SPLITS, AS_GIVEN
from plantjax.tasks.metrics import Metrics

Result = Mapping[str, Any]


def title(split: str, *, is_leaking: bool) -> str:
    return f"{split} as given (leaking)" if is_leaking else split


def metrics_text(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())


def headlines(result: Result) -> Iterator[tuple[str, int, dict[str, Estimate]]]:
    """Yields the title, the number of images and the metrics of each scored split."""
    for name, key in _scored_splits(result):
        intervals = result["intervals"][key]
        estimates = {
            metric: Estimate(value, intervals[metric] and tuple(intervals[metric]))
            for metric, value in result[key].items()
        }
        yield name, result["images"][key], estimates


def remarks(result: Result) -> Iterator[str]:
    """Yields a sentence for each split in which the task has counted special cases."""
    for name, key in _scored_splits(result):
        counts = result.get("remarks", {}).get(key, {})
        if any(counts.values()):
            cases = (f"{count:,} {case.replace('_', ' ')}" for case, count in counts.items())
            yield f"Of {result['images'][key]:,} images in {name}: {', '.join(cases)}."


def main_score(
    result: Result, splits: Sequence[str] = ("test", "val")
) -> tuple[str, Metrics, bool]:
    """Returns (split, metrics, is_leaking) for the first of `splits` that has a score."""
    keys = ((split, split + suffix) for split in splits for suffix in ("", AS_GIVEN))
    return next((split, result[key], key != split) for split, key in keys if result.get(key))


def print_scores(result: Result, suffix: str = "") -> None:
    for name, _, estimates in headlines(result):
        scores = ", ".join(f"{metric} {value.text()}" for metric, value in estimates.items())
        console.say(f"{name}: {scores}{suffix}")
    for remark in remarks(result):
        console.say(remark)
    split, _, is_leaking = main_score(result, ALL_SPLITS[::-1])
    key, leaking = (split + AS_GIVEN, " (leaking)") if is_leaking else (split, "")
    lines = []
    for name, subset in result["subsets"].get(key, {}).items():
        metrics = {metric: value for metric, value in subset.items() if metric != "images"}
        lines.append(f"{name} ({subset['images']:,} photos): {metrics_text(metrics)}")
    if lines:
        console.say(f"By subset{leaking}:{indented_list(lines)}")


def _scored_splits(result: Result) -> Iterator[tuple[str, str]]:
    """Yields the title of each scored split and its key in `result`."""
    for split, suffix in itertools.product(ALL_SPLITS, ("", AS_GIVEN)):
        if result["images"].get(split + suffix):
            yield title(split, is_leaking=bool(suffix)), split + suffix
