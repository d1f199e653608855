import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import intervals as simulation
from plantjax.core import intervals
from plantjax.core.intervals import NON_NEGATIVE, RATE, UNBOUNDED
from plantjax.runs import scoring
from plantjax.tasks import TASKS


def mean_of(values, groups=None):
    shares = {"sum": np.array(values, float), "n": np.ones(len(values))}
    groups = np.arange(len(values)) if groups is None else np.array(groups)
    return intervals.scores(shares, groups, lambda s: {"mean": s["sum"] / s["n"].clip(1)})["mean"]


def test_a_mean_gets_students_interval_and_a_difference_the_paired_one():
    first, second = np.random.default_rng(0).normal(size=(2, 25))
    found = intervals.mean([mean_of(first)], UNBOUNDED)
    assert found.interval == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    found = intervals.difference([mean_of(first)], [mean_of(second)], UNBOUNDED)
    assert found.interval == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


def test_a_perfect_score_keeps_clopper_and_pearsons_width():
    exact = stats.binomtest(20, 20).proportion_ci()
    assert intervals.mean([mean_of([1] * 20)], RATE).interval == pytest.approx(exact)
    in_fives = mean_of([1] * 100, np.arange(100) // 5)
    assert intervals.mean([in_fives], RATE).interval == pytest.approx(exact)
    assert intervals.mean([mean_of([0] * 20)], NON_NEGATIVE).interval == pytest.approx(
        (0, 1 - exact.low)
    )


def test_repeating_each_photo_in_its_group_adds_nothing():
    hits = np.random.default_rng(0).random(40) < 0.8
    repeated = mean_of(hits.repeat(6), np.arange(240) // 6)
    once = intervals.mean([mean_of(hits)], RATE).interval
    assert intervals.mean([repeated], RATE).interval == pytest.approx(once)


def test_one_group_has_no_interval():
    alone = mean_of([1, 0, 1], [0, 0, 0])
    assert intervals.mean([alone], RATE) == (pytest.approx(2 / 3), None)
    assert intervals.difference([alone], [alone], RATE) == (0, None)


def test_three_photos_do_not_make_a_difference():
    better, worse = mean_of([1] * 300), mean_of([0] * 3 + [1] * 297)
    low, high = intervals.difference([better] * 3, [worse] * 3, RATE).interval
    assert low < 0 < 0.01 < high


def test_agreeing_on_four_plants_does_not_show_that_two_models_are_equal():
    perfect = mean_of([1] * 800, np.arange(800) // 200)
    assert intervals.difference([perfect], [perfect], RATE).interval[1] > 0.5


def test_macro_f1_is_resampled_as_by_scikit_learn_where_no_class_loses_its_only_group():
    rng = np.random.default_rng(0)
    truth, labels = rng.choice(list("abcd"), (2, 30), p=[0.5, 0.3, 0.15, 0.05])
    rows = [{"truth": t, "label": label} for t, label in zip(truth, labels, strict=True)]
    groups = np.arange(30) // 3
    found = scoring.jackknife(TASKS["classify"]("abcd"), rows, groups)["macro_f1"]
    rests = [f1_score(truth[groups != g], labels[groups != g], average="macro") for g in range(10)]
    assert found.left_out == pytest.approx(rests)


def test_macro_f1_counts_a_class_that_is_only_predicted_but_not_one_that_is_left_out():
    rows = [{"truth": t, "label": label} for t, label in zip("aaaab", "aabcb", strict=True)]
    found = scoring.jackknife(TASKS["classify"]("abc"), rows, np.array([0, 1, 1, 2, 3]))["macro_f1"]
    assert found.value == pytest.approx(np.mean([2 / 3, 2 / 3, 0]))
    f1_by_class = [1 / 2, 2 / 3, 0], [2 / 3, 1, 0], [4 / 5, 2 / 3], [2 / 3, 0]
    assert found.left_out == pytest.approx(list(map(np.mean, f1_by_class)))


def test_a_class_of_one_leaf_keeps_macro_f1s_interval_narrow_and_true():
    rng, task = np.random.default_rng(0), TASKS["classify"]("abcdefghij")

    def draw(times):
        """Three classes have one leaf of five photos, and seven have ten such leaves."""
        truth = np.arange(10).repeat(5 * times * np.array([1] * 3 + [10] * 7))
        is_wrong = simulation.difficulties(rng, len(truth) // 5, 5) > 2
        labels = (truth + is_wrong * rng.integers(1, 10, len(truth))) % 10
        return np.array(task.classes)[[truth, labels]]

    def interval(truth, labels):
        rows = [{"truth": t, "label": label} for t, label in zip(truth, labels, strict=True)]
        score = scoring.jackknife(task, rows, np.arange(len(rows)) // 5)["macro_f1"]
        return intervals.mean([score], RATE).interval

    true_f1 = f1_score(*draw(300), average="macro")
    low, high = np.transpose([interval(*draw(1)) for _ in range(300)])
    assert np.mean((low <= true_f1) & (true_f1 <= high)) > 0.925
    assert np.mean(high - low) < 0.2


@pytest.mark.parametrize(
    ("metric", "skill"),
    [("accuracy", 0.5), ("accuracy", 2), ("macro_f1", 1.3), ("iou", 2.5), ("mse", 0)],
)
def test_intervals_hold_the_truth_about_95_times_in_100(metric, skill):
    _, share = simulation.coverage(metric, skill, groups=40, size=4, repeats=1000)
    assert 0.925 < share < 0.975


@pytest.mark.parametrize(("luck", "settings"), [(0, 1), (0.1, 1), (0.3, 1), (0.3, 4)])
def test_identical_settings_are_called_different_about_5_times_in_100(luck, settings):
    assert 0.02 < simulation.called_different("accuracy", 3, luck, settings, repeats=800) < 0.08


def test_a_real_difference_is_found():
    assert simulation.called_different("accuracy", 3, 0.05, 1, repeats=100, lead=0.5) > 0.8
