"""How far a score can be from the truth, given the groups of photos and the seeds behind it.

Groups are resampled by the jackknife, which needs no random draws and suits any metric of sums.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

ALPHA = 0.05


class MetricRange(NamedTuple):
    """The values that a metric can take."""

    least: float
    most: float
    grain: float = 1  # The least that one more miss adds to its sum; 0 if it is continuous.


RATE = MetricRange(0, 1)
SIZE = MetricRange(0, math.inf)
SIGNED = MetricRange(-math.inf, math.inf)


class Estimate(NamedTuple):
    """With its 95% interval, which is None where one group is all there is."""

    value: float
    interval: tuple[float, float] | None

    def text(self, sign: str = "") -> str:
        """With a `sign` of "+", for a difference."""
        ends = " to ".join(f"{end:{sign}.3f}" for end in self.interval or ())
        return f"{self.value:{sign}.4f} ({ends or 'one group'})"


@dataclasses.dataclass(frozen=True)
class Score:
    """One model's metric."""

    value: float
    left_out: np.ndarray  # [G]: the metric without each group.
    sizes: np.ndarray  # [G]: their photos that have a score.


def scores(
    shares: Mapping[str, np.ndarray],
    groups: np.ndarray,
    summarise: Callable[[dict[str, np.ndarray]], Mapping[str, np.ndarray]],
) -> dict[str, Score]:
    """By metric, from each photo's `shares` [N, ...] of the sums and its group [N], from 0.

    Where some photos have no score, the share `labelled` is 1 for those that do.
    """
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    totals = {name: share.sum(axis=0) for name, share in shares.items()}
    rests = summarise({name: totals[name] - members @ share for name, share in shares.items()})
    sizes = np.bincount(groups, shares.get("labelled")).astype(int)
    return {name: Score(float(v), rests[name], sizes) for name, v in summarise(totals).items()}


def mean(runs: Sequence[Score], limits: MetricRange) -> Estimate:
    """The mean over `runs` that differ only in their seed."""
    value, groups = _value(runs), len(_sizes(runs))
    if groups < 2:
        return Estimate(value, None)
    margin = _margin([(1, runs)], ALPHA)
    # All groups agree, as in a perfect score, but some that are unseen may not.
    if not margin or value == limits.most:
        unseen = _unseen_share(groups, ALPHA)
        low = value - unseen * min(value - limits.least, 1)
        return Estimate(value, (low, value + unseen * min(limits.most - value, 1)))
    # Near a limit, errors are skewed away from it. They are not on a scale that has no limit.
    steps = np.array([-margin, margin])
    if limits.most == 1:
        ends = special.expit(special.logit(value) + steps / (value * (1 - value)))
    elif limits.least == 0:
        ends = value * np.exp(np.minimum(steps / value, 50))
    else:
        ends = value + steps
    return Estimate(value, (float(ends[0]), float(ends[1])))


def difference(
    runs: Sequence[Score], baseline: Sequence[Score], limits: MetricRange, comparisons: int = 1
) -> Estimate:
    """Paired on the groups. The intervals of all `comparisons` hold together 95% of the time."""
    value, sizes = _value(runs) - _value(baseline), _sizes([*runs, *baseline])
    if len(sizes) < 2:
        return Estimate(value, None)
    alpha = 1 - (1 - ALPHA) ** (1 / comparisons)  # Šidák's.
    margin = _margin([(1, runs), (-1, baseline)], alpha)
    # A handful of photos on which two models disagree says little about their spread.
    seen = int(sizes.sum()) if margin else len(sizes)
    margin = max(margin, limits.grain * _unseen_share(seen, alpha))
    span = limits.most - limits.least
    return Estimate(value, (max(value - margin, -span), min(value + margin, span)))


def _value(runs: Sequence[Score]) -> float:
    return float(np.mean([run.value for run in runs]))


def _sizes(runs: Sequence[Score]) -> np.ndarray:
    """Of the groups that have a score in any of the `runs`. The others are no evidence."""
    sizes = np.max([run.sizes for run in runs], axis=0)
    return sizes[sizes > 0]


def _unseen_share(seen: int, alpha: float) -> float:
    """How common something can be that `seen` draws did not show (Clopper and Pearson)."""
    return 1 - (alpha / 2) ** (1 / seen)


def _margin(terms: Sequence[tuple[int, Sequence[Score]]], alpha: float) -> float:
    """Half the width of Student's interval for a signed sum of means over seeds."""
    left_out = sum(sign * np.mean([run.left_out for run in runs], axis=0) for sign, runs in terms)
    every = [run for _, runs in terms for run in runs]
    sizes, is_scored = _sizes(every), np.any([run.sizes for run in every], axis=0)
    by_groups = (len(sizes) - 1) * float(np.var(np.compress(is_scored, left_out)))
    # A few large groups among many small ones count for fewer (Kish).
    groups_freedom = max(sizes.sum() ** 2 / np.square(sizes).sum() - 1, 1)

    repeated = [runs for _, runs in terms if len(runs) > 1]
    by_seeds, seeds_noise = 0.0, 0.0
    if repeated:
        # A setting with one seed is taken to vary as the other does.
        parts = [(runs if len(runs) > 1 else repeated[0], len(runs)) for _, runs in terms]
        spreads = [(*_spread(runs), count, len(runs) - 1) for runs, count in parts]
        by_seeds = max(sum((total - paired) / count for total, paired, count, _ in spreads), 0)
        totals = [(total / count, freedom) for total, _, count, freedom in spreads]
        seeds_noise = sum(total**2 / freedom for total, freedom in totals)
        # Without this factor the interval is too wide where seeds matter little; by simulation.
        seeds_noise *= math.sqrt(by_seeds / max(sum(total for total, _ in totals), 1e-300))

    variance = by_groups + by_seeds
    if variance < 1e-20:
        return 0
    freedom = variance**2 / (by_groups**2 / groups_freedom + seeds_noise)  # Satterthwaite's.
    return float(special.stdtrit(max(freedom, 1), 1 - alpha / 2)) * math.sqrt(variance)


def _spread(runs: Sequence[Score]) -> tuple[float, float]:
    """The variance between seeds, and the part of it that resampling the groups shows already.

    That part comes from seeds getting different photos wrong, and would otherwise count twice.
    """
    left_out = np.array([run.left_out for run in runs])
    centred = left_out - left_out.mean(axis=1, keepdims=True)
    paired = (left_out.shape[1] - 1) * centred.var(axis=0, ddof=1).mean()
    return float(np.var([run.value for run in runs], ddof=1)), float(paired)
