"""By simulation, how often the 95% intervals hold the truth. All of its data is generated.

python benchmarks/intervals.py [--repeats 2000]
"""

import argparse
import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from plantjax.core import intervals
from plantjax.core.intervals import Estimate, Score
from plantjax.tasks import TASKS

Rng = np.random.Generator
Shares = dict[str, np.ndarray]
_CLASSES = 5
_TASKS = {"accuracy": "classify", "macro_f1": "classify", "iou": "segment", "mse": "count"}


def difficulties(rng: Rng, groups: int, size: int) -> np.ndarray:
    """[groups * size], standard normal. Half of the variance is shared within a group."""
    return (rng.normal(size=(groups, 1)) + rng.normal(size=(groups, size))).ravel() / np.sqrt(2)


def outcomes(rng: Rng, metric: str, difficulty: np.ndarray, skill: float, size: int) -> Shares:
    """One model on those photos. Half of each outcome's variance is the model's own."""
    trouble = (difficulty + rng.normal(size=len(difficulty))) / np.sqrt(2) - skill
    ones = np.ones(len(trouble))
    if metric == "iou":
        return dict.fromkeys(("iou", "dice"), special.expit(-trouble)) | {"labelled": ones}
    if metric == "mse":
        dic = np.round(trouble + skill)
        return dict.fromkeys(("mse", "dic", "abs_dic", "agreement"), dic**2) | {"images": ones}
    truth = np.arange(len(trouble)) // size % _CLASSES
    guess = (truth + (trouble > 0) * rng.integers(1, _CLASSES, len(truth))) % _CLASSES
    true, predicted = np.eye(_CLASSES)[truth], np.eye(_CLASSES)[guess]
    return {"true": true, "predicted": predicted, "hits": true * predicted}


def score(metric: str, shares: Shares, size: int) -> Score:
    groups = np.arange(len(next(iter(shares.values())))) // size
    compute = TASKS[_TASKS[metric]].metrics[metric].compute
    return intervals.scores(shares, groups, lambda sums: {metric: compute(sums)})[metric]


def holds(estimate: Estimate, truth: float) -> bool:
    assert estimate.interval
    return estimate.interval[0] <= truth <= estimate.interval[1]


def coverage(
    metric: str, skill: float, groups: int, size: int, repeats: int
) -> tuple[float, float]:
    """The true score, and how often one run's interval holds it."""
    rng, task = np.random.default_rng(0), TASKS[_TASKS[metric]]
    many = outcomes(rng, metric, difficulties(rng, 500_000, 1), skill, 1)
    truth = float(task.metrics[metric].compute({name: own.sum(0) for name, own in many.items()}))
    hits = 0
    for _ in range(repeats):
        shares = outcomes(rng, metric, difficulties(rng, groups, size), skill, size)
        found = intervals.mean([score(metric, shares, size)], task.metrics[metric].range)
        hits += holds(found, truth)
    return truth, hits / repeats


def called_different(
    metric: str, seeds: int, luck: float, settings: int, repeats: int, lead: float = 0
) -> float:
    """How often any of `settings` differs from the baseline, on 100 groups of 3 photos.

    A seed shifts its model's skill by `luck` standard deviations, and a setting by `lead`.
    """
    rng, limits = np.random.default_rng(0), TASKS[_TASKS[metric]].metrics[metric].range

    def runs(difficulty: np.ndarray, skill: float) -> list[Score]:
        skills = skill + luck * rng.normal(size=seeds)
        return [score(metric, outcomes(rng, metric, difficulty, s, 3), 3) for s in skills]

    calls = 0
    for _ in range(repeats):
        draw: Callable[[float], list[Score]] = functools.partial(runs, difficulties(rng, 100, 3))
        baseline = draw(1)
        found = [
            intervals.difference(draw(1 + lead), baseline, limits, settings)
            for _ in range(settings)
        ]
        calls += not all(holds(estimate, 0) for estimate in found)
    return calls / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    designs = [(30, 1), (130, 1), (20, 5), (200, 4)]
    print("| truth |", " | ".join(f"{g} groups of {n}" for g, n in designs), "|")
    for metric, skill in (
        ("accuracy", 0.5),
        ("accuracy", 1.3),
        ("accuracy", 2),
        ("macro_f1", 1.3),
        ("iou", 2.5),
        ("mse", 0),
    ):
        found = [coverage(metric, skill, *design, repeats) for design in designs]
        print(f"| {metric} {found[0][0]:.2f} |", " | ".join(f"{own:.1%}" for _, own in found), "|")
    lucks = (0, 0.1, 0.3)
    print("\n| identical settings |", " | ".join(f"seed effect {luck}" for luck in lucks), "|")
    for metric, seeds, settings in (
        ("accuracy", 2, 1),
        ("accuracy", 3, 1),
        ("accuracy", 5, 1),
        ("accuracy", 3, 5),
        ("iou", 3, 1),
    ):
        rates = [called_different(metric, seeds, luck, settings, repeats) for luck in lucks]
        print(
            f"| {metric}, {seeds} seeds, {settings} against the baseline |",
            " | ".join(f"{r:.1%}" for r in rates),
            "|",
        )


if __name__ == "__main__":
    main()
