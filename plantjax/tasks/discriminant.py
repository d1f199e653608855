"""A classifier's output layer in closed form: linear discriminant analysis, with shrinkage."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.special

_SHRINKAGES = (0.01, 0.03, 0.1, 0.5)  # Added to the covariance of standardised features.
_SHARPNESS = np.geomspace(0.01, 2, 16)
_MOST_LEAD = 10  # Of the top logit, typically. The loss below is bounded, and would allow any.
_SMOOTHING = 0.002  # So that a validation set with no errors does not ask for certainty,
_FLOOR = 0.02  # and one photo of a class that cannot be learnt does not decide everything.


class Examples(NamedTuple):
    features: np.ndarray  # float32 [N, D], standardised.
    targets: np.ndarray  # [N]


def solve(
    train: Examples, val: Examples, priors: np.ndarray, is_maximum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Kernel [D, K] and bias [K], given each class's prior [K] and which features [D] are maxima.

    Validation's loss picks the shrinkage and the scale of the logits, which changes no label.
    """
    members = train.targets[:, None] == np.arange(len(priors))
    means = (members / members.sum(axis=0)).astype(np.float32).T @ train.features
    residuals = train.features - means[train.targets]
    between = np.square(means).T @ members.mean(axis=0)
    covariance = (residuals.T @ residuals).astype(np.float64) / len(residuals)
    truth = (1 - _SMOOTHING) * np.eye(len(priors))[val.targets] + _SMOOTHING / len(priors)
    best = np.inf, means.T, priors
    for shrinkage, shares in itertools.product(_SHRINKAGES, _shares(between, is_maximum)):
        kernel = np.linalg.solve(covariance + np.diag(shrinkage * shares), means.T)
        bias = np.log(priors) - np.sum(means.T * kernel, axis=0) / 2
        logits = val.features @ kernel + bias
        for scale in _SHARPNESS:
            chances = scipy.special.softmax(scale * logits, axis=1)
            scores = np.log((1 - _FLOOR) * chances + _FLOOR / len(priors))
            if (loss := -np.sum(truth * scores)) < best[0]:
                best = loss, scale * kernel, scale * bias
    _, kernel, bias = best
    lead = np.median(np.diff(np.sort(val.features @ kernel + bias, axis=1)[:, -2:]))
    scale = _MOST_LEAD / max(lead, _MOST_LEAD)
    return (scale * kernel).astype(np.float32), (scale * bias).astype(np.float32)


def _shares(between: np.ndarray, is_maximum: np.ndarray) -> list[np.ndarray]:
    """Ways to spread the shrinkage over features [D], given their variance `between` classes."""
    # Maxima are mostly noise where a disease covers the leaf. A small lesion shows in a few alone.
    telling = np.square(between + 1e-4)
    return [*(np.where(is_maximum, more, 1.0) for more in (1000, 25, 1)), telling.mean() / telling]
