import numpy as np
import pytest
import scipy.special
from sklearn.calibration import calibration_curve
from support import read_csv, read_json

import plantjax
from plantjax.data.targets.label import class_numbers
from plantjax.tasks import calibration


def drawn(count):
    """Logits, and labels that occur with exactly their probabilities."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(count, 4))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize(("scale", "fitted"), [(0.5, 0.5), (1, 1), (3, 3), (100, 8), (0.01, 0.25)])
def test_the_temperature_undoes_a_scale_within_its_bounds(scale, fitted):
    logits, targets = drawn(20_000)
    assert calibration.fit_temperature(scale * logits, targets) == pytest.approx(fitted, rel=0.03)


@pytest.mark.parametrize("errors", [0, 4, 5])
def test_too_few_errors_leave_it_at_one(errors):
    logits, targets = np.tile([9.0, 0.0], (100, 1)), np.int32(np.arange(100) < errors)
    expected = 9 / np.log(95 / 5) if errors == 5 else 1
    assert calibration.fit_temperature(logits, targets) == pytest.approx(expected, abs=0.002)


def test_the_reliability_curves_equal_scikit_learns():
    logits, targets = drawn(500)
    curves = calibration.reliability(logits, targets, 2.0).curves
    for temperature, bins in zip((1, 2), curves.values(), strict=True):
        confidence = scipy.special.softmax(logits / temperature, axis=1).max(axis=1)
        hits = logits.argmax(1) == targets
        accuracy, mean = calibration_curve(hits, confidence, n_bins=10, strategy="uniform")
        np.testing.assert_allclose(bins[:, :2], np.column_stack([mean, accuracy]))


def test_a_run_fits_on_validation_alone_and_predicts_with_it(finished):
    temperature, run = read_json(finished / "result.json")["temperature"], plantjax.load(finished)
    assert temperature != 1
    rows = [row for row in read_csv(finished / "predictions.csv") if row["split"] == "val"]
    predicted = list(run.stream(run.split("val")))
    assert [row["confidence"] for row in predicted] == [float(row["confidence"]) for row in rows]
    logits = temperature * np.log([list(row["probabilities"].values()) for row in predicted])
    targets = class_numbers([row["truth"] for row in rows], run.task.classes)
    assert calibration.fit_temperature(logits, targets) == pytest.approx(temperature, abs=0.002)
    loss = -scipy.special.log_softmax(logits, axis=1)[np.arange(len(rows)), targets].mean()
    assert loss == pytest.approx(run.result["val"]["loss"], rel=1e-4)
