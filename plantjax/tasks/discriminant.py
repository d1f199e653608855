"""A classifier's output layer in closed form: linear discriminant analysis, with shrinkage."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy

_SHRINKAGES = (0.01, 0.03, 0.1, 0.5)  # Added to the covariance of standardised features.
_LOGIT_SCALES = np.geomspace(0.01, 2, 16)
_MAX_MARGIN = 10  # The median gap between the top two logits. The loss below would allow any.
_LABEL_SMOOTHING = 0.002  # So that a validation set with no errors does not ask for certainty.
_PROBABILITY_FLOOR = 0.02  # So that one photo that cannot be learnt does not decide everything.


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
    truth = (1 - _LABEL_SMOOTHING) * np.eye(len(priors))[val.targets]
    truth += _LABEL_SMOOTHING / len(priors)
    best = np.inf, means.T, priors
    for shrinkage, weights in itertools.product(
        _SHRINKAGES, _shrinkage_weights(between, is_maximum)
    ):
        kernel = np.linalg.solve(covariance + np.diag(shrinkage * weights), means.T)
        bias = np.log(priors) - np.sum(means.T * kernel, axis=0) / 2
        logits = val.features @ kernel + bias
        for scale in _LOGIT_SCALES:
            probabilities = scipy.special.softmax(scale * logits, axis=1)
            scores = np.log(
                (1 - _PROBABILITY_FLOOR) * probabilities + _PROBABILITY_FLOOR / len(priors)
            )
            if (loss := -np.sum(truth * scores)) < best[0]:
                best = loss, scale * kernel, scale * bias
    _, kernel, bias = best
    margin = np.median(np.diff(np.sort(val.features @ kernel + bias, axis=1)[:, -2:]))
    damping = _MAX_MARGIN / max(margin, _MAX_MARGIN)
    return (damping * kernel).astype(np.float32), (damping * bias).astype(np.float32)


def _shrinkage_weights(between: np.ndarray, is_maximum: np.ndarray) -> list[np.ndarray]:
    """Ways to spread the shrinkage over features [D], given their variance `between` classes."""
    # Maxima are mostly noise where a disease covers the leaf. A small lesion shows in a few alone.
    relevance = np.square(between + 1e-4)
    return [
        *(np.where(is_maximum, more, 1.0) for more in (1000, 25, 1)),
        relevance.mean() / relevance,
    ]
