"""Confidence intervals for metrics, covering the variation between photo groups and between seeds.

Groups are resampled by the jackknife, which needs no random draws and works for any metric that is
computed from sums.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

ALPHA = 0.05


class MetricRange(NamedTuple):
    """The values that a metric can take."""

    low: float
    high: float
    step: float = 1  # The smallest amount by which one error moves the sum; 0 if continuous.


RATE = MetricRange(0, 1)
NON_NEGATIVE = MetricRange(0, math.inf)
UNBOUNDED = MetricRange(-math.inf, math.inf)


class Estimate(NamedTuple):
    """A value and its 95% confidence interval, which is None if there is only one group."""

    value: float
    interval: tuple[float, float] | None

    def text(self, sign: str = "") -> str:
        """Formats the estimate. Pass `sign="+"` to show the sign of a difference."""
        bounds = " to ".join(f"{bound:{sign}.3f}" for bound in self.interval or ())
        return f"{self.value:{sign}.4f} ({bounds or 'one group'})"


@dataclasses.dataclass(frozen=True)
class Score:
    """One metric of one model, with its jackknife replicates."""

    value: float
    left_out: np.ndarray  # [G]: the metric without each group.
    sizes: np.ndarray  # [G]: the number of scored photos in each group.


def scores(
    per_photo: Mapping[str, np.ndarray],
    groups: np.ndarray,
    summarise: Callable[[dict[str, np.ndarray]], Mapping[str, np.ndarray]],
    has_score: np.ndarray | None = None,
) -> dict[str, Score]:
    """Computes each metric on all photos, and again with each group left out.

    `per_photo` holds each photo's contribution [N, ...] to the metric sums, and `groups` [N] its
    group index. If some photos have no score, `has_score` [N] is 1 for those that do.
    """
    membership = scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    totals = {name: x.sum(axis=0) for name, x in per_photo.items()}
    left_out = summarise({name: totals[name] - membership @ x for name, x in per_photo.items()})
    sizes = np.bincount(groups, has_score).astype(int)
    return {name: Score(float(v), left_out[name], sizes) for name, v in summarise(totals).items()}


def mean(runs: Sequence[Score], limits: MetricRange) -> Estimate:
    """Estimates the mean over `runs` that differ only in their seed."""
    value, num_groups = _mean_value(runs), len(_group_sizes(runs))
    if num_groups < 2:
        return Estimate(value, None)
    margin = _margin([(1, runs)], ALPHA)
    # The sample has no variance, as with a perfect score, but unseen groups may still differ.
    if not margin or value == limits.high:
        unseen = _max_unseen_rate(num_groups, ALPHA)
        low = value - unseen * min(value - limits.low, 1)
        return Estimate(value, (low, value + unseen * min(limits.high - value, 1)))
    # Errors are skewed near a bound, so a bounded metric uses the logit or the log scale.
    offsets = np.array([-margin, margin])
    if limits.high == 1:
        bounds = scipy.special.expit(scipy.special.logit(value) + offsets / (value * (1 - value)))
    elif limits.low == 0:
        bounds = value * np.exp(np.minimum(offsets / value, 50))
    else:
        bounds = value + offsets
    return Estimate(value, (float(bounds[0]), float(bounds[1])))


def difference(
    runs: Sequence[Score], baseline: Sequence[Score], limits: MetricRange, comparisons: int = 1
) -> Estimate:
    """Estimates `runs` minus `baseline`, paired by group, with 95% coverage over `comparisons`."""
    value, sizes = _mean_value(runs) - _mean_value(baseline), _group_sizes([*runs, *baseline])
    if len(sizes) < 2:
        return Estimate(value, None)
    alpha = 1 - (1 - ALPHA) ** (1 / comparisons)  # The Šidák correction.
    margin = _margin([(1, runs), (-1, baseline)], alpha)
    # A handful of photos on which two models disagree says little about the variance.
    sample_size = int(sizes.sum()) if margin else len(sizes)
    margin = max(margin, limits.step * _max_unseen_rate(sample_size, alpha))
    span = limits.high - limits.low
    return Estimate(value, (max(value - margin, -span), min(value + margin, span)))


def _mean_value(runs: Sequence[Score]) -> float:
    return float(np.mean([run.value for run in runs]))


def _group_sizes(runs: Sequence[Score]) -> np.ndarray:
    """Returns the sizes of the groups that have a score in any of the `runs`."""
    sizes = np.max([run.sizes for run in runs], axis=0)
    return sizes[sizes > 0]


def _max_unseen_rate(trials: int, alpha: float) -> float:
    """Returns the Clopper-Pearson upper bound on the rate of an event that no trial showed."""
    return 1 - (alpha / 2) ** (1 / trials)


def _margin(terms: Sequence[tuple[int, Sequence[Score]]], alpha: float) -> float:
    """Returns the half-width of Student's t interval for a signed sum of means over seeds."""
    left_out = sum(sign * np.mean([run.left_out for run in runs], axis=0) for sign, runs in terms)
    all_runs = [run for _, runs in terms for run in runs]
    sizes, is_scored = _group_sizes(all_runs), np.any([run.sizes for run in all_runs], axis=0)
    group_var = (len(sizes) - 1) * float(np.var(np.compress(is_scored, left_out)))
    # Kish's effective sample size: groups of unequal size count as fewer groups.
    group_dof = max(sizes.sum() ** 2 / np.square(sizes).sum() - 1, 1)

    multi_seed = [runs for _, runs in terms if len(runs) > 1]
    seed_var, seed_term = 0.0, 0.0
    if multi_seed:
        # A setting with one seed is assumed to have the other setting's variance.
        parts = [(runs if len(runs) > 1 else multi_seed[0], len(runs)) for _, runs in terms]
        variances = [(*_seed_variance(runs), count, len(runs) - 1) for runs, count in parts]
        seed_var = max(sum((total - paired) / count for total, paired, count, _ in variances), 0)
        totals = [(total / count, dof) for total, _, count, dof in variances]
        seed_term = sum(total**2 / dof for total, dof in totals)
        # Simulations show that without this factor the interval is too wide if seeds matter little.
        seed_term *= math.sqrt(seed_var / max(sum(total for total, _ in totals), 1e-300))

    variance = group_var + seed_var
    if variance < 1e-20:
        return 0
    dof = variance**2 / (group_var**2 / group_dof + seed_term)  # Welch-Satterthwaite.
    return float(scipy.special.stdtrit(max(dof, 1), 1 - alpha / 2)) * math.sqrt(variance)


def _seed_variance(runs: Sequence[Score]) -> tuple[float, float]:
    """Returns the variance between seeds, and the part of it that the jackknife already covers.

    That part comes from seeds getting different photos wrong, and would otherwise count twice.
    """
    left_out = np.array([run.left_out for run in runs])
    centred = left_out - left_out.mean(axis=1, keepdims=True)
    paired = (left_out.shape[1] - 1) * centred.var(axis=0, ddof=1).mean()
    return float(np.var([run.value for run in runs], ddof=1)), float(paired)
