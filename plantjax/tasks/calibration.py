"""Temperature scaling (Guo et al. 2017), so that a confidence is how often the answer is right."""

import numpy as np
import scipy

from plantjax.tasks.figures import Reliability

BOUNDS = (0.25, 8.0)
LEAST_ERRORS = 5  # With none, the best fit is infinite confidence; with a few, it is chance.
_BINS = 10


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """The divisor of the logits [N, K] that minimises the cross-entropy on the targets [N]."""
    if np.sum(logits.argmax(axis=1) != targets) < LEAST_ERRORS:
        return 1.0

    def loss(temperature: float) -> float:
        scaled = scipy.special.log_softmax(logits.astype(np.float64) / temperature, axis=1)
        return -scaled[np.arange(len(targets)), targets].mean()

    best = scipy.optimize.minimize_scalar(loss, bounds=BOUNDS, method="bounded")
    return round(float(best.x), 3)


def probabilities(logits: np.ndarray, temperature: float) -> np.ndarray:
    """[..., K] -> float64 [..., K]."""
    scaled = logits.astype(np.float64) / temperature
    # SciPy's softmax would add a third of a second of imports to `predict`.
    odds = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def reliability(logits: np.ndarray, targets: np.ndarray, temperature: float) -> Reliability:
    right, curves = logits.argmax(axis=1) == targets, {}
    for scale in dict.fromkeys((1.0, temperature)):
        confidence = probabilities(logits, scale).max(axis=1)
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        rows = np.array(
            [
                (confidence[bins == i].mean(), right[bins == i].mean(), np.sum(bins == i))
                for i in np.unique(bins)
            ]
        )
        error = np.average(np.abs(rows[:, 0] - rows[:, 1]), weights=rows[:, 2])
        curves[f"temperature {scale:g}: off by {error:.1%}"] = rows
    note = (
        f"The temperature, {temperature:g}, was fitted on validation, and predict uses it."
        if temperature != 1
        else f"The temperature stays 1: fitting it takes {LEAST_ERRORS} validation errors."
    )
    return Reliability("Reliability of the confidence", curves, note)
